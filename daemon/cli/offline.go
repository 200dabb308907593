package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

type verifyCommand struct {
	folderFlags
	JSON bool `help:"Print JSON."`
}

type verifyResult struct {
	OK         bool           `json:"ok"`
	StateError string         `json:"state_error,omitempty"`
	Shards     []*shardResult `json:"shards"`
	Vanished   []string       `json:"vanished,omitempty"`
}

type shardResult struct {
	Name    string   `json:"name"`
	Engine  string   `json:"engine"`
	Records uint64   `json:"records"`
	Damaged []damage `json:"damaged"`
	// EndUnknown says that the last of Damaged is all that a lost segment could hold.
	EndUnknown bool `json:"end_unknown,omitempty"`
	// Repairable are bad pages that cost no record.
	Repairable []badPage `json:"repairable,omitempty"`
}

type badPage struct {
	File     string `json:"file"`
	Position int64  `json:"position"`
}

type damage struct {
	Epoch string `json:"epoch"`
	First uint64 `json:"first"`
	Next  uint64 `json:"next"`
}

func (c verifyCommand) Run(ctx context.Context, p Process) error {
	var v verifyResult
	err := c.inspect(p, func(st *storage.Storage) error {
		if lost := st.State.Lost(); lost != nil {
			v.StateError = lost.Error()
		}
		v.Vanished = slices.DeleteFunc(slices.Sorted(maps.Keys(st.Vanished())), func(key string) bool { return strings.HasPrefix(key, "memory/") })
		shards := map[*wal.Log]*shardResult{}
		for _, l := range st.Store.Logs() {
			shards[l] = &shardResult{Name: l.Name(), Engine: l.Engine(), Damaged: []damage{}}
			shards[l].EndUnknown = slices.ContainsFunc(st.Store.Repairs(), func(r wal.Repair) bool { return r.Log == l.Name() && r.AtMost })
			v.Shards = append(v.Shards, shards[l])
		}
		err := scan(ctx, p, st.Store.Logs(), func(l *wal.Log, page *wal.Page) error {
			shards[l].check(page)
			return nil
		})
		for _, l := range st.Store.Logs() {
			if err == nil {
				err = shards[l].checkParity(ctx, st, l)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	v.OK = v.StateError == "" && len(v.Vanished) == 0 && !slices.ContainsFunc(v.Shards, func(s *shardResult) bool { return len(s.Damaged) > 0 })
	if err := output(p, c.JSON, v, printVerified); err != nil {
		return err
	}
	if !v.OK {
		return errors.New("the data folder has damage; a daemon will still start on it, and sluice export saves what is intact")
	}
	return nil
}

func (s *shardResult) check(page *wal.Page) {
	s.addDamage(page.Damaged)
	_, _, _, isStream := stream.ParseLogName(s.Name)
	for _, r := range page.Records {
		if isStream && new(router.Message).Decode(r.Data) != nil {
			s.addDamage(wal.Span{Epoch: r.Epoch, First: r.Offset, Next: r.Offset + 1})
		} else {
			s.Records++
		}
	}
}

// checkParity also finds the bad pages that hold no record, but would leave the next one beyond repair.
func (s *shardResult) checkParity(ctx context.Context, st *storage.Storage, l *wal.Log) error {
	if err := cmp.Or(l.CheckParity(ctx, nil, nil), ctx.Err()); err != nil {
		return fmt.Errorf("%s: %w", l.Name(), err)
	}
	for _, r := range st.PageRepairs() {
		if r.Log == l.Name() {
			s.Repairable = append(s.Repairable, badPage{r.Segment, r.Position})
		}
	}
	return nil
}

func (s *shardResult) addDamage(span wal.Span) {
	if span.Len() > 0 {
		s.Damaged = append(s.Damaged, damage{span.Epoch.String(), span.First, span.Next})
	}
}

func printVerified(p Process, v verifyResult) {
	for _, s := range v.Shards {
		p.printf("%s: %s intact records\n", plain(s.Name), count(s.Records))
		for _, d := range s.Damaged {
			p.printf("  damaged: %s of epoch %s\n", offsets(d.First, d.Next), d.Epoch)
		}
		if s.EndUnknown {
			p.printf("  its last segment is lost, or the end of the journal, which may have held fewer records than that\n")
		}
		for _, page := range s.Repairable {
			p.printf("  bad page at byte %d of %s: parity rebuilds it, so no record is lost, and the daemon will repair it\n", page.Position, plain(page.File))
		}
	}
	for _, name := range v.Vanished {
		p.printf("%s: the Shard had records, and its files are gone\n", plain(name))
	}
	if v.StateError != "" {
		p.printf("the state file is damaged: %s\n", plain(v.StateError))
	}
	if v.OK {
		p.printf("ok\n")
	}
}

func offsets(first, next uint64) string {
	if next == first+1 {
		return fmt.Sprintf("offset %d", first)
	}
	return fmt.Sprintf("offsets %d to %d", first, next-1)
}

// inspect opens a stopped gateway's data folder, and shows what a start would mend.
func (f folderFlags) inspect(p Process, read func(*storage.Storage) error) error {
	dir, err := f.dataDir()
	if err != nil {
		return err
	}
	log := slog.NewTextHandler(p.Stderr, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey || a.Key == "event" {
			return slog.Attr{}
		}
		return a
	}})
	c, _ := f.load() // only rows in a database need it, and they say so
	return daemon.Inspect(dir, c, slog.New(log), read)
}

// scan reads Logs from first to last, and shows its progress on standard error.
func scan(ctx context.Context, p Process, logs []*wal.Log, visit func(*wal.Log, *wal.Page) error) error {
	var total, done uint64
	for _, l := range logs {
		total += l.Bounds().Len()
	}
	every, end := 5*time.Second, "\n"
	if isTerminal(p.Stderr) {
		every, end = 200*time.Millisecond, "\r"
	}
	show := func(end string) {
		p.errorf("read %s of %s records (%d%%)%s", count(done), count(total), (done+1)*100/(total+1), end)
	}

	page, shown := wal.Page{MaxBytes: 256 << 10}, time.Now()
	for _, l := range logs {
		b := l.Bounds()
		for from := b.First; from < b.Next; from = page.Next {
			if err := l.Read(from, &page); err != nil {
				return fmt.Errorf("%s, offset %d: %w", l.Name(), from, err)
			}
			if err := cmp.Or(visit(l, &page), ctx.Err()); err != nil {
				return err
			}
			done += page.Next - from
			if time.Since(shown) >= every {
				show(end)
				shown = time.Now()
			}
		}
	}
	show("\n")
	return nil
}

type exportCommand struct {
	folderFlags
	Stream    string `placeholder:"NAME" help:"The Stream to write. Without it, the names are listed."`
	Namespace string `placeholder:"NAME" help:"The Stream's namespace, if not the default one."`
}

func (c exportCommand) Run(ctx context.Context, p Process) error {
	t := target(c.Namespace, c.Stream)
	c.Namespace, c.Stream = cmp.Or(t.Namespace, namespace.Default), t.Name
	return c.inspect(p, func(st *storage.Storage) error {
		logs, err := c.find(st)
		if err != nil {
			return err
		}
		out := bufio.NewWriterSize(p.Stdout, 64<<10)
		lines := json.NewEncoder(out)
		lines.SetEscapeHTML(false)
		var damaged uint64
		skip := func(shard int, first, next uint64) {
			damaged += next - first
			p.errorf("Shard %d: skipped damaged %s\n", shard, offsets(first, next))
		}
		gateway := daemon.LastID(st)
		err = scan(ctx, p, logs, func(l *wal.Log, page *wal.Page) error {
			shard := shardOf(l)
			if d := page.Damaged; d.Len() > 0 {
				skip(shard, d.First, d.Next)
			}
			for _, r := range page.Records {
				var m router.Message
				if m.Decode(r.Data) != nil {
					skip(shard, r.Offset, r.Offset+1)
					continue
				}
				line := admin.Show(&m, 0)
				line.ID = fmt.Sprintf("%s/%s/%s/%d/%s/%d", gateway, c.Namespace, c.Stream, shard, r.Epoch, r.Offset)
				line.Shard, line.Offset = &shard, &r.Offset
				if err := lines.Encode(line); err != nil {
					return err
				}
			}
			return nil
		})
		if err = cmp.Or(err, out.Flush()); err == nil && damaged > 0 {
			return fmt.Errorf("all that is intact was written; damaged records: %s", count(damaged))
		}
		return err
	})
}

func shardOf(l *wal.Log) int {
	_, _, shard, _ := stream.ParseLogName(l.Name())
	return shard
}

func (c exportCommand) find(st *storage.Storage) (logs []*wal.Log, err error) {
	var names []string
	for _, l := range st.Store.Logs() {
		if home, name, _, ok := stream.ParseLogName(l.Name()); ok {
			names = append(names, plain(namespace.Qualified(home, name)))
			if home == c.Namespace && name == c.Stream {
				logs = append(logs, l)
			}
		}
	}
	if len(logs) == 0 {
		slices.Sort(names)
		return nil, errors.New("give --stream one of the Streams in this data folder: " + cmp.Or(strings.Join(slices.Compact(names), ", "), "it has none"))
	}
	sorted.InPlace(logs, func(a, b *wal.Log) int { return cmp.Compare(shardOf(a), shardOf(b)) })
	return logs, nil
}
