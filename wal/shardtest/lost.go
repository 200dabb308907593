package shardtest

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice-mq/sluice/wal"
)

var losses = map[string]func(path string) error{
	"zeroed": func(path string) error {
		st, err := os.Stat(path)
		if err != nil {
			return err
		}
		return errors.Join(os.Truncate(path, 0), os.Truncate(path, st.Size()))
	},
	"emptied": func(path string) error { return os.Truncate(path, 0) },
	"removed": func(path string) error {
		if filepath.Ext(path) != ".seg" {
			path = filepath.Dir(path)
		}
		return os.RemoveAll(path)
	},
}

// LostSegments tests an engine that keeps segments against the loss of a whole one after a kill.
func LostSegments(t *testing.T, newEngine NewEngine) {
	runEach(t, newEngine, wal.Options{NoJournal: true}, map[string]func(*testing.T, *Rig){
		"AnyOneIsDamage":                  anyLostSegmentIsDamage,
		"TheOnlyOneIsDamage":              theOnlySegmentIsDamage,
		"PeersKeepTheLastRound":           peersOfALostSegmentKeepTheLastRound,
		"ACleanStopGivesTheExactLoss":     aCleanStopGivesTheExactLoss,
		"EmptyAndTrimmedSegmentsAreWhole": emptyAndTrimmedSegmentsAreWhole,
	})
}

// copied is the data folder as a kill leaves it, with all that is in the page cache.
func (r *Rig) copied() string {
	dir := filepath.Join(r.T.TempDir(), "data")
	r.Must(os.CopyFS(dir, os.DirFS(r.Dir)))
	return dir
}

// openWithout opens a copy of the data folder that has lost its i'th segment.
func (r *Rig) openWithout(t *testing.T, i int, lose func(path string) error, o wal.Options) *Rig {
	dir := r.copied()
	r.Must(lose(Files(dir)[i]))
	return r.openLike(t, dir, o)
}

func (r *Rig) findDamage(l *wal.Log) (offsets []uint64) {
	r.Must(l.FindDamage(r.T.Context(), func(s wal.Span) { offsets = append(offsets, span(s.First, s.Next)...) }))
	return offsets
}

func anyLostSegmentIsDamage(t *testing.T, r *Rig) {
	const total = 400
	r.Fill(r.Small("a"), total)
	r.Must(r.Shard("a").Trim(r.Shard("a").Bounds().Cut))
	first, files := r.Shard("a").Bounds().First, Files(r.Dir)
	if len(files) < 3 {
		t.Fatalf("want a first, a middle and a last segment; got %q", files)
	}
	for how, lose := range losses {
		for where, i := range map[string]int{"first": 0, "middle": 1, "last": len(files) - 1} {
			t.Run(where+" "+how, func(t *testing.T) {
				lost, next := held(r, files[i], total), uint64(total)
				after := r.openWithout(t, i, lose, wal.Options{Unclean: true})
				if where == "last" {
					next = after.wantOpenLoss("a", lost[0], total)
					lost = span(lost[0], next)
				}
				after.Fill(after.Shard("a"), 10)
				after = after.Reopen()
				after.Expect(after.Shard("a"), first, next+10, lost...)
				if got := after.findDamage(after.Shard("a")); !slices.Equal(got, lost) {
					t.Errorf("the search found %d damaged records, want %d", len(got), len(lost))
				}
			})
		}
	}
}

// wantOpenLoss checks that the only Repair covers the offsets from first to next, and returns its end.
func (r *Rig) wantOpenLoss(name string, first, next uint64) uint64 {
	r.T.Helper()
	got := r.Repairs()
	if len(got) != 1 || got[0].Log != name || !got[0].AtMost || got[0].Next-got[0].Missing != first || got[0].Next < next {
		r.T.Fatalf("repairs are %+v, want one that covers %d to %d", got, first, next)
	}
	return got[0].Next
}

func theOnlySegmentIsDamage(t *testing.T, r *Rig) {
	r.Fill(r.Shard("a"), 10)
	ends := r.Ends()
	r.Fill(r.Shard("a"), 20)
	for _, lose := range losses {
		after := r.openWithout(t, 0, lose, wal.Options{Ends: ends, Unclean: true})
		next := after.wantOpenLoss("a", 0, 30)
		after.Expect(after.Shard("a"), 0, next, span(0, next)...)
	}
}

func peersOfALostSegmentKeepTheLastRound(t *testing.T, r *Rig) {
	ticket, err := r.Append(t.Context(), &wal.Write{Entries: []wal.Entry{{Log: r.Shard("a"), Body: Data(0)}, {Log: r.Shard("b"), Body: Data(0)}}})
	r.Must(errors.Join(err, ticket.Wait()))
	for _, lose := range losses {
		after := r.openWithout(t, 0, lose, wal.Options{Unclean: true})
		after.Expect(after.Shard("b"), 0, 1)
	}
}

func aCleanStopGivesTheExactLoss(t *testing.T, r *Rig) {
	r.Fill(r.Shard("a"), 30)
	ends := r.Ends()
	r.Must(r.Stop())
	for _, lose := range losses {
		after := r.openWithout(t, 0, lose, wal.Options{Ends: ends})
		after.Expect(after.Shard("a"), 0, 30, span(0, 30)...)
	}
}

func emptyAndTrimmedSegmentsAreWhole(t *testing.T, r *Rig) {
	r.Shard("never written")
	r.Fill(r.Small("drained"), 300)
	r.Must(r.Shard("drained").Trim(300))
	for range 3 {
		r.Fill(r.Shard("restarted"), 10)
		r.Must(r.Shard("restarted").Trim(r.Shard("restarted").Bounds().Next))
		r = r.openLike(t, r.copied(), wal.Options{Unclean: true})
		for _, l := range r.Logs() {
			if _, damage := r.ReadAll(l); len(damage)+len(r.findDamage(l))+len(r.Repairs()) > 0 {
				t.Fatalf("%s has damage %v, and the repairs are %+v", l.Name(), damage, r.Repairs())
			}
		}
	}
}
