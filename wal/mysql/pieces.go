package mysql

import "github.com/sluice-mq/sluice/wal"

func (s *shard) Pieces() (pieces []wal.Piece) {
	buffered := wal.PiecesOf(s.Shard)
	buffer, m := s.view()
	for _, p := range m.pieces {
		if buffer.Cut == 0 || p.Next < buffer.Cut { // or else the buffer counts it still
			pieces = append(pieces, wal.Piece{Next: p.Next, Bytes: p.bytes})
		}
	}
	return append(pieces, buffered...)
}
