package state

import (
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
)

// A Tally counts what a forward's filters left out of a series: offsets of one epoch, from First up
// to but not including Next, each of which was either left out or sent. Two Tallies of one series
// tell how many records were sent between them, whatever has become of those.
type Tally struct {
	Epoch Epoch `json:"epoch"`
	// Filters is their Checksum. With Epoch and First, it names the series.
	Filters uint32 `json:"filters"`
	First   uint64 `json:"first"`
	Next    uint64 `json:"next"`
	// Count offsets were left out. The last Run were, and the one before those was not.
	Count uint64 `json:"count"`
	Run   uint64 `json:"run"`
}

// A Filtered gives a forward's Filters, or the last Tally of a series in one of its Shards.
type Filtered struct {
	Namespace string   `json:"namespace"`
	Stream    string   `json:"stream"`
	Filters   []string `json:"filters,omitempty"`
	Shard     int      `json:"shard"`
	LeftOut   *Tally   `json:"left_out,omitempty"`
}

func (f *Filtered) key() string {
	if t := f.LeftOut; t != nil {
		return fmt.Sprintf("left-out/%s/%s/%d/%s-%d", f.Namespace, f.Stream, f.Shard, t.Series(), t.Next)
	}
	return fmt.Sprintf("filters/%s/%s/%d", f.Namespace, f.Stream, Checksum(f.Filters))
}

// Checksum stands for a list of filters.
func Checksum(filters []string) uint32 {
	return crc32.ChecksumIEEE([]byte(strings.Join(filters, "\x00")))
}

// Series is the name of the Tally's series, within a Shard.
func (t Tally) Series() string {
	return fmt.Sprintf("%016x/%d/%d", uint64(t.Epoch), t.Filters, t.First)
}

// Valid reports whether the numbers agree with each other.
func (t Tally) Valid() bool {
	return t.First <= t.Next && t.Count <= t.Next-t.First && t.Run <= t.Count
}

// Header is the Tally as the record at Next carries it.
func (t Tally) Header() string {
	b := make([]byte, 0, 48)
	for _, n := range [...]uint64{uint64(t.Filters), t.First, t.Count, t.Run} {
		b = append(strconv.AppendUint(b, n, 10), '/')
	}
	return string(b[:len(b)-1])
}

// ParseHeader undoes [Tally.Header], for the record at an offset.
func ParseHeader(text string, epoch Epoch, offset uint64) (Tally, bool) {
	var numbers [4]uint64
	for i := range numbers {
		var part string
		var err error
		part, text, _ = strings.Cut(text, "/")
		if numbers[i], err = strconv.ParseUint(part, 10, 63); err != nil {
			return Tally{}, false
		}
	}
	t := Tally{epoch, uint32(numbers[0]), numbers[1], offset, numbers[2], numbers[3]}
	return t, t.Valid() && numbers[0]>>32 == 0
}
