package stream

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// A reader that goes back, as after a power cut, meets the same records again.
	// So many of the newest are known by id, and are not kept twice.
	recentAsides     = 1024
	recentAsideBytes = 8 << 20
	// maxListedAsides caps a listing.
	maxListedAsides = 1000
)

// An Aside keeps the records that a reader's far end refused, so that the reader
// can go on past them. They are unsent: they count against the Stream's cap, and
// only DropOldest removes them to make room. It is safe for concurrent use.
type Aside struct {
	stream *Stream
	name   string // of its Log
	// log is nil until it is needed.
	log atomic.Pointer[wal.Log]

	adding sync.Mutex // guards recent; taken before the Quota's lock
	// recent holds offsets in the Log, by id. It is nil until the first Add.
	recent map[string]uint64
}

// An AsideHead is the line of JSON that comes before each stored Message.
type AsideHead struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Cause   string `json:"cause"`
}

// SplitAside takes apart a record of an Aside's Log.
func SplitAside(stored []byte) (head AsideHead, message []byte) {
	line, message, _ := bytes.Cut(stored, []byte{'\n'})
	if json.Unmarshal(line, &head) != nil {
		return head, nil // which is no Message
	}
	return head, message
}

func asidePrefix(namespace, stream string) string { return namespace + "/aside/" + stream + "/" }

// asideLog is that of a reader's Aside, whether or not that is open, or nil.
func (s *Stream) asideLog(reader string) *wal.Log {
	for _, l := range s.storage.Store.Logs() {
		if l.Name() == asidePrefix(s.namespace, s.name)+reader {
			return l
		}
	}
	return nil
}

// OpenAside returns what a Reader has set aside, with what it had under its earlier name.
func (s *Stream) OpenAside(reader string) *Aside {
	a := &Aside{stream: s, name: asidePrefix(s.namespace, s.name) + reader}
	if l := s.asideLog(reader); l != nil {
		a.use(l)
	}
	now := s.current()
	for i, r := range now.Readers {
		if r.Name != reader {
			continue
		}
		now.cursors[i].aside.Store(a)
		if err := a.adopt(s.asideLog(r.RenamedFrom)); err != nil {
			s.storage.Logger.Warn("records that were set aside stay under their link's earlier name until the next start",
				"stream", s.name, "reader", r.RenamedFrom, "cause", err)
		}
	}
	return a
}

// adopt moves the records of another Log, if there is one, a page at a time, so that it needs little room.
func (a *Aside) adopt(old *wal.Log) error {
	if old == nil {
		return nil
	}
	st := a.stream.storage
	var page wal.Page
	for span := asideSpan(st, old); span.First < span.Next; span.First = page.Next {
		if err := old.Read(span.First, &page); err != nil {
			return err
		}
		var entries []wal.Entry
		for _, r := range page.Records {
			entries = append(entries, wal.Entry{Body: r.Data})
		}
		if err := a.write(context.Background(), entries); err != nil {
			return err
		}
		removeAsides(st, old, page.Next, 0)
	}
	return deleteAside(st, old)
}

func (a *Aside) use(l *wal.Log) {
	a.log.Store(l)
	a.stream.quota.Join(l)
}

// closeAside keeps what a reader that has left set aside from counting against the cap, and so from being dropped.
func (c *Cursor) closeAside() {
	if a := c.aside.Swap(nil); a != nil && a.Log() != nil {
		c.stream.quota.Leave(a.Log())
	}
}

// asideLog is that of the reader's open Aside, or nil.
func (c *Cursor) asideLog() *wal.Log {
	if a := c.aside.Load(); a != nil {
		return a.Log()
	}
	return nil
}

// dropAside reports whether it freed a piece. The records' Gaps were declared when they were set aside.
func (c *Cursor) dropAside() bool {
	l := c.asideLog()
	if l == nil {
		return false
	}
	st, cut := c.stream.storage, l.Bounds().Cut
	if cut == 0 {
		return false
	}
	dropped := cut - min(asideSpan(st, l).First, cut)
	if dropped > 0 {
		st.Logger.Warn("a full Stream dropped the oldest records that were set aside", "event", "drop",
			"namespace", c.stream.namespace, "stream", c.stream.name, "reader", c.name, "records", dropped)
		c.stream.CountLoss(c.name, loss.NoRoom, dropped)
	}
	removeAsides(st, l, cut, dropped)
	return l.Bounds().Cut != cut
}

// asideProgress guards the changes to what the state holds for each Aside.
var asideProgress sync.Mutex

// asideState gives the first offset that is kept, and how many were dropped.
func asideState(st *storage.Storage, name string) (first, dropped uint64) {
	n := uvarint.Reader{Rest: st.State.Get("aside/" + name)}
	return n.Next(), n.Next()
}

// asideSpan is the records that are kept. Trimmed ones can be back after a restart, so the state has the last word.
func asideSpan(st *storage.Storage, l *wal.Log) wal.Span {
	if l == nil {
		return wal.Span{}
	}
	b := l.Bounds()
	first, _ := asideState(st, l.Name())
	return wal.Span{First: min(max(b.First, first), b.Next), Next: b.Next}
}

func removeAsides(st *storage.Storage, l *wal.Log, before, dropped uint64) {
	asideProgress.Lock()
	_, total := asideState(st, l.Name())
	st.State.Put("aside/"+l.Name(), uvarint.Append(nil, max(before, asideSpan(st, l).First), total+dropped))
	asideProgress.Unlock()
	if dropped > 0 {
		_ = st.State.Save() // a count that is short is better than a Stream that cannot roll
	}
	_ = l.Trim(before) // or else the next removal frees the space
}

func deleteAside(st *storage.Storage, l *wal.Log) error {
	if err := l.Delete(); !l.Deleted() { // if it is, the Store sees to its files
		return err
	}
	st.State.Put("aside/"+l.Name(), nil)
	return st.State.Save()
}

// Log holds the records, for [SplitAside]. It is nil if there never were any.
func (a *Aside) Log() *wal.Log { return a.log.Load() }

// Span is the offsets of the Log that are kept.
func (a *Aside) Span() wal.Span { return asideSpan(a.stream.storage, a.Log()) }

// Dropped counts the records that were ever removed to make room.
func (a *Aside) Dropped() uint64 {
	_, dropped := asideState(a.stream.storage, a.name)
	return dropped
}

// RemoveBefore deletes the records before an offset of the Log.
func (a *Aside) RemoveBefore(offset uint64) { removeAsides(a.stream.storage, a.Log(), offset, 0) }

// Discard deletes all the records, and counts them.
func (a *Aside) Discard() uint64 {
	span := a.Span()
	if span.Len() > 0 {
		a.RemoveBefore(span.Next)
	}
	return span.Len()
}

// Add keeps a stored Message, unless it was added lately. With no room the error is [wal.ErrFull].
func (a *Aside) Add(ctx context.Context, id, cause string, message []byte) error {
	return a.add(ctx, id, cause, message, false)
}

// AddAgain is Add for one of its own records, which was refused once more and is about to be removed.
func (a *Aside) AddAgain(ctx context.Context, id, cause string, message []byte) error {
	return a.add(ctx, id, cause, message, true)
}

func (a *Aside) add(ctx context.Context, id, cause string, message []byte, again bool) error {
	a.adding.Lock()
	defer a.adding.Unlock()
	a.loadRecent()
	if at, known := a.recent[id]; known && !again && at >= a.Span().First {
		return nil
	}
	line, _ := json.Marshal(AsideHead{1, id, cause}) // plain fields
	if err := a.stream.quota.RoomToMove(int64(len(line) + len(message))); err != nil {
		return err
	}
	entries := []wal.Entry{{Head: append(line, '\n'), Body: message}}
	if err := a.write(ctx, entries); err != nil {
		return err
	}
	newest := entries[0].Offset
	a.recent[id] = newest
	if len(a.recent) >= 2*recentAsides {
		maps.DeleteFunc(a.recent, func(_ string, at uint64) bool { return at+recentAsides < newest })
	}
	return nil
}

func (a *Aside) write(ctx context.Context, entries []wal.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	st := a.stream.storage
	if a.Log() == nil {
		engine := "wal"
		if a.stream.current().Engine == "file" {
			engine = "file"
		}
		l, err := st.Store.Log(engine, a.name)
		if err != nil {
			return err
		}
		st.State.Put("aside/"+a.name, nil) // what a Log of this name left there would hide these records
		a.use(l)
	}
	for i := range entries {
		entries[i].Log, entries[i].Overdraw = a.Log(), true
	}
	return wal.Await(st.Store.Append(ctx, &wal.Write{Entries: entries, Time: st.Clock.Now()}))
}

// loadRecent reads back from the newest. A record that it cannot read may only be kept twice.
func (a *Aside) loadRecent() {
	if a.recent != nil {
		return
	}
	a.recent = map[string]uint64{}
	page, read := wal.Page{MaxRecords: 1}, 0
	for span := a.Span(); span.First < span.Next && len(a.recent) < recentAsides && read < recentAsideBytes; span.Next-- {
		if a.Log().Read(span.Next-1, &page) != nil || len(page.Records) == 0 {
			return
		}
		r := page.Records[0]
		head, _ := SplitAside(r.Data)
		a.recent[head.ID] = max(a.recent[head.ID], r.Offset)
		read += len(r.Data)
	}
}

// An AsideRecord describes a record that is set aside.
type AsideRecord struct {
	ID      string    `json:"id"`
	Topic   string    `json:"topic"`
	Bytes   int       `json:"bytes"`
	Arrived time.Time `json:"arrived"`
	Cause   string    `json:"cause"`
}

// List describes the oldest records, and counts them all.
func (a *Aside) List() (list []AsideRecord, total uint64, err error) {
	list = []AsideRecord{}
	span := a.Span()
	var page wal.Page
	for at := span.First; at < span.Next && len(list) < maxListedAsides; at = page.Next {
		if err := a.Log().Read(at, &page); err != nil {
			return nil, 0, err
		}
		for _, r := range page.Records {
			var m router.Message
			head, message := SplitAside(r.Data)
			if r.Offset < span.Next && len(list) < maxListedAsides && m.Decode(message) == nil {
				list = append(list, AsideRecord{head.ID, m.Topic, len(m.Payload), time.UnixMicro(m.Arrived).UTC(), head.Cause})
			}
		}
	}
	return list, span.Len(), nil
}

// CountAside counts what readers past and present have set aside of a Stream, which need not be open.
func CountAside(st *storage.Storage, namespace, stream string) (records uint64) {
	for _, l := range st.Store.Logs() {
		if strings.HasPrefix(l.Name(), asidePrefix(namespace, stream)) {
			records += asideSpan(st, l).Len()
		}
	}
	return records
}
