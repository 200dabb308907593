package stream

import "context"

// Discard gives up every record, and declares the unsent ones dropped. Offsets go on from where they were.
func (s *Stream) Discard(ctx context.Context) error {
	s.trimming.Lock()
	defer s.trimming.Unlock()
	if x := s.Index(); x != nil {
		defer x.Trimmed()
	}
	for shard, l := range s.logs {
		end := l.Bounds().Next
		for _, c := range s.holders() {
			if err := c.skip(ctx, shard, end); err != nil {
				return err
			}
		}
		if err := s.storage.State.Save(); err != nil {
			return err
		}
		if err := l.Trim(end); err != nil {
			return err
		}
	}
	return nil
}
