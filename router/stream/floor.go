package stream

import (
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/uvarint"
)

// floorPrefix starts the key, in the state, of each Stream with no link.
const floorPrefix = "disk-floor/"

// A floor is the size that a Stream with no link keeps, whatever the others need.
type floor struct {
	bytes int64
	// maxBytes is the Stream's cap when the floor was last stored.
	maxBytes int64
	// overfull says that the Stream itself has filled the disk. What it gives up above the floor is lost.
	overfull bool
}

func (s *Stream) floorName() string { return s.namespace + "/" + s.name }

// readFloors also reports whether a Stream has joined these, or had its cap raised, since they were stored.
func readFloors(st *storage.Storage, streams []*Stream) (floors map[*Stream]floor, newDemand bool) {
	floors = make(map[*Stream]floor, len(streams))
	for _, s := range streams {
		in := uvarint.Reader{Rest: st.State.Get(floorPrefix + s.floorName())}
		f := floor{bytes: int64(in.Next()), maxBytes: int64(in.Next()), overfull: in.Next() == 1}
		maxBytes := s.current().MaxBytes
		newDemand = newDemand || maxBytes > f.maxBytes
		f.bytes, f.maxBytes = min(f.bytes, maxBytes), maxBytes
		floors[s] = f
	}
	return floors, newDemand
}

// storeFloors also forgets those of other Streams.
func storeFloors(st *storage.Storage, floors map[*Stream]floor) {
	stale := st.State.Scan(floorPrefix)
	for s, f := range floors {
		var overfull uint64
		if f.overfull {
			overfull = 1
		}
		st.State.Put(floorPrefix+s.floorName(), uvarint.Append(nil, uint64(f.bytes), uint64(f.maxBytes), overfull))
		delete(stale, s.floorName())
	}
	for name := range stale {
		st.State.Put(floorPrefix+name, nil)
	}
}

// oldestPieceBytes is the most that one trim would free.
func (s *Stream) oldestPieceBytes() (bytes int64) {
	for _, l := range s.logs {
		if pieces := l.Pieces(); len(pieces) > 0 {
			bytes = max(bytes, pieces[0].Bytes)
		}
	}
	return bytes
}
