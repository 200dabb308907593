// Package shardtest holds the tests that every engine passes, and a disk whose
// power can be cut.
package shardtest

import (
	"bytes"
	"testing"

	"github.com/sluice-mq/sluice/wal"
)

// A NewEngine makes the engine under test on a Volume.
type NewEngine func(*wal.Volume) wal.Engine

// A Rig is a Store on a Disk. Its methods fail the test on any error.
type Rig struct {
	*wal.Store
	T      testing.TB
	Dir    string
	Disk   *Disk
	Engine string

	newEngine NewEngine
	noJournal bool
	closed    bool
}

// Open opens a Store in a folder, with the engine before any that the options have.
func Open(t testing.TB, dir string, newEngine NewEngine, o wal.Options) *Rig {
	t.Helper()
	return OpenOn(t, NewDisk(t, dir), newEngine, wal.VolumeOptions{}, o)
}

// OpenOn is Open on a Disk that the test has prepared, with any more engines.
func OpenOn(t testing.TB, d *Disk, newEngine NewEngine, vo wal.VolumeOptions, o wal.Options, more ...NewEngine) *Rig {
	t.Helper()
	r := &Rig{T: t, Dir: d.root, Disk: d, newEngine: newEngine, noJournal: o.NoJournal}
	vo.Disk = d
	v, err := wal.OpenVolume(r.Dir, vo)
	r.Must(err)
	e := newEngine(v)
	r.Engine, o.Engines = e.Name(), append([]wal.Engine{e}, o.Engines...)
	for _, newEngine := range more {
		o.Engines = append(o.Engines, newEngine(v))
	}
	r.Store, err = wal.Open(v, o)
	r.Must(err)
	t.Cleanup(func() { _ = r.Stop() })
	return r
}

// Must fails the test if err is not nil.
func (r *Rig) Must(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatal(err)
	}
}

// Stop closes the Store and its Volume, once.
func (r *Rig) Stop() error {
	if r.closed {
		return nil
	}
	r.closed = true
	defer r.Volume().Close()
	return r.Close()
}

// Reopen stops cleanly and starts again.
func (r *Rig) Reopen() *Rig {
	r.T.Helper()
	r.Must(r.Stop())
	return r.openLike(r.T, r.Dir, wal.Options{})
}

// openLike opens a folder with the Rig's engine, and with a journal if the Rig has one.
func (r *Rig) openLike(t testing.TB, dir string, o wal.Options) *Rig {
	t.Helper()
	o.NoJournal = r.noJournal
	return Open(t, dir, r.newEngine, o)
}

// Shard returns a Log of the engine under test.
func (r *Rig) Shard(name string) *wal.Log {
	r.T.Helper()
	l, err := r.Log(r.Engine, name)
	r.Must(err)
	return l
}

// Put stores records as one Write, and waits for it.
func (r *Rig) Put(l *wal.Log, time int64, records ...[]byte) {
	r.T.Helper()
	w := wal.Write{Time: time}
	for _, data := range records {
		w.Entries = append(w.Entries, wal.Entry{Log: l, Body: data})
	}
	ticket, err := r.Append(r.T.Context(), &w)
	r.Must(err)
	r.Must(ticket.Wait())
}

// ReadAll returns a Log's records and its damage.
func (r *Rig) ReadAll(l *wal.Log) (records []wal.Record, damage []wal.Span) {
	r.T.Helper()
	var page wal.Page
	for from := uint64(0); from < l.Bounds().Next; from = page.Next {
		r.Must(l.Read(from, &page))
		if page.Next <= from {
			r.T.Fatalf("a read from %d did not advance", from)
		}
		if page.Damaged.Len() > 0 {
			damage = append(damage, page.Damaged)
		}
		for _, record := range page.Records {
			record.Data = bytes.Clone(record.Data)
			records = append(records, record)
		}
	}
	return records, damage
}
