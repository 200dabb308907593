package wal

import (
	"slices"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/wal/block"
)

const (
	// A read of one record unpacks its whole block, so a Log that is read at random has smaller ones.
	defaultBlockBytes = 32 << 10
	smallBlockBytes   = 4 << 10
	// minBlockBytes is the least that can pay for a block's headers.
	minBlockBytes = 256
	// maxCopiedBytes is the most that is copied to save a write call.
	maxCopiedBytes = 32 << 10
	// maxSkipBytes is the most that a busy Shard leaves plain before it tries to compress again.
	maxSkipBytes = 2 << 20
)

// A packedRound is the frames of one Shard's round, as they go to its segment.
type packedRound struct {
	// own has the round's frame, the blocks, and short runs of plain records.
	own []byte
	// long has the other runs of plain records, which stay in their Batch.
	long []longRun

	records block.Records // scratch space
}

// A longRun goes before own[at:].
type longRun struct {
	at     int
	frames []byte
}

var packedRounds = sync.Pool{New: func() any { return new(packedRound) }}

func (p *packedRound) release() {
	if cap(p.own)+cap(p.records) <= block.MaxBytes {
		clear(p.long)
		packedRounds.Put(p)
	}
}

// pack compresses what is worth it. The caller holds the writer's mutex, and releases the result.
func (s *segmentShard) pack(b *Batch) *packedRound {
	p, skip := packedRounds.Get().(*packedRound), &s.writer.skip
	p.own, p.long = appendRoundFrame(p.own[:0], b), p.long[:0]
	skip.begin(b.hurried)
	for _, frames := range [][]byte{b.earlier, b.frames} {
		plain := 0 // the length of the run at the start of frames that stays plain
		for b.blockBytes > 0 && len(frames)-plain >= minBlockBytes && !skip.passes(len(frames)-plain) {
			next, count := nextBlock(frames[plain:], b.blockBytes)
			start := len(p.own)
			ratio := p.addBlock(&s.volume.packer, next, count)
			skip.note(ratio)
			if len(p.own) == start {
				plain += len(next)
				continue
			}
			p.insertPlain(start, frames[:plain])
			frames, plain = frames[plain+len(next):], 0
		}
		p.insertPlain(len(p.own), frames)
	}
	return p
}

// nextBlock gives the first frames, and their number. It leaves no remainder that is much shorter than a block.
func nextBlock(frames []byte, blockBytes int) (next []byte, count int) {
	if len(frames) < blockBytes*3/2 {
		blockBytes = len(frames)
	}
	end := frameBytes(frames)
	for count = 1; end < len(frames) && count < block.MaxRecords; count++ {
		size := frameBytes(frames[end:])
		if end+size > blockBytes {
			break
		}
		end += size
	}
	return frames[:end], count
}

// addBlock adds frames as one block, unless they shrink little. It returns their size over the block's.
func (p *packedRound) addBlock(packer *block.Packer, frames []byte, count int) (ratio float64) {
	if len(frames) > block.MaxBytes {
		return 1
	}
	h, last := block.Header{Count: count}, int64(0)
	p.records = p.records[:0]
	for rest := frames; len(rest) > 0; rest = rest[frameBytes(rest):] {
		p.records, last = p.records.Append(frameData(rest), frameTime(rest), last), frameTime(rest)
		h.Open++
		if rest[4] == kindLast {
			h.Open = 0
		}
	}
	start := len(p.own)
	p.own = packer.Append(appendFrameHeader(p.own, kindBlock, 0, last), h, p.records)
	packed := len(p.own) - start - frameHeaderBytes
	le.PutUint32(p.own[start+5:], uint32(packed))
	// Plain records are quicker to read, and damage costs fewer of them.
	if packed > len(p.records)*7/8 {
		p.own = p.own[:start]
	}
	return float64(len(p.records)) / float64(packed)
}

// insertPlain puts frames before own[at:], which holds at most the last block.
func (p *packedRound) insertPlain(at int, frames []byte) {
	if len(frames) > maxCopiedBytes {
		p.long = append(p.long, longRun{at, frames})
	} else {
		p.own = slices.Insert(p.own, at, frames...)
	}
}

func (p *packedRound) size() int64 {
	size := len(p.own)
	for _, run := range p.long {
		size += len(run.frames)
	}
	return int64(size)
}

// parts yields the frames in order, in as few parts as it can.
func (p *packedRound) parts(yield func([]byte) bool) {
	from := 0
	for _, run := range p.long {
		if from < run.at && !yield(p.own[from:run.at]) || !yield(run.frames) {
			return
		}
		from = run.at
	}
	if from < len(p.own) {
		yield(p.own[from:])
	}
}

// A compressionSkip spares senders that wait on a busy Shard the time to compress what would not even halve.
type compressionSkip struct {
	lastWrite time.Time
	// left is what remains of the bytes to pass over, and span is how many those were.
	left, span int
	busy       bool
}

func (c *compressionSkip) begin(hurried bool) {
	now := time.Now()
	c.busy, c.lastWrite = hurried && now.Sub(c.lastWrite) < time.Second, now
	if !c.busy {
		c.left, c.span = 0, 0
	}
}

// passes reports whether so many bytes stay plain untried.
func (c *compressionSkip) passes(bytes int) bool {
	if c.left < bytes {
		return false
	}
	c.left -= bytes
	return true
}

// note doubles the span for each poor block in a row, so that one among good ones costs little.
func (c *compressionSkip) note(ratio float64) {
	if ratio >= 2 || !c.busy {
		c.span = 0
	} else {
		c.span = min(max(2*c.span, smallBlockBytes), maxSkipBytes)
	}
	c.left = c.span
}
