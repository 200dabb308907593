package wal

import "github.com/sluice-mq/sluice/wal/parity"

// packingWindow is about how many bytes of the latest records a Shard's packing stands for.
const packingWindow = 1 << 20

// A packing is the size of some records before and after compression.
type packing struct{ plain, packed int64 }

// notePacking lets earlier rounds count for less and less, since what senders send may change.
func (s *segmentShard) notePacking(round packing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.packing = packing{s.packing.plain + round.plain, s.packing.packed + round.packed}
	if s.packing.plain > packingWindow {
		s.packing = packing{s.packing.plain / 2, s.packing.packed / 2}
	}
}

// recentPacking tries a block of the held records while they far outweigh those that were written.
// A quiet Shard would otherwise have no figure for hours after each start.
func (s *journaledShard) recentPacking() packing {
	s.mu.Lock()
	recent := s.packing
	s.mu.Unlock()
	run, _ := s.oldest()
	held := int64(len(run.frames))
	if held < max(2*recent.plain, minBlockBytes) {
		return recent
	}
	var trial packedRound
	frames, count := nextBlock(run.frames, defaultBlockBytes)
	trial.addBlock(&s.volume.packer, frames, count)
	recent = packing{held, held}
	if len(trial.own) > 0 {
		recent.packed = held * int64(len(trial.own)) / int64(len(frames))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.packing = recent
	return recent
}

// Intake counts the uncompressed bytes that have been written since the Quota was made, and gives the
// space that one of them takes in its Log. Compression puts that below 1, and an engine's pages above.
func (q *Quota) Intake() (bytes int64, expansion float64) {
	bytes, piece := q.written.Load(), q.PieceBytes()
	var all packing
	for _, l := range q.logs {
		if s := l.at().journaled; s != nil {
			recent := s.recentPacking()
			all.plain, all.packed = all.plain+recent.plain, all.packed+recent.packed
		}
	}
	if all.plain > 0 {
		sealed := piece + parity.Bytes(piece) + BlockBytes/2
		return bytes, float64(all.packed) / float64(all.plain) * float64(sealed) / float64(piece)
	}
	preallocated := int64(len(q.logs)) * growthStep(piece)
	return bytes, max(1, float64(q.allocated.Load()-preallocated)/float64(max(bytes, preallocated)))
}
