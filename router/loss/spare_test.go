package loss_test

import (
	"errors"
	"log/slog"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/loss"
)

type spare struct {
	values [][]byte
	writes int
}

func (s *spare) Load() [][]byte { return s.values }
func (s *spare) Remove()        { s.values = nil }

func (s *spare) Store(value []byte) error {
	s.values = [][]byte{value}
	s.writes++
	return nil
}

// A failingState saves nothing while it is broken, and tells the Account how each save went.
type failingState struct {
	*state
	account *loss.Account
	broken  bool
}

func (s *failingState) Save() (err error) {
	if s.broken {
		s.hook()
		err = errors.New("read-only file system")
	} else {
		err = s.state.Save()
	}
	s.account.NoteSave(err)
	return err
}

// runWithSpare is one run from its start to its stop. It returns what is then saved, and the last Report.
func runWithSpare(t *testing.T, saved map[string][]byte, s *spare, broken bool, during func(*run, *failingState)) (map[string][]byte, loss.Report) {
	time.Sleep(time.Second)
	r := &run{t: t, state: &state{values: maps.Clone(saved), saved: maps.Clone(saved)}}
	disk := &failingState{r.state, &r.Account, broken}
	stamp := func() (steady, wall int64) { return time.Now().UnixMicro(), noon.UnixMicro() }
	r.Open(loss.Options{State: disk, Copy: noCopy{}, Spare: s, Stamp: stamp, Logger: slog.New(slog.DiscardHandler)})
	synctest.Wait()
	_ = disk.Save()
	if during != nil {
		during(r, disk)
	}
	r.Close(true)
	_ = disk.Save()
	return r.state.saved, r.Report()
}

func loseFive(r *run, _ *failingState) { r.add(expired, 5) }

func TestRunsThatCannotSaveAddUpOnceInTheNextThatCan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(spare)
		saved, _ := runWithSpare(t, map[string][]byte{}, s, false, loseFive)
		want(t, "writes while the disk works", s.writes, 0)
		runWithSpare(t, saved, s, true, loseFive)
		runWithSpare(t, saved, s, true, loseFive)
		left := s.values
		for range 2 {
			var report loss.Report
			saved, report = runWithSpare(t, saved, s, false, nil)
			want(t, "unacknowledged", report.Totals[0].Unacknowledged, 15)
			want(t, "stretches", report.Incomplete, []loss.Stretch{{From: noon, To: noon, Reason: loss.DiskFailed}})
			want(t, "spares", len(s.values), 0)
			s.values = left // as if it could not be removed
		}
	})
}

func TestTheSpareOfAnotherDataFolderIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(spare)
		other, _ := runWithSpare(t, map[string][]byte{}, s, false, nil)
		saved, _ := runWithSpare(t, map[string][]byte{}, s, false, nil)
		runWithSpare(t, saved, s, true, loseFive)
		for _, folder := range []map[string][]byte{other, {}} {
			_, report := runWithSpare(t, folder, s, false, nil)
			want(t, "totals and stretches", len(report.Totals)+len(report.Incomplete), 0)
			want(t, "spares", len(s.values), 1)
		}
	})
}

func TestTheSpareIsWrittenOnceAMinuteAndOnlyWithNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(spare)
		runWithSpare(t, map[string][]byte{}, s, true, func(r *run, disk *failingState) {
			for i := range 3000 {
				r.add(expired, uint64(min(1, max(0, 400-i)))) // for 80 s of the 600
				_ = disk.Save()
			}
			want(t, "writes: at the start, for the problem, and in two minutes", s.writes, 4)
			disk.broken = false
			_ = disk.Save()
			want(t, "spares once the disk works", len(s.values), 0)
		})
	})
}
