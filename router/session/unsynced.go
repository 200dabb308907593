package session

import (
	"sort"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/wal"
)

// A connected Session reads on past the end of the Shard, in a copy of the records that await their sync.
//
//  1. Below synced, records come from the Shards. From there on they come only from the copy.
//  2. Only the follower moves synced, and only after it has undone the rounds that failed. So no Session
//     meets an offset that was given out again while it still counts the first record as sent.
//  3. Stored progress never passes synced, so a power cut cannot make a Session skip an offset.

const (
	// A round that does not fit these is committed at once, which costs little beside its data.
	unsyncedDataBytes, unsyncedRecords = 128 << 10, 1024
	// unsyncedBytes is the memory that the copy takes, with its list of records.
	unsyncedBytes = unsyncedDataBytes + unsyncedRecords*24
	// unsyncedIdleTicks is how long that is kept after the last Message for a connected Session.
	unsyncedIdleTicks = 60
)

// unsynced is that copy.
type unsynced struct {
	memory *budget.Budget
	// needed says that a Message was kept for a connected Session since the last tick.
	needed atomic.Bool
	// synced changes under mu.
	synced atomic.Uint64

	mu sync.Mutex // guards the rest; taken under the wal Store's lock, and nothing is taken under it
	// ticksLeft is 0 while no connected Session gets Messages. data is nil then, or for want of memory.
	ticksLeft int
	data      []byte
	// records rise by offset. Those of rounds that failed are the last.
	records []unsyncedRecord
	// incomplete is the last round of which a record was left out.
	incomplete wal.Ticket
}

type unsyncedRecord struct {
	offset     uint64
	ticket     wal.Ticket
	start, end int32 // in data
}

func hasFailed(t wal.Ticket) bool { return t.Resolved() && t.Wait() != nil }

// Accepted implements [wal.Observer].
func (o *overflow) Accepted(e *wal.Entry, t wal.Ticket) (force bool) {
	// What the overflow flushes may have been sent from there, and stays there if the round fails.
	added, needed := o.store.unsynced.add(e, t, o.unflushed.Load() > 0)
	if added {
		o.store.follower.Wake()
	}
	return needed && !added
}

// need comes before a Message is stored for a connected Session.
func (u *unsynced) need() {
	if u.needed.Load() {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.ticksLeft = unsyncedIdleTicks
	if u.data == nil && u.memory.Reserve(budget.Messages, unsyncedBytes) {
		u.data, u.records = make([]byte, 0, unsyncedDataBytes), make([]unsyncedRecord, 0, unsyncedRecords)
	}
	u.needed.Store(true)
}

// add copies a record, unless it cannot or is to leave it out. It also reports whether a Session may be waiting for it.
func (u *unsynced) add(e *wal.Entry, t wal.Ticket, leaveOut bool) (added, needed bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	start, count := len(u.data), len(u.records)
	fits := count < cap(u.records) && len(e.Head)+len(e.Body) <= cap(u.data)-start
	if leaveOut || !fits || t == u.incomplete || count > 0 && u.records[count-1].ticket != t && hasFailed(u.records[count-1].ticket) {
		u.incomplete = t
		return false, u.ticksLeft > 0
	}
	u.data = append(append(u.data, e.Head...), e.Body...)
	u.records = append(u.records, unsyncedRecord{e.Offset, t, int32(start), int32(len(u.data))})
	return true, true
}

// find gives the index of the first record from an offset on. The caller holds mu.
func (u *unsynced) find(offset uint64) int {
	return sort.Search(len(u.records), func(i int) bool { return u.records[i].offset >= offset })
}

// read fills the Page if from is synced or later, and returns synced.
func (u *unsynced) read(from uint64, p *wal.Page) (synced uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	synced = u.synced.Load()
	if from < synced {
		return synced
	}
	p.Reset(from)
	var checked wal.Ticket
	for _, r := range u.records[u.find(from):] {
		if r.offset != p.Next || r.ticket != checked && hasFailed(r.ticket) {
			break
		}
		checked = r.ticket
		if !p.Add(wal.Record{Offset: r.offset, Hint: p.Hint, Data: u.data[r.start:r.end]}) {
			break
		}
	}
	return synced
}

// ticketOf gives the Ticket of a record, or the zero one if that is not in the copy.
func (u *unsynced) ticketOf(offset uint64) wal.Ticket {
	u.mu.Lock()
	defer u.mu.Unlock()
	if i := u.find(offset); i < len(u.records) && u.records[i].offset == offset {
		return u.records[i].ticket
	}
	return wal.Ticket{}
}

// last is the newest record, or else the zero one.
func (u *unsynced) last() (r unsyncedRecord) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.records) > 0 {
		r = u.records[len(u.records)-1]
	}
	return r
}

// advance moves synced, and lets go of the records before it.
func (u *unsynced) advance(synced uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.synced.Store(synced)
	gone := u.find(synced)
	if gone == 0 {
		return
	}
	freed := u.records[gone-1].end
	u.data = u.data[:copy(u.data, u.data[freed:])]
	u.records = u.records[:copy(u.records, u.records[gone:])]
	for i := range u.records {
		u.records[i].start -= freed
		u.records[i].end -= freed
	}
}

// tick gives the memory back once it has long been unused.
func (u *unsynced) tick() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.needed.Swap(false) && u.ticksLeft > 0 {
		u.ticksLeft--
	}
	if u.ticksLeft == 0 && len(u.records) == 0 {
		u.free()
	}
}

func (u *unsynced) close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.free()
}

// free needs mu.
func (u *unsynced) free() {
	if u.data != nil {
		u.memory.Release(budget.Messages, unsyncedBytes)
		u.data, u.records = nil, nil
	}
}
