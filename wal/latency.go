package wal

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

// AckDelay is how long the round that is being written has kept its
// Tickets waiting so far, less what the write budget may ask for.
func (s *Store) AckDelay() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writing == nil || s.writing.opened.IsZero() {
		return 0
	}
	delay := time.Since(s.writing.opened)
	if s.volume.wear.perDay > 0 {
		delay -= s.options.MaxDelay
	}
	return max(0, delay)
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
