package wal_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/wal"
)

func withVolume(t *testing.T, o wal.VolumeOptions, test func(*testing.T, *wal.Volume)) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		v, err := wal.OpenVolume(dir, o)
		if err != nil {
			t.Fatal(err)
		}
		defer v.Close()
		test(t, v)
	})
}

func TestWearCountsTheTimestampsOfFilesThatAreWritten(t *testing.T) {
	withVolume(t, wal.VolumeOptions{}, func(t *testing.T, v *wal.Volume) {
		for range 60 {
			v.Charge(wal.BlockBytes)
			time.Sleep(time.Second)
		}
		time.Sleep(time.Hour)
		if got, want := v.Wear().Total, int64(60*wal.BlockBytes+12*wal.JournalBytes); got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	})
}

func TestDefaultBudgetCanBeAdjustedAndSoonForgetsAFlood(t *testing.T) {
	const perDay = 86400 * wal.BlockBytes // a block a second
	withVolume(t, wal.VolumeOptions{BudgetPerDay: perDay, BudgetGivesWay: true}, func(t *testing.T, v *wal.Volume) {
		v.Charge(1 << 30)
		if delay := v.PacingDelay(); delay < time.Minute || delay > 2*time.Minute || v.Wear().OverBudget {
			t.Errorf("after a flood the delay is %v, and wear is %+v", delay, v.Wear())
		}
		v.ResetPacing()
		v.AdjustBudget(perDay / 2)
		v.Charge(wal.BlockBytes)
		if delay := v.PacingDelay().Round(time.Millisecond); delay != time.Second { // less the second of credit
			t.Errorf("at half the budget, a block delays by %v", delay)
		}
	})
}
