package wal

import (
	"errors"
	"maps"
	"syscall"
)

// NoteOutcome records how a job last ended. The job is worded as what is wrong while
// it fails, as in "state.db cannot be saved". A nil error ends its fault.
func (v *Volume) NoteOutcome(job string, err error) {
	v.faultsMu.Lock()
	defer v.faultsMu.Unlock()
	if err == nil {
		delete(v.faults, job)
	} else {
		v.faults[job] = err
	}
}

// Faults gives the cause for each job whose last try failed.
func (v *Volume) Faults() map[string]error {
	v.faultsMu.Lock()
	defer v.faultsMu.Unlock()
	return maps.Clone(v.faults)
}

// isDiskFault reports whether a failure is one that freeing space would not end.
func isDiskFault(failure error) bool { return failure != nil && !errors.Is(failure, syscall.ENOSPC) }

// diskFault is the Store's failure as a writer is told it, if that is a fault of the disk.
func (s *Store) diskFault() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !isDiskFault(s.failure) {
		return nil
	}
	return writerError{s.failure}
}

// ForWriter gives an error of [Store.Err] as a writer may be told it.
func ForWriter(err error) error {
	if errors.Is(err, ErrFailed) {
		return writerError{err}
	}
	return err
}

// A writerError is a failure of the disk as a writer is told it. The file that failed may be
// another namespace's, so only [Store.Err] and [Stats] name it.
type writerError struct{ cause error }

func (e writerError) Unwrap() error { return e.cause }

func (e writerError) Error() string {
	if errno, ok := errors.AsType[syscall.Errno](e.cause); ok {
		return ErrFailed.Error() + ": " + errno.Error()
	}
	return ErrFailed.Error() + "; sluice status gives the cause"
}
