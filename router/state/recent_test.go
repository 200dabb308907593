package state

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/wal"
)

// A folder is a DB beside a Store, as a gateway has them.
type folder struct {
	*DB
	store *wal.Store
}

func openFolder(t *testing.T, dir string, o wal.VolumeOptions) folder {
	t.Helper()
	v, err := wal.OpenVolume(dir, o)
	must(t, err)
	f := folder{DB: open(t, v)}
	f.store, err = wal.Open(v, wal.Options{Engines: []wal.Engine{wal.NewEngine(v)}, MaxDelay: time.Second})
	must(t, err)
	f.UseLog(f.store, "wal", "end/")
	t.Cleanup(func() {
		must(t, f.store.Close())
		must(t, f.Close())
		must(t, v.Close())
	})
	return f
}

// afterCrash copies the files as they are.
func (f folder) afterCrash(t *testing.T) string {
	synctest.Wait()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(f.volume.Dir())))
	return dir
}

// advance moves a cursor on once a second, up to a number.
func (f folder) advance(to int) {
	for at := number(f.Get("cursor")) + 1; at <= to; at++ {
		f.Put("cursor", []byte(strconv.Itoa(at)))
		f.Put("end/a", []byte(strconv.Itoa(at)))
		time.Sleep(time.Second)
	}
}

func number(value []byte) int {
	n, _ := strconv.Atoi(string(value))
	return n
}

func (f folder) fileVersion() string {
	f.saving.Lock()
	defer f.saving.Unlock()
	return f.file.version
}

func TestCursorIsAtMostTenSecondsBehindThoughTheFileIsSavedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := openFolder(t, t.TempDir(), wal.VolumeOptions{BudgetPerDay: 1 << 20, BudgetGivesWay: true})
		f.advance(30)
		versions := map[string]bool{}
		for at := 31; at <= 210; at++ {
			f.advance(at)
			synctest.Wait()
			versions[f.fileVersion()] = true
			saved := number(f.Saved("cursor"))
			if saved <= at-10 {
				t.Fatalf("at %d, %d is saved", at, saved)
			}
			if at%13 != 0 {
				continue
			}
			after := openFolder(t, f.afterCrash(t), wal.VolumeOptions{ReadOnly: true})
			if got := number(after.Get("cursor")); got != saved || number(after.Get("end/a")) != number(f.Saved("end/a")) {
				t.Fatalf("at %d, a crash leaves %q, and %d was said to be saved", at, after.Scan(""), saved)
			}
		}
		if len(versions) > 4 {
			t.Errorf("the file had %d versions in three minutes", len(versions))
		}
	})
}

func TestRecentChangesCountOnlyWithTheirFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := openFolder(t, t.TempDir(), wal.VolumeOptions{})
		f.Put("gone", []byte("soon"))
		f.advance(2)
		older, err := os.ReadFile(filepath.Join(f.afterCrash(t), FileName))
		must(t, err)
		f.advance(20)
		f.Put("gone", nil)
		f.advance(40)
		time.Sleep(10 * time.Second)

		reopen := func(change func(path string) error) folder {
			dir := f.afterCrash(t)
			must(t, change(filepath.Join(dir, FileName)))
			return openFolder(t, dir, wal.VolumeOptions{})
		}
		keep := func(string) error { return nil }
		once := reopen(keep)
		if number(once.Get("cursor")) != 40 || once.Get("gone") != nil || number(once.Get("end/a")) >= 20 {
			t.Fatalf("after a crash: %q", once.Scan(""))
		}
		must(t, once.Save())
		if twice := openFolder(t, once.afterCrash(t), wal.VolumeOptions{}); fmt.Sprint(twice.Scan("")) != fmt.Sprint(once.Scan("")) {
			t.Errorf("after a second crash: %q", twice.Scan(""))
		}
		if got := reopen(os.Remove).Scan(""); len(got) > 0 {
			t.Errorf("without the file: %q", got)
		}
		if got := reopen(func(path string) error { return os.WriteFile(path, older, 0o600) }); number(got.Get("cursor")) > 2 {
			t.Errorf("with an older file: %q", got.Scan(""))
		}
		f.Put("cursor", []byte("7"))
		must(t, f.Save())
		if got := reopen(keep); number(got.Get("cursor")) != 7 {
			t.Errorf("after a later save: %q", got.Scan(""))
		}
	})
}

func TestChangesThatTheLogCannotTakeGoToTheFile(t *testing.T) {
	for name, hinder := range map[string]func(folder){
		"large":  func(f folder) { f.Put("large", make([]byte, maxRecentBytes)) },
		"closed": func(f folder) { _ = f.store.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := openFolder(t, t.TempDir(), wal.VolumeOptions{})
				f.advance(20)
				hinder(f)
				f.advance(30)
				if got := number(f.Saved("end/a")); got <= 20 {
					t.Errorf("the file has %d", got)
				}
			})
		})
	}
}

func TestNothingIsWrittenOnceChangesEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := openFolder(t, t.TempDir(), wal.VolumeOptions{})
		f.advance(40)
		time.Sleep(2 * time.Minute)
		before := f.volume.Wear().Total
		time.Sleep(time.Hour)
		if wrote := f.volume.Wear().Total - before; wrote != 0 || f.Changed() {
			t.Errorf("it wrote %d bytes", wrote)
		}
	})
}
