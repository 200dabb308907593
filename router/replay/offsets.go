package replay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// maxNoteBytes caps a group's Notes on one Stream, since they are held in memory.
const maxNoteBytes = 4 << 10

// ErrNotes says that a group's Notes are too long.
var ErrNotes = errors.New("the notes kept with a group's offsets may take 4 KiB for each Stream")

// noPosition is the Position in a Shard that a group has no place in. It resolves to the first record.
var noPosition = wal.Position{Offset: math.MaxUint64}

// A CommittedOffset is a group's place in a Shard, for consumers that keep track themselves.
type CommittedOffset struct {
	// Offset is the next to read. It is negative if the group has no place.
	Offset int64
	// Note is the consumer's own.
	Note string
}

func notesKey(group string) string { return "notes/" + group }

// CommittedOffsets gives a group's place in each of a Stream's Shards.
func (g *Groups) CommittedOffsets(s *stream.Stream, group string) ([]CommittedOffset, error) {
	key := g.key(s.Options().Name, group)
	began, _, notes, err := g.facts(key)
	if err != nil {
		return nil, err
	}
	committed := make([]CommittedOffset, len(s.Shards()))
	for shard, l := range s.Shards() {
		switch p := g.position(key, began, shard); {
		case p == noPosition:
			committed[shard].Offset = -1
		case p.Epoch == 0: // it was outside the records, so the consumer decides what it means
			committed[shard] = CommittedOffset{int64(p.Offset), notes[shard]}
		default:
			committed[shard] = CommittedOffset{int64(l.Resolve(p)), notes[shard]}
		}
	}
	return committed, nil
}

func (g *Groups) position(key string, began []byte, shard int) wal.Position {
	if p, ok := wal.ParsePosition(g.storage.State.Get(shardKey(key, shard))); ok {
		return p
	}
	if p, ok := wal.ParsePosition(began[min(len(began), shard*wal.PositionBytes):]); ok {
		return p
	}
	return noPosition
}

// facts gives where a group began, and its notes both as stored and by Shard.
func (g *Groups) facts(key string) (began, stored []byte, notes map[int]string, err error) {
	began, beganErr := g.storage.Control.Get(key)
	stored, err = g.storage.Control.Get(notesKey(key))
	notes = map[int]string{}
	_ = json.Unmarshal(stored, &notes) // most groups have none
	return began, stored, notes, cmp.Or(beganErr, err)
}

// CommitOffsets moves a group in the given Shards, and makes it if need be. The CommittedOffsets
// are on flash when it returns, and cost no write if nothing has changed. The
// group's name may be any text without a slash.
func (g *Groups) CommitOffsets(ctx context.Context, s *stream.Stream, group string, committed map[int]CommittedOffset) error {
	g.defining.Lock()
	defer g.defining.Unlock()
	key := g.key(s.Options().Name, group)
	if g.inUse(key) {
		return fmt.Errorf("%w: the group has members that acknowledge each message; stop them first", feed.ErrConflict)
	}
	old, oldNotes, notes, err := g.facts(key)
	if err != nil {
		return err
	}
	var began, newNotes []byte
	placed, overridden := false, false
	for shard, l := range s.Shards() {
		p := g.position(key, old, shard)
		if offset, ok := committed[shard]; ok {
			p = noPosition
			if offset.Offset >= 0 {
				p = l.Position(uint64(offset.Offset))
			}
			notes[shard] = offset.Note
			if offset.Note == "" {
				delete(notes, shard)
			}
		}
		began, placed = p.Append(began), placed || p != noPosition
		overridden = overridden || g.storage.State.Saved(shardKey(key, shard)) != nil || g.storage.State.Get(shardKey(key, shard)) != nil
	}
	if len(notes) > 0 {
		newNotes, _ = json.Marshal(notes) // strings always marshal
	}
	switch {
	case len(newNotes) > maxNoteBytes:
		return ErrNotes
	case !placed:
		began, newNotes = nil, nil
	case old == nil:
		if err := g.mayAdd(); err != nil {
			return err
		}
	}
	// A note that only changes a little must not stop a consumer that has long committed.
	if growth := len(newNotes) - len(oldNotes); growth > maxNoteBytes/16 {
		if err := g.storage.Memory.Check(budget.Definition("note on an offset"), int64(growth)); err != nil {
			return err
		}
	}
	if !bytes.Equal(old, began) || !bytes.Equal(oldNotes, newNotes) {
		if err := g.storage.Control.Commit(ctx, control.Change{Key: key, Value: began}, control.Change{Key: notesKey(key), Value: newNotes}); err != nil {
			return err
		}
	}
	if overridden {
		return g.forgetProgress(key)
	}
	return nil
}

func (g *Groups) forgetProgress(key string) error {
	for shard := range g.storage.State.Scan(key + "/") {
		g.storage.State.Put(key+"/"+shard, nil)
	}
	return g.storage.State.Save()
}

// Streams gives, for each group, the names of the Streams in which it has a place.
func (g *Groups) Streams() (map[string][]string, error) {
	all, err := g.storage.Control.Scan(g.prefix)
	streams := map[string][]string{}
	for key := range all {
		name, group, _ := strings.Cut(key, "/")
		streams[group] = append(streams[group], name)
	}
	for _, names := range streams {
		slices.Sort(names)
	}
	return streams, err
}

// DeleteAll forgets the groups of a Stream that is closed for good.
func (g *Groups) DeleteAll(ctx context.Context, streamName string) error {
	g.defining.Lock()
	defer g.defining.Unlock()
	prefix := g.key(streamName, "")
	all, err := g.storage.Control.Scan(prefix)
	if err != nil || len(all) == 0 {
		return err
	}
	var changes []control.Change
	for name := range all {
		changes = append(changes, control.Change{Key: prefix + name}, control.Change{Key: notesKey(prefix + name)})
	}
	if err := g.forgetProgress(strings.TrimSuffix(prefix, "/")); err != nil {
		return err
	}
	return g.storage.Control.Commit(ctx, changes...)
}
