package mysql

import (
	"encoding/hex"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// The tests with a database are in test/system.

func TestFullBufferRefusesOnlyItsOwnShard(t *testing.T) {
	r := shardtest.OpenOn(t, shardtest.NewDisk(t, t.TempDir()), func(v *wal.Volume) wal.Engine {
		e := New(v, slog.New(slog.DiscardHandler))
		none, err := NewDatabase(Options{MaxBuffer: 256 << 10})
		if err != nil {
			t.Fatal(err)
		}
		e.Use(none)
		e.Start()
		return e
	}, wal.VolumeOptions{}, wal.Options{}, wal.NewEngine)
	rows := r.Small("a")
	local, err := r.Log("wal", "b")
	r.Must(err)
	for seed := uint64(0); err == nil; seed++ {
		var ticket wal.Ticket
		ticket, err = r.Append(t.Context(), &wal.Write{Entries: []wal.Entry{{Log: local}, {Log: rows, Body: shardtest.Noise(seed, 4000)}}})
		r.Must(ticket.Wait())
		if rows.Bounds().Bytes > 300<<10 {
			t.Fatal("the buffer has no cap")
		}
	}
	if !errors.Is(err, wal.ErrFull) || !strings.Contains(err.Error(), "no database") || local.Bounds().Next != rows.Bounds().Next {
		t.Errorf("refused with %v, and the Shards end at %d and %d", err, local.Bounds().Next, rows.Bounds().Next)
	}
	r.Put(local, 0, []byte("taken"))
}

func TestRecordsAfterALostTailAreNotTakenForTrimmedOnes(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), func(v *wal.Volume) wal.Engine { return New(v, slog.New(slog.DiscardHandler)) }, wal.Options{})
	r.Fill(r.Shard("a"), 10)
	r.Must(r.Volume().WriteFile(filepath.Join(r.Dir, Name, "a", manifestName), manifest{id: 1, first: 15}.encode()))
	r = r.Reopen()
	r.Fill(r.Shard("a"), 10)
	r = r.Reopen()
	r.Expect(r.Shard("a"), 10, 20)
}

func TestManifestFormat(t *testing.T) {
	m := manifest{id: 1, first: 3, pieces: []piece{{wal.Span{Epoch: 0xe, First: 2, Next: 5}, 0x100}}}
	const golden = "534c554943524f57" + "01000000" + "0100000000000000" + "0300000000000000" +
		"0e00000000000000" + "0200000000000000" + "0500000000000000" + "0001000000000000" + "8a9dbc4e"
	data, path := m.encode(), filepath.Join(t.TempDir(), manifestName)
	if got := hex.EncodeToString(data); got != golden {
		t.Errorf("the manifest is %s", got)
	}
	read := func() (manifest, error) {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return readManifest(path)
	}
	if got, err := read(); err != nil || !reflect.DeepEqual(got, m) {
		t.Errorf("it reads back as %+v (%v)", got, err)
	}
	data[30] ^= 1
	if _, err := read(); !errors.Is(err, errDamaged) {
		t.Errorf("a flipped bit gives %v", err)
	}
}

func TestManifestDoesNotGrowWithTheBacklog(t *testing.T) {
	var m manifest
	for i := range uint64(5000) {
		m = m.with(piece{wal.Span{Epoch: wal.Epoch(1 + i/1000), First: i, Next: i + 1}, 1})
	}
	var next uint64
	for _, p := range m.pieces {
		if p.First != next || p.bytes != int64(p.Len()) || p.Len() > 100 || p.Epoch != wal.Epoch(1+(p.Next-1)/1000) {
			t.Errorf("after offset %d comes %+v", next, p)
		}
		next = p.Next
	}
	if len(m.pieces) > maxPieces || next != 5000 {
		t.Errorf("%d pieces end at %d", len(m.pieces), next)
	}
}
