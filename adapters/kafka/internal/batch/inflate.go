package batch

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/sluice-mq/sluice/adapters/internal/record"
)

const (
	codecGzip = 1 + iota
	codecSnappy
	codecLZ4
	codecZstd
)

// An Inflater decompresses one Batch at a time, so that there is one of each decoder.
type Inflater struct {
	mu   sync.Mutex
	gzip gzip.Reader
	zstd *zstd.Decoder
}

// Inflate puts the Batch's records in the room's capacity, or returns ErrTooLarge.
func (f *Inflater) Inflate(b *Batch, room []byte) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var plain []byte
	room = room[:cap(room)]
	switch b.Attributes & record.CodecBits {
	case codecGzip:
		plain, err = f.gunzip(b.Records, room)
	case codecSnappy:
		plain, err = xerial.DecodeCapped(room[:0], b.Records)
	case codecLZ4:
		plain, err = unLZ4(b.Records, room)
	case codecZstd:
		plain, err = f.unzstd(b.Records, room)
	default:
		return ErrCodec
	}
	switch {
	case errors.Is(err, ErrTooLarge), errors.Is(err, xerial.ErrDstTooSmall), len(plain) > len(room):
		return ErrTooLarge
	case err != nil:
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	b.Records, b.Attributes = plain, b.Attributes&^record.CodecBits
	return nil
}

func (f *Inflater) gunzip(data, room []byte) ([]byte, error) {
	source := bytes.NewReader(data)
	defer source.Reset(nil)
	if err := f.gzip.Reset(source); err != nil {
		return nil, err
	}
	for used := 0; used < len(room); {
		n, err := f.gzip.Read(room[used:])
		used += n
		if errors.Is(err, io.EOF) {
			return room[:used], nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, ErrTooLarge
}

func (f *Inflater) unzstd(data, room []byte) (plain []byte, err error) {
	if f.zstd == nil {
		f.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return nil, err
		}
	}
	// If the frame does not give its size, a lack of room shows as one of many errors.
	if plain, err = f.zstd.DecodeAll(data, room[:0]); err != nil && !errors.Is(err, zstd.ErrMagicMismatch) {
		return nil, ErrTooLarge
	}
	return plain, err
}

// unLZ4 walks the frame itself, because the library's reader takes 8 MiB if the
// frame says so, as franz-go's do. The batch's checksum stands in for the frame's.
func unLZ4(data, room []byte) ([]byte, error) {
	const (
		magic                       = 0x184d2204
		hasBlockSums, hasSize       = 1 << 4, 1 << 3
		storedBit, windowBytes, sum = 1 << 31, 64 << 10, 4
	)
	if len(data) < 7 || binary.LittleEndian.Uint32(data) != magic {
		return nil, lz4.ErrInvalidFrame
	}
	flags, at, used := data[4], 7, 0
	if flags&hasSize != 0 {
		at += 8
	}
	for at+4 <= len(data) {
		word := binary.LittleEndian.Uint32(data[at:])
		size := int(word &^ storedBit)
		at += 4
		if word == 0 {
			return room[:used], nil
		} else if size > len(data)-at {
			break
		}
		block := data[at : at+size]
		at += size
		if flags&hasBlockSums != 0 {
			at += sum
		}
		n, err := len(block), error(nil)
		if word&storedBit != 0 {
			copy(room[used:], block)
		} else {
			n, err = lz4.UncompressBlockWithDict(block, room[used:], room[max(0, used-windowBytes):used])
		}
		if used += n; err != nil || used > len(room) { // the library has one error for bad data and for a lack of room
			return nil, ErrTooLarge
		}
	}
	return nil, io.ErrUnexpectedEOF
}
