package state

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/wal"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func volume(t *testing.T, o wal.VolumeOptions) *wal.Volume {
	v, err := wal.OpenVolume(t.TempDir(), o)
	must(t, err)
	t.Cleanup(func() { _ = v.Close() })
	return v
}

func open(t *testing.T, v *wal.Volume) *DB {
	t.Helper()
	db, err := Open(v)
	must(t, err)
	return db
}

func TestValuesSurviveARestart(t *testing.T) {
	v := volume(t, wal.VolumeOptions{})
	db := open(t, v)
	db.Put("a/1", []byte("one"))
	db.Put("a/2", []byte("two"))
	must(t, db.Save())
	db.Put("a/2", nil)
	must(t, db.Close())

	db = open(t, v)
	db.Put("b", []byte("so that the file is written anew"))
	must(t, db.Close())
	db = open(t, v)
	defer db.Close()
	if got := db.Scan("a/"); len(got) != 1 || string(got["1"]) != "one" || db.Lost() != nil {
		t.Errorf("got %q, %v", got, db.Lost())
	}
}

func TestChangeIsSavedSoonUnlessOverBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := volume(t, wal.VolumeOptions{BudgetPerDay: 100 << 20})
		db := open(t, v)
		defer db.Close()
		db.Put("a", []byte("1"))
		time.Sleep(1500 * time.Millisecond)
		if string(db.Saved("a")) != "1" || v.Wear().Total == 0 {
			t.Fatal("it is not saved, or not counted")
		}
		v.Charge(10 << 20)
		db.Put("a", []byte("2"))
		time.Sleep(30 * time.Second)
		if string(db.Saved("a")) != "1" {
			t.Error("it was saved over the budget")
		}
		time.Sleep(35 * time.Second)
		if string(db.Saved("a")) != "2" {
			t.Error("the budget put it off for over a minute")
		}
	})
}

func TestFailedSaveIsMadeUpLater(t *testing.T) {
	v := volume(t, wal.VolumeOptions{})
	db := open(t, v)
	db.Put("a", []byte("1"))
	must(t, db.Save())
	must(t, db.file.db.Close())
	db.Put("b", []byte("2"))
	if db.Save() == nil || db.Saved("b") != nil {
		t.Fatal("a save to a closed file succeeded")
	}
	must(t, db.Close())
	db = open(t, v)
	defer db.Close()
	if got := db.Scan(""); len(got) != 2 {
		t.Errorf("got %q", got)
	}
}

func TestDamagedFileNeverGivesAWrongValue(t *testing.T) {
	v := volume(t, wal.VolumeOptions{})
	db := open(t, v)
	for i := range 30 {
		db.Put(fmt.Sprint("key", i), fmt.Append(nil, "value of key", i))
	}
	must(t, db.Close())
	path := filepath.Join(v.Dir(), FileName)
	good, err := os.ReadFile(path)
	must(t, err)

	cases := [][]byte{nil, good[:100], good[:len(good)/4], make([]byte, len(good)), append(good[:8192:8192], make([]byte, len(good)-8192)...)}
	for rng := rand.New(rand.NewPCG(1, 1)); len(cases) < 300; {
		if at := rng.IntN(len(good)); !bytes.Equal(good[at&^7:at&^7+8], make([]byte, 8)) {
			bad := bytes.Clone(good)
			bad[at] ^= 1 << rng.IntN(8)
			cases = append(cases, bad)
		}
	}
	for i, bad := range cases {
		must(t, os.WriteFile(path, bad, 0o600))
		db := open(t, v)
		for key, value := range db.Scan("") {
			if string(value) != "value of "+key {
				t.Fatalf("case %d: %q is %q", i, key, value)
			}
		}
		if aside, _ := os.ReadFile(path + badSuffix); db.Lost() != nil && !bytes.Equal(aside, bad) || db.Lost() == nil && i < 5 {
			t.Fatalf("case %d was not set aside: %v", i, db.Lost())
		}
		must(t, db.Close())
	}
}

func TestFileThatKilledTheLastStartIsNotReadAgain(t *testing.T) {
	v := volume(t, wal.VolumeOptions{})
	must(t, os.WriteFile(filepath.Join(v.Dir(), FileName+readingSuffix), nil, 0o600))
	db := open(t, v)
	defer db.Close()
	if db.Lost() == nil {
		t.Error("it is not reported")
	}
}

func TestNewerFormatIsLeftAlone(t *testing.T) {
	v := volume(t, wal.VolumeOptions{})
	db := open(t, v)
	db.Put(formatKey, []byte("3"))
	must(t, db.Close())
	for range 2 {
		if _, err := Open(v); !errors.Is(err, errNewer) {
			t.Fatalf("got %v", err)
		}
	}
}

func TestEachKnownFormatIsRead(t *testing.T) {
	for _, format := range []string{"1", "2"} {
		v := volume(t, wal.VolumeOptions{})
		db := open(t, v)
		db.Put(formatKey, []byte(format))
		db.Put("a", []byte("1"))
		must(t, db.Close())
		db = open(t, v)
		if string(db.Get("a")) != "1" || db.Lost() != nil {
			t.Errorf("format %s gave %q, %v", format, db.Get("a"), db.Lost())
		}
		must(t, db.Close())
	}
}
