package memory

import "github.com/sluice-mq/sluice/wal"

// listedPieceBytes keeps the list short. Any record can in fact go alone.
const listedPieceBytes = 64 << 10

func (s *shard) Pieces() (pieces []wal.Piece) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.records {
		if len(pieces) == 0 || pieces[len(pieces)-1].Bytes >= listedPieceBytes {
			pieces = append(pieces, wal.Piece{})
		}
		last := &pieces[len(pieces)-1]
		last.Next, last.Bytes = r.Offset+1, last.Bytes+cost(r)
	}
	return pieces
}
