package block_test

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/sluice-mq/sluice/wal/block"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

type record struct {
	time int64
	data []byte
}

func encode(records []record) (all block.Records) {
	var last int64
	for _, r := range records {
		all, last = all.Append(r.data, r.time, last), r.time
	}
	return all
}

func decode(all block.Records) (records []record) {
	for time, data := range all.All() {
		records = append(records, record{time, data})
	}
	return records
}

func same(a, b []record) bool {
	return slices.EqualFunc(a, b, func(a, b record) bool { return a.time == b.time && bytes.Equal(a.data, b.data) })
}

var someRecords = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) record {
	text := rapid.SliceOfN(rapid.Byte(), 0, 40).Draw(t, "text")
	if rapid.Bool().Draw(t, "stamped") {
		text = binary.AppendUvarint(text, rapid.Uint64Min(1<<48).Draw(t, "stamp"))
	}
	return record{rapid.Int64().Draw(t, "time"), bytes.Repeat(text, rapid.IntRange(0, 40).Draw(t, "repeats"))}
}), 1, 100)

func TestRecordsComeBackFromTheirBlock(t *testing.T) {
	var packer block.Packer
	var unpacker block.Unpacker
	shardtest.Check(t, func(t *rapid.T) {
		records := someRecords.Draw(t, "records")
		want := block.Header{Count: len(records), Open: rapid.IntRange(0, len(records)).Draw(t, "open")}
		packed := packer.Append([]byte("before"), want, encode(records))[len("before"):]
		if h, ok := block.ParseHeader(packed); !ok || h.Count != want.Count || h.Open != want.Open {
			t.Fatalf("the header is %+v", h)
		}
		got, err := unpacker.Unpack(nil, packed)
		if err != nil || !same(decode(got), records) {
			t.Fatalf("got %d records, and %v", len(decode(got)), err)
		}
	})
}

func TestATimeOfArrivalThatFollowsTheRecordsTimeCostsNextToNothing(t *testing.T) {
	var stamped, bare []record
	for i, time := uint64(0), int64(0); i < 500; i++ {
		time += int64(binary.LittleEndian.Uint16(shardtest.Noise(i, 2)))
		bare = append(bare, record{time, []byte("\x01a reading")})
		stamped = append(stamped, record{time, append(binary.AppendVarint([]byte{1}, 1_800_000_000_000_000+time), "a reading"...)})
	}
	size := func(records []record) int {
		packed := new(block.Packer).Append(nil, block.Header{Count: len(records)}, encode(records))
		return len(bytes.TrimRight(packed, "\x00"))
	}
	if size(stamped) > size(bare)+len(bare)/4 {
		t.Errorf("%d records take %d bytes, and %d without", len(bare), size(stamped), size(bare))
	}
}

func TestABlockTakesSomeBytesForEachRecord(t *testing.T) {
	records := make([]record, block.MaxRecords)
	packed := new(block.Packer).Append(nil, block.Header{Count: len(records)}, encode(records))
	got, err := new(block.Unpacker).Unpack(nil, packed)
	if len(packed) != len(records)*block.MinRecordBytes || err != nil || !same(decode(got), records) {
		t.Errorf("%d empty records take %d bytes, and give %v", len(records), len(packed), err)
	}
}

// checkUnpack fails unless the block is refused, or gives what its header says within the limits.
func checkUnpack(t interface{ Fatalf(string, ...any) }, unpacker *block.Unpacker, packed []byte) {
	got, err := unpacker.Unpack(nil, packed)
	if err != nil {
		return
	}
	h, _ := block.ParseHeader(packed)
	if n := len(decode(got)); n != h.Count || n > block.MaxRecords || len(got) > block.MaxBytes {
		t.Fatalf("a block of %d records gave %d in %d bytes", h.Count, n, len(got))
	}
}

func TestAnEditedBlockIsRefusedOrWithinItsLimits(t *testing.T) {
	var packer block.Packer
	var unpacker block.Unpacker
	shardtest.Check(t, func(t *rapid.T) {
		records := someRecords.Draw(t, "records")
		good := packer.Append(nil, block.Header{Count: len(records)}, encode(records))
		bad := bytes.Clone(good)
		copy(bad[rapid.IntRange(0, len(bad)-1).Draw(t, "at"):], rapid.SliceOfN(rapid.Byte(), 1, 8).Draw(t, "junk"))
		checkUnpack(t, &unpacker, bad[:rapid.IntRange(0, len(bad)).Draw(t, "length")])
		checkUnpack(t, &unpacker, bad)
		if got, err := unpacker.Unpack(nil, good); err != nil || !same(decode(got), records) {
			t.Fatalf("after a bad block, a good one gave %v", err)
		}
	})
}

// bomb is a block of 64 MiB of zeros whose header gives a size of its own choosing.
func bomb(t testing.TB, claimed uint32, framed bool) []byte {
	var packed bytes.Buffer
	encoder, err := zstd.NewWriter(&packed, zstd.WithWindowSize(32<<10), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		t.Fatal(err)
	}
	zeros := make([]byte, 64<<20)
	if framed { // so that the frame states its size
		packed.Write(encoder.EncodeAll(zeros, nil))
	} else if _, err := encoder.Write(zeros); err != nil || encoder.Close() != nil {
		t.Fatal(err)
	}
	header := binary.LittleEndian.AppendUint32([]byte{1, 0, 0, 0}, claimed)
	return append(binary.LittleEndian.AppendUint32(header, uint32(packed.Len())), packed.Bytes()...)
}

func TestABlockNeverUnpacksPastTheLimit(t *testing.T) {
	for _, packed := range [][]byte{bomb(t, 64<<20, true), bomb(t, block.MaxBytes, true), bomb(t, block.MaxBytes, false), bomb(t, 10, false)} {
		var err error
		allocated := allocatedBy(func() { _, err = new(block.Unpacker).Unpack(nil, packed) })
		if err == nil || allocated > 4*block.MaxBytes {
			t.Errorf("it took %d bytes, and gave %v", allocated, err)
		}
	}
}

func allocatedBy(job func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	job()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func FuzzUnpack(f *testing.F) {
	records := []record{{1, bytes.Repeat([]byte("reading "), 30)}, {2, nil}, {-5, shardtest.Noise(1, 100)}}
	good := new(block.Packer).Append(nil, block.Header{Count: len(records), Open: 1}, encode(records))
	for _, seed := range [][]byte{nil, good, good[:block.HeaderBytes], good[:len(good)-1], bytes.Repeat(good, 2)} {
		f.Add(seed)
	}
	var unpacker block.Unpacker
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		f.Fatal(err)
	}
	f.Add([]byte{9, 1, 2, 0, 'x'})
	f.Fuzz(func(t *testing.T, data []byte) {
		checkUnpack(t, &unpacker, data)
		// As what a block unpacks to, it gets past zstd's own checks to the columns.
		packed := encoder.EncodeAll(data, nil)
		header := binary.LittleEndian.AppendUint32([]byte{1 + byte(len(data)/16), 0, 0, 0}, uint32(len(data)))
		checkUnpack(t, &unpacker, append(binary.LittleEndian.AppendUint32(header, uint32(len(packed))), packed...))
	})
}
