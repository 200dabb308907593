package stream

import (
	"context"
	"sync"

	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/uvarint"
)

const (
	// historyKey holds, in the state, the file system's size and the most that it could give to Streams with no link.
	historyKey = "disk-share"
	// minPoolBytes is the smallest max_size, in which a Stream can still roll.
	minPoolBytes = 4 << 20
	// leastFree is the room that the rest of the gateway needs in order to work, with the disk not called nearly full.
	leastFree = 12 << 20
	// keptAllowance is the room that a Stream keeps beyond its size. It covers a piece that was just trimmed.
	keptAllowance = 8 << 20
)

// A Disk is the data folder's file system, and what may yet be asked of it besides the Streams of a [Space].
type Disk struct {
	// Size is 0 if it is not known.
	Size, Free int64
	// Reserved is the unused part of the other caps. Waivable is that of default caps
	// which are too large for this disk, and which a gateway seldom reaches.
	Reserved, Waivable int64
}

// share is how much of the available bytes some Streams may take. It leaves a tenth of the disk and all that is
// reserved. If they would then get less than they want, what can be is waived, and they get at least half.
func (d Disk) share(available, wanted int64) int64 {
	rest := available - max(d.Size/10, leastFree) - d.Reserved
	return max(rest-d.Waivable, min(wanted, max(rest, available/2)), minPoolBytes)
}

// A Space divides a disk among Streams. It makes three kinds of pool:
//
//   - Streams with no link have the only copy of their records. They roll at their caps or, together, at the
//     most that the disk has been able to give them. What others take later does not lower that, and one that
//     joins them gets only what is left.
//   - Streams that share the disk keep their backlogs in what is free and not reserved.
//   - Any other Stream gives up its sent records before it would fill the disk.
//
// It is safe for concurrent use.
type Space struct {
	granting sync.Mutex

	mu sync.Mutex // held through an Update; taken before granting
}

// InSpace reports whether a Space sets the Stream's size. If not, its cap counts as reserved.
func (s *Stream) InSpace() bool {
	o := s.current()
	return s.OnDisk() && !o.Essential && !o.Created
}

// Update divides the disk anew among all the open Streams. It removes no record.
func (sp *Space) Update(st *storage.Storage, streams []*Stream, measure func() Disk) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	// Records come and go meanwhile. The lower of two looks never counts a byte as both held and free.
	held := make(map[*Stream]int64, len(streams))
	for _, s := range streams {
		held[s] = s.quota.Stored()
	}
	disk := measure()
	history, backlogs := &pool{granting: &sp.granting}, &pool{granting: &sp.granting, forUnsent: true}
	var inHistory, sharing, capped total
	var others []*Stream
	for _, s := range streams {
		held[s] = min(held[s], s.quota.Stored())
		switch o := s.current(); {
		case !s.InSpace():
			s.leaveSpace()
		case !s.isLinked():
			history.streams = append(history.streams, s)
			inHistory.add(held[s], o.MaxBytes)
			if o.SharesDisk && len(s.holders()) > 0 { // routes may fall behind
				backlogs.streams = append(backlogs.streams, s)
				sharing.add(max(held[s]-o.MaxBytes, 0), 0)
			}
		case o.SharesDisk:
			backlogs.streams = append(backlogs.streams, s)
			sharing.add(held[s], o.MaxBytes)
		default:
			others = append(others, s)
			capped.add(held[s], o.MaxBytes)
		}
	}

	sizeHistory(st, disk.reserving(capped.unused+sharing.unused), history, held, inHistory)
	unusedHistory := min(inHistory.unused, max(history.bytes-inHistory.held, 0))
	backlogs.bytes = disk.reserving(capped.unused+unusedHistory).share(disk.Free+sharing.held, sharing.caps)

	history.caps, backlogs.caps = inHistory.caps, sharing.caps

	rooms := make(map[*Stream]*room, len(streams))
	for _, s := range backlogs.streams {
		rooms[s] = &room{sent: backlogs, unsent: backlogs}
	}
	for _, s := range history.streams {
		if rooms[s] == nil {
			rooms[s] = &room{}
		}
		rooms[s].sent = history
	}
	for _, s := range others {
		own := &pool{caps: s.current().MaxBytes, streams: []*Stream{s}, granting: &sp.granting}
		own.bytes = Disk{Size: disk.Size}.share(disk.Free+held[s], own.caps)
		rooms[s] = &room{sent: own}
	}
	sp.granting.Lock()
	defer sp.granting.Unlock()
	for s, r := range rooms {
		s.enterSpace(r)
	}
}

// A total adds up some Streams.
type total struct{ held, caps, unused int64 }

func (t *total) add(held, maxBytes int64) {
	t.held, t.caps, t.unused = t.held+held, t.caps+maxBytes, t.unused+max(maxBytes-held, 0)
}

func (d Disk) reserving(bytes int64) Disk {
	d.Reserved += bytes
	return d
}

// sizeHistory gives its size and floors to the pool of the Streams with no link. The size falls only
// on a smaller file system, and then not below what they hold.
func sizeHistory(st *storage.Storage, disk Disk, p *pool, held map[*Stream]int64, t total) {
	stored := uvarint.Reader{Rest: st.State.Get(historyKey)}
	size, most := int64(stored.Next()), int64(stored.Next())
	shrunk := disk.Size > 0 && disk.Size < size-size/16
	// Streams that no Space has sized may have filled the disk. They give up only what even an otherwise empty one has no room for.
	var excess int64
	if most == 0 && disk.Size > 0 {
		excess = max(min(leastFree-disk.Free, t.held+leastFree-disk.Size, t.held/8), 0)
	}
	floors, newDemand := readFloors(st, p.streams)
	var kept int64
	for s, f := range floors {
		switch {
		case excess > 0:
			f.bytes, f.overfull = held[s]-int64(float64(excess)*float64(held[s])/float64(t.held)), true
		case f.overfull:
			f.overfull = held[s] > f.bytes
		case newDemand || shrunk || most == 0:
			f.bytes = max(f.bytes, min(held[s], f.maxBytes))
		}
		floors[s], kept = f, kept+f.bytes
	}
	storeFloors(st, floors)
	if p.floors, p.bytes = floors, most; disk.Size == 0 && most > 0 {
		return
	}
	if shrunk {
		most = 0
	}
	bytes := max(disk.share(disk.Free+t.held, t.caps), kept)
	// Small rises are passed over, so that an idle gateway does not write its state again and again.
	if bytes = min(bytes, t.caps); bytes > most && (bytes == t.caps || bytes > most+most/16) {
		most = bytes
		st.State.Put(historyKey, uvarint.Append(nil, uint64(disk.Size), uint64(most)))
	}
	p.bytes = most
}

// enterSpace also gives back the room that the Stream is not using. The caller holds granting.
func (s *Stream) enterSpace(r *room) {
	kept := s.quota.Used() + keptAllowance
	if s.room.Swap(r) == nil {
		kept = s.expectedBytes()
	} else if !r.sent.forUnsent {
		kept = min(kept, max(r.sent.bytes, s.quota.Used()))
	}
	s.quota.Allow(min(s.quota.Allowed(), kept))
	s.sizePieces()
}

// leaveSpace leaves a backlog that has moved to another engine its room, until it is sent.
func (s *Stream) leaveSpace() {
	s.room.Store(nil)
	s.sizePieces()
	if s.quota.Allowed() < s.quota.Usable() {
		s.quota.Allow(0)
	}
}

// TrimSurplus brings a Stream that has outgrown its cap back to it, as its backlog is sent.
func (s *Stream) TrimSurplus(ctx context.Context) {
	usable := s.quota.Usable()
	for ctx.Err() == nil && s.quota.Allowed() > usable {
		// The last bytes are left to the next Write, so that a start alone removes nothing from a Stream that rolls.
		if used := s.quota.Used(); used <= usable || used <= s.current().MaxBytes && s.hasSentPiece() {
			s.quota.Allow(0)
		} else if !s.giveUpSentPiece(false) {
			return
		}
	}
}
