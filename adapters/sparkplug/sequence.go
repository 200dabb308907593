package sparkplug

import "hash/crc32"

// A sequence follows the seq that a node gives its own messages and its devices'.
type sequence struct {
	known bool
	last  uint8
	// sums has a checksum of the last message with each seq, so that a duplicate is not taken for a gap of nearly 256.
	sums [256]uint16
}

const (
	// skipped is in the place of a checksum, none of which is that low.
	skipped = 1
	// maxLate is how many messages can overtake one, as when a node publishes from several threads.
	maxLate = 16
	// maxShortGap is the longest gap across 0 that is taken for lost data. A birth would have had to come just as seq was about to wrap.
	maxShortGap = 16
)

// A step is what a message's seq shows.
type step struct {
	duplicate bool
	// missing counts the messages before it that did not come.
	missing uint64
	// reborn says that one of those was likely the node's birth, which has seq 0.
	reborn bool
}

func checksum(topic string, payload []byte) uint16 {
	return max(skipped+1, uint16(crc32.Update(crc32.ChecksumIEEE([]byte(topic)), crc32.IEEETable, payload)))
}

func (s *sequence) take(seq uint8, sum uint16) (st step) {
	next := s.last + 1
	switch {
	case !s.known, seq == next:
	case s.sums[seq] == sum:
		return step{duplicate: true}
	case seq == s.last, s.sums[seq] == skipped && s.last-seq <= maxLate: // a sender that does not count, or a late message
		s.sums[seq] = sum
		return step{}
	default:
		passesZero := seq != 0 && (next == 0 || seq < next)
		st = step{missing: uint64(seq - next), reborn: passesZero && seq-next > maxShortGap}
		if seq < next && st.missing > 128 { // more likely the node began again, and it is unknown what it sent before that
			st.missing = max(1, uint64(seq))
		}
		for ; next != seq; next++ {
			s.sums[next] = skipped
		}
	}
	s.known, s.last, s.sums[seq] = true, seq, sum
	return st
}
