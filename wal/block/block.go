package block

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	// MaxBytes is the most that a block may unpack to, and MaxRecords the most that it may hold.
	MaxBytes   = 256 << 10
	MaxRecords = 4096
	// MinRecordBytes is the least that a block takes for each record. It bounds what a lost file can have held.
	MinRecordBytes = 4

	// HeaderBytes is the size of a stored Header.
	HeaderBytes = 12
	// windowBytes is how far back a match may be. The encoder's memory grows with it.
	windowBytes = 64 << 10
	// keptBytes caps each buffer that is kept from one block to the next.
	keptBytes       = 64 << 10
	maxColumnsBytes = MaxBytes + MaxRecords*maxGrowth
)

var errMalformed = errors.New("a block is malformed")

var le = binary.LittleEndian

// A Header says what a block holds, without its being unpacked.
type Header struct {
	// Count is the number of records. The last Open of them belong to a publish that goes on after the block.
	Count, Open int

	unpacked, packed uint32
}

// ParseHeader reads the start of a block, and reports whether it is within the limits.
func ParseHeader(block []byte) (h Header, ok bool) {
	if len(block) < HeaderBytes {
		return h, false
	}
	h = Header{int(le.Uint16(block)), int(le.Uint16(block[2:])), le.Uint32(block[4:]), le.Uint32(block[8:])}
	return h, h.Count > 0 && h.Count <= MaxRecords && h.Open <= h.Count && h.unpacked <= maxColumnsBytes
}

// A Packer compresses. It takes its memory at the first use, and is safe for concurrent use.
type Packer struct {
	mu      sync.Mutex
	encoder *zstd.Encoder
	columns columns
}

// Append appends the block of some records, which must be within MaxBytes and MaxRecords.
func (p *Packer) Append(dst []byte, h Header, records Records) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.encoder == nil {
		// The options are valid, and a block's frame has a checksum of its own.
		p.encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(windowBytes), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true))
	}
	numbers, data := p.columns.split(records)
	start := len(dst)
	dst = le.AppendUint16(le.AppendUint16(dst, uint16(h.Count)), uint16(h.Open))
	dst = le.AppendUint32(le.AppendUint32(dst, uint32(len(numbers)+len(data))), 0)
	// In frames of their own, the numbers and the data each get their own codes.
	dst = p.encoder.EncodeAll(data, p.encoder.EncodeAll(numbers, dst))
	le.PutUint32(dst[start+8:], uint32(len(dst)-start-HeaderBytes))
	if cap(data) > keptBytes {
		p.columns.data = nil
	}
	return append(dst, make([]byte, max(0, start+h.Count*MinRecordBytes-len(dst)))...)
}

// An Unpacker decompresses. It takes its memory at the first use, and is not safe for concurrent use.
type Unpacker struct {
	decoder *zstd.Decoder
	columns []byte
}

// Unpack gives a block's records, in buf if they fit. Whatever the block holds, they are within MaxBytes.
func (u *Unpacker) Unpack(buf, block []byte) (Records, error) {
	h, ok := ParseHeader(block)
	if !ok || uint64(h.packed) > uint64(len(block)-HeaderBytes) {
		return nil, errMalformed
	}
	var err error
	if u.decoder == nil {
		u.decoder, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
			zstd.WithDecoderMaxMemory(maxColumnsBytes), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return nil, err
		}
	}
	// With 16 bytes to spare, the decoder copies in whole words.
	room := slices.Grow(u.columns[:0], int(h.unpacked)+16)
	if cap(room) <= keptBytes {
		u.columns = room
	}
	split, err := u.decoder.DecodeAll(block[HeaderBytes:][:h.packed], room)
	if err != nil || len(split) != int(h.unpacked) {
		return nil, errors.Join(errMalformed, err)
	}
	records, ok := join(slices.Grow(buf[:0], len(split)+h.Count*stampBytes), split, h.Count)
	if !ok {
		return nil, errMalformed
	}
	return records, nil
}
