package wal_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestAckDelayLeavesOutWhatTheWriteBudgetAsksFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		dir := t.TempDir()
		disk := shardtest.NewDisk(t, dir)
		v, err := wal.OpenVolume(dir, wal.VolumeOptions{BudgetPerDay: 1 << 20, Disk: disk})
		check(err)
		s, err := wal.Open(v, wal.Options{Engines: []wal.Engine{wal.NewEngine(v)}, MaxDelay: time.Minute})
		check(err)
		defer func() { check(errors.Join(s.Close(), v.Close())) }()
		l, err := s.Log("wal", "a")
		check(err)
		v.Charge(1 << 30)

		answer := make(chan struct{})
		defer close(answer)
		disk.OnSync(func(string) error { <-answer; return nil })
		_, err = s.Append(t.Context(), &wal.Write{Entries: []wal.Entry{{Log: l, Body: []byte("x")}}})
		check(err)
		for _, want := range []time.Duration{0, 10 * time.Second} {
			time.Sleep(35 * time.Second)
			if got := s.AckDelay(); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	})
}
