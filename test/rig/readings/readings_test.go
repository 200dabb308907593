package readings

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func TestReadingsAreJSONThatNamesItsDeviceAndNumber(t *testing.T) {
	for kind, wantSize := range map[Kind]int{One: 63, Three: 100, Eight: 200} {
		total, count := 0, 0
		for device := range Devices {
			for _, seq := range []int{0, 1, 59, 60, 3600, 10_000_000} {
				payload := kind.Payload(device, seq)
				gotDevice, gotSeq, ok := kind.Identify(payload)
				if !json.Valid(payload) || !ok || gotDevice != device || gotSeq != seq {
					t.Fatalf("reading %d of device %d is %s, and is taken for %d of %d (%t)", seq, device, payload, gotSeq, gotDevice, ok)
				}
				total, count = total+len(payload), count+1
				payload[len(payload)-2] ^= 1
				if _, _, ok := kind.Identify(payload); ok {
					t.Fatalf("the damaged %s is taken for intact", payload)
				}
			}
		}
		if mean := total / count; mean < wantSize*9/10 || mean > wantSize*11/10 {
			t.Errorf("readings of %d values have %d bytes, want about %d", kind, mean, wantSize)
		}
	}
}

// The floors are what zstd at level 1 makes of the readings of a real pump (the SKAB data set), sent as JSON
// by 50 devices: bytes a record, with its Topic, sender and time, and 32 bytes of framing a block.
func TestReadingsAreNoEasierToCompressThanRealOnes(t *testing.T) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false))
	if err != nil {
		t.Fatal(err)
	}
	defer encoder.Close()
	for _, c := range []struct {
		kind            Kind
		perBlock, floor int
	}{{One, 16, 32}, {One, 50, 21}, {One, 250, 15}, {Eight, 16, 54}, {Eight, 50, 44}, {Eight, 250, 39}} {
		records, packed := inOrderOfTime(c.kind, 40), 0
		for block := range slices.Chunk(records, c.perBlock) {
			packed += 32 + len(encoder.EncodeAll(slices.Concat(block...), nil))
		}
		each := float64(packed) / float64(len(records))
		t.Logf("%d values, in blocks of %d: %.1f bytes a record", c.kind, c.perBlock, each)
		if each < float64(c.floor) {
			t.Errorf("that is less than the %d of real readings", c.floor)
		}
	}
}

func inOrderOfTime(kind Kind, seconds int) (records [][]byte) {
	devices := make([]int, Devices)
	for device := range devices {
		devices[device] = device
	}
	for seq := range seconds {
		slices.SortFunc(devices, func(a, b int) int { return cmp.Or(Time(a, seq).Compare(Time(b, seq)), a-b) })
		for _, device := range devices {
			record := binary.LittleEndian.AppendUint64(nil, uint64(Time(device, seq).UnixMilli()))
			records = append(records, kind.Append(fmt.Appendf(record, "%sdevice-%d", Topic(device), device), device, seq))
		}
	}
	return records
}
