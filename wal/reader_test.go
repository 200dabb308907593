package wal_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/memory"
)

// A farEngine has the records before offset 4 on another machine, which answers one read for each value sent.
type farEngine struct {
	wal.Engine
	answer  chan error
	fetches atomic.Int32
}

type farShard struct {
	wal.Shard
	*farEngine
}

func (e *farEngine) Open(name string) (wal.Shard, wal.Tail, error) {
	s, tail, err := e.Engine.Open(name)
	return farShard{s, e}, tail, err
}

func (farShard) Room() error              { return nil }
func (farShard) Waiting() (uint64, error) { return 0, nil }

func (s farShard) Read(from uint64, p *wal.Page) error {
	if from < 4 {
		return wal.ErrNotYet
	}
	return s.Shard.Read(from, p)
}

func (s farShard) Fetch(ctx context.Context, from uint64, p *wal.Page) error {
	s.fetches.Add(1)
	select {
	case err := <-s.answer:
		return errors.Join(err, s.Shard.Read(from, p))
	case <-ctx.Done():
		return ctx.Err()
	}
}

type farRig struct {
	*farEngine
	t      *testing.T
	log    *wal.Log
	reader wal.Reader
	wakes  atomic.Int32
	page   wal.Page
}

func withFarLog(t *testing.T, test func(*farRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &farRig{t: t, farEngine: &farEngine{Engine: memory.New(), answer: make(chan error)}}
		r.reader.Wake = func() { r.wakes.Add(1) }
		v, err := wal.OpenVolume(t.TempDir(), wal.VolumeOptions{})
		if err != nil {
			t.Fatal(err)
		}
		defer v.Close()
		s, err := wal.Open(v, wal.Options{Engines: []wal.Engine{r.farEngine}})
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		if r.log, err = s.Log("memory", "far"); err != nil {
			t.Fatal(err)
		}
		for range 6 {
			ticket, err := s.Append(t.Context(), &wal.Write{Entries: []wal.Entry{{Log: r.log, Body: []byte("x")}}})
			if err := errors.Join(err, ticket.Wait()); err != nil {
				t.Fatal(err)
			}
		}
		defer r.reader.Close()
		test(r)
	})
}

// expect reads, lets any fetch get as far as it can, and checks the outcome and the counts so far.
func (r *farRig) expect(from uint64, want error, records int, fetches, wakes int32) {
	r.t.Helper()
	synctest.Wait()
	err := r.reader.Read(r.log, from, &r.page)
	synctest.Wait()
	if !errors.Is(err, want) || len(r.page.Records) != records || r.page.Next != from+uint64(records) || r.fetches.Load() != fetches || r.wakes.Load() != wakes {
		r.t.Fatalf("from %d: %v, %d records up to %d, %d fetches, %d wakes", from, err, len(r.page.Records), r.page.Next, r.fetches.Load(), r.wakes.Load())
	}
}

func TestAReaderSaysNotYetAndWakesItsCaller(t *testing.T) {
	withFarLog(t, func(r *farRig) {
		r.expect(4, nil, 2, 0, 0)
		r.expect(0, wal.ErrNotYet, 0, 1, 0)
		r.expect(0, wal.ErrNotYet, 0, 1, 0)
		r.expect(1, wal.ErrNotYet, 0, 1, 0) // it has room for one Page
		r.expect(4, nil, 2, 1, 0)
		r.answer <- nil
		r.page.MaxRecords = 3
		r.expect(0, nil, 3, 1, 1)
	})
}

func TestAReaderReportsAFailureOnce(t *testing.T) {
	withFarLog(t, func(r *farRig) {
		down := errors.New("down")
		r.expect(0, wal.ErrNotYet, 0, 1, 0)
		r.answer <- down
		r.expect(0, down, 0, 1, 1)
		r.expect(0, wal.ErrNotYet, 0, 2, 1)
	})
}

func TestAReaderGivesUpWhatNobodyWants(t *testing.T) {
	withFarLog(t, func(r *farRig) {
		r.expect(0, wal.ErrNotYet, 0, 1, 0)
		r.answer <- nil
		time.Sleep(time.Second)
		r.reader.DropUnclaimed(time.Second)
		r.expect(0, wal.ErrNotYet, 0, 2, 1)
		r.reader.Close()
		r.expect(4, nil, 2, 2, 1)
	})
}

func TestAContextEndsOnlyTheWaitForAnotherMachine(t *testing.T) {
	withFarLog(t, func(r *farRig) {
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		if err := r.log.ReadContext(ctx, 0, &r.page); !errors.Is(err, context.DeadlineExceeded) {
			r.t.Errorf("a far read gave %v", err)
		}
		if err := r.log.ReadContext(ctx, 4, &r.page); err != nil || len(r.page.Records) != 2 {
			r.t.Errorf("a near read gave %d records, %v", len(r.page.Records), err)
		}
		if _, err := r.log.FindTime(wal.NoWait, 0); !errors.Is(err, wal.ErrNotYet) {
			r.t.Errorf("FindTime gave %v", err)
		}
	})
}
