package wal

import (
	"bytes"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var sample = segment{serial: 1, base: 7, epoch: 0xabcdef0123456789}

// format1Sample is a segment as format 1 wrote it: a round of one publish, with the records "one" and "two".
const format1Sample = `
	534c5549434c4f47 01000000 0700000000000000 8967452301efcdab 0200000000000000 996ed8bf
	f0440ebe 03 14000000 00000000 e803000000000000 050593a4 0300000000000000 02000000 8877665544332211
	781753d4 02 03000000 00000000 e803000000000000 e9b2942a 6f6e65
	c9794da1 01 03000000 01000000 e803000000000000 a3b3d852 74776f`

// format2Sample has a round of one block, with two records of which the second has a stamp.
const format2Sample = `
	534c5549434c4f47 02000000 0700000000000000 8967452301efcdab 0200000000000000 34850a5c
	fddcd8c9 03 0c000000 00000000 e903000000000000 8cea95c7 0300000000000000 02000000
	5af96715 04 4e000000 00000000 e903000000000000 a189fa66 0200 0000 53010000 42000000
	28b52ffd0000910000a001a901e80701000200dee485888a8c8e1028b52ffd40004100e50000140172656164696e67200172656164696e672002042b158e1195152e`

func fromHex(text string) []byte {
	data, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		panic(err)
	}
	return data
}

// pack gives the segment that has a Batch as its only round.
func pack(b *Batch) []byte {
	s := segmentShard{segmentEngine: &segmentEngine{volume: &Volume{}}}
	frames := slices.Concat(slices.Collect(s.pack(b).parts)...)
	stampFrames(frames, sample.seed(), segmentHeaderBytes, 0)
	return append(encodeSegmentHeader(sample.base, sample.epoch, 2), frames...)
}

func sampleBytes() []byte {
	b := &Batch{Round: 3, First: 7, Peers: []uint64{0x1122334455667788}, blockBytes: defaultBlockBytes}
	b.add(&Entry{Head: []byte("o"), Body: []byte("ne")}, 1000, false)
	b.add(&Entry{Body: []byte("two")}, 1000, true)
	return pack(b)
}

func TestSamplesOfEachFormatAreRead(t *testing.T) {
	reading := strings.Repeat("reading ", 20)
	for sample, want := range map[string][]Record{
		format1Sample: {{Offset: 7, Time: 1000, Data: []byte("one")}, {Offset: 8, Time: 1000, Data: []byte("two")}},
		format2Sample: {{Offset: 7, Time: 1000, Data: []byte(reading)}, {Offset: 8, Time: 1001, Data: []byte("\x01\x81\x82\x83\x84\x85\x86\x87\x08" + reading)}},
	} {
		s, err := openSample(t, fromHex(sample))
		if err != nil {
			t.Fatal(err)
		}
		var page Page
		err = errors.Join(s.Logs()[0].Read(0, &page), s.Close())
		same := func(a, b Record) bool { return a.Offset == b.Offset && a.Time == b.Time && bytes.Equal(a.Data, b.Data) }
		if err != nil || !slices.EqualFunc(page.Records, want, same) {
			t.Errorf("got %+v, %v", page.Records, err)
		}
	}
}

func TestPlainFramesAreThoseOfFormat1(t *testing.T) {
	want := slices.Concat(fromHex(format2Sample)[:segmentHeaderBytes], fromHex(format1Sample)[segmentHeaderBytes:])
	if got := sampleBytes(); !bytes.Equal(got, want) {
		t.Errorf("got %x", got)
	}
	if got := sample.name(); got != "0000000001-00000000000000000007-abcdef0123456789.seg" {
		t.Errorf("got %s", got)
	}
}

// openSample opens a Store whose only Shard is one segment.
func openSample(t *testing.T, data []byte) (*Store, error) {
	dir := t.TempDir()
	if err := os.MkdirAll(filepath.Join(dir, "wal/a"), dirMode); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "wal/a", sample.name()), data, fileMode); err != nil {
		t.Fatal(err)
	}
	v, err := OpenVolume(dir, VolumeOptions{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = v.Close() })
	return Open(v, Options{Engines: []Engine{NewEngine(v)}})
}

func TestNewerFormatIsRefusedByName(t *testing.T) {
	data := sampleBytes()
	le.PutUint32(data[8:], Format+1)
	le.PutUint32(data[36:], crc32.Checksum(data[:36], castagnoli))
	if _, err := openSample(t, data); err == nil || !strings.Contains(err.Error(), "storage format 3") {
		t.Errorf("got %v", err)
	}
}

// Whatever a segment holds, the Store opens, reads to the end and takes a new record.
func FuzzRecovery(f *testing.F) {
	good := sampleBytes()
	for _, data := range [][]byte{good, fromHex(format2Sample), good[:len(good)-2], good[:50], nil, make([]byte, 4096), bytes.Repeat(good, 3)} {
		f.Add(data, false)
		f.Add(data, true)
	}
	f.Fuzz(func(t *testing.T, data []byte, checksum bool) {
		data = bytes.Clone(data)
		if checksum {
			mendChecks(data)
		}
		s, err := openSample(t, data)
		if err != nil {
			if strings.Contains(err.Error(), "storage format") {
				return
			}
			t.Fatal(err)
		}
		defer s.Close()
		l := s.Logs()[0]
		w := &Write{Entries: []Entry{{Log: l, Body: []byte("new")}}}
		if ticket, err := s.Append(t.Context(), w); err != nil || ticket.Wait() != nil {
			t.Fatal(err, ticket.Wait())
		}
		var page Page
		for from := uint64(0); from < l.Bounds().Next; from = page.Next {
			if err := l.Read(from, &page); err != nil || page.Next <= from {
				t.Fatalf("a read from %d went to %d: %v", from, page.Next, err)
			}
		}
		if n := len(page.Records); n != 1 || page.Records[0].Offset != w.Entries[0].Offset || string(page.Records[0].Data) != "new" {
			t.Fatalf("the last page is %+v", page.Records)
		}
	})
}

// mendChecks lets the fuzzer past the checksums, to the fields behind them.
func mendChecks(data []byte) {
	for pos := segmentHeaderBytes; pos+frameHeaderBytes <= len(data); {
		f := data[pos:]
		size := frameHeaderBytes + int(min(uint64(le.Uint32(f[5:])), uint64(len(f)-frameHeaderBytes)))
		le.PutUint32(f[21:], crc32.Checksum(f[frameHeaderBytes:size], castagnoli))
		le.PutUint32(f, headerCheck(f, sample.seed(), int64(pos)))
		pos += size
	}
}
