package wal

// A Piece is a part of a Shard that a Trim frees as a whole. It ends before the offset Next.
type Piece struct {
	Next  uint64
	Bytes int64
}

// A PieceLister is a Shard that can say where its space goes.
type PieceLister interface {
	// Pieces lists them oldest first.
	Pieces() []Piece
}

// Pieces lists what Trims would free, oldest first.
func (l *Log) Pieces() []Piece { return PiecesOf(l.at().shard) }

// PiecesOf takes a Shard that is no PieceLister for one Piece.
func PiecesOf(s Shard) []Piece {
	if lister, ok := s.(PieceLister); ok {
		return lister.Pieces()
	}
	b := s.Bounds()
	return []Piece{{b.Next, b.Bytes}}
}

func (s *segmentShard) Pieces() []Piece {
	s.mu.Lock()
	defer s.mu.Unlock()
	pieces := make([]Piece, len(s.segments))
	for i, g := range s.segments {
		pieces[i] = Piece{s.limit(i), s.footprint(g)}
	}
	return pieces
}
