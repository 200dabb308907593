package wal

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/sluice-mq/sluice/wal/block"
)

// The bytes of a segment. docs/storage-format.md has the diagrams.

const (
	segmentMagic       = "SLUICLOG"
	segmentHeaderBytes = 40
	frameHeaderBytes   = 25
	roundFixedBytes    = 12
)

const (
	kindLast  = 1 // a record that ends its publish in this Shard
	kindMore  = 2 // a record whose publish goes on in the next one
	kindRound = 3
	kindBlock = 4 // records that are compressed together
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func encodeSegmentHeader(base uint64, epoch Epoch, settled uint64) []byte {
	b := le.AppendUint32([]byte(segmentMagic), Format)
	b = le.AppendUint64(b, base)
	b = le.AppendUint64(b, uint64(epoch))
	b = le.AppendUint64(b, settled)
	return le.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// decodeSegmentHeader reads the header near the start of b, where a Medium may
// have put a prefix. A damaged header is no error: the name says enough to read on.
// Its format is then 0.
func decodeSegmentHeader(b []byte) (settled uint64, format uint32, err error) {
	i := bytes.Index(b, []byte(segmentMagic))
	if i < 0 || len(b)-i < segmentHeaderBytes {
		return 0, 0, nil
	}
	b = b[i:]
	if le.Uint32(b[36:]) != crc32.Checksum(b[:36], castagnoli) {
		return 0, 0, nil
	}
	format = le.Uint32(b[8:])
	if format == 0 || format > Format {
		return 0, 0, fmt.Errorf("it has storage format %d and this program reads format %d; run a newer Sluice", format, Format)
	}
	return le.Uint64(b[28:]), format, nil
}

// A frameHeader precedes each record, block and round.
type frameHeader struct {
	kind    byte
	length  uint32
	index   uint32 // the offset, less the segment's base
	time    int64
	bodyCRC uint32
}

// appendFrameHeader leaves the index and checks for stampFrames, which knows the place.
func appendFrameHeader(b []byte, kind byte, length int, time int64) []byte {
	b = append(b, 0, 0, 0, 0, kind)
	b = le.AppendUint32(b, uint32(length))
	b = append(b, 0, 0, 0, 0)
	b = le.AppendUint64(b, uint64(time))
	return append(b, 0, 0, 0, 0)
}

func parseFrameHeader(b []byte) frameHeader {
	return frameHeader{
		kind:    b[4],
		length:  le.Uint32(b[5:]),
		index:   le.Uint32(b[9:]),
		time:    int64(le.Uint64(b[13:])),
		bodyCRC: le.Uint32(b[21:]),
	}
}

// These read the first of some frames, and touch no field that stampFrames writes.
func frameBytes(frames []byte) int   { return frameHeaderBytes + int(le.Uint32(frames[5:])) }
func frameTime(frames []byte) int64  { return int64(le.Uint64(frames[13:])) }
func frameData(frames []byte) []byte { return frames[frameHeaderBytes:frameBytes(frames)] }

// headerCheck ties a header to its segment and position, so that neither a
// stale block nor a payload that holds a copy of a frame can pass for one.
func headerCheck(header []byte, seed uint32, pos int64) uint32 {
	return crc32.Update(seed, castagnoli, header[4:frameHeaderBytes]) ^ uint32(pos)
}

func validHeader(b []byte, seed uint32, pos int64) bool {
	return b[4] >= kindLast && b[4] <= kindBlock && le.Uint32(b) == headerCheck(b, seed, pos)
}

// stampFrames completes frames that will be written at pos, and returns the index that follows them.
func stampFrames(b []byte, seed uint32, pos int64, index uint32) uint32 {
	for len(b) > 0 {
		size := frameBytes(b)
		le.PutUint32(b[9:], index)
		le.PutUint32(b[21:], crc32.Checksum(b[frameHeaderBytes:size], castagnoli))
		le.PutUint32(b, headerCheck(b, seed, pos))
		switch b[4] {
		case kindLast, kindMore:
			index++
		case kindBlock:
			h, _ := block.ParseHeader(b[frameHeaderBytes:size])
			index += uint32(h.Count)
		}
		b, pos = b[size:], pos+int64(size)
	}
	return index
}

func appendRoundFrame(f []byte, b *Batch) []byte {
	f = appendFrameHeader(f, kindRound, roundFixedBytes+8*len(b.Peers), b.time)
	f = le.AppendUint64(f, b.Round)
	f = le.AppendUint32(f, uint32(b.Count))
	for _, peer := range b.Peers {
		f = le.AppendUint64(f, peer)
	}
	return f
}

func decodeRoundFrame(body []byte) (round uint64, count uint32, peers []uint64, ok bool) {
	if len(body) < roundFixedBytes {
		return 0, 0, nil, false
	}
	for p := body[roundFixedBytes:]; len(p) >= 8; p = p[8:] {
		peers = append(peers, le.Uint64(p))
	}
	return le.Uint64(body), le.Uint32(body[8:]), peers, true
}
