package wal

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

// AckDelay is how long the round that is being written has kept its
// Tickets waiting so far, less what the write budget asked for.
func (s *Store) AckDelay() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.writing
	if s.journal.emptying && s.filling.awaited > 0 {
		r = s.filling
	}
	if r == nil || r.opened.IsZero() {
		return 0
	}
	return max(0, time.Since(r.opened)-r.pacing.excused)
}

// TimeSync writes and syncs one block, and says how long that took.
func (v *Volume) TimeSync() (time.Duration, error) {
	began := time.Now()
	f, err := v.Create(filepath.Join(v.dir, "probe-sync"))
	if err != nil {
		return time.Since(began), err
	}
	v.Charge(BlockBytes)
	if err = os.Remove(f.Name()); err == nil {
		_, err = f.Write([]byte{Format})
	}
	if err == nil {
		err = v.SyncFile(f)
	}
	return time.Since(began), errors.Join(err, f.Close())
}
