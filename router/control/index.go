package control

import (
	"hash/maphash"
	"maps"
	"strings"

	"github.com/sluice-mq/sluice/wal"
)

// An index tells which records of the Log have the present values of the keys with a prefix.
// It has only a hash of each key. That is seeded at each start, and among a million
// keys two are alike far less often than a damaged record passes its checksum.
type index struct {
	prefix  string
	seed    maphash.Seed
	entries map[uint64]indexEntry
	bytes   int64
}

// An indexEntry is the asOf of a key's latest record, and below that the size of key and value, which is 0 if it is deleted.
type indexEntry uint64

const (
	sizeBits = 18
	maxSize  = 1<<sizeBits - 1
)

func (e indexEntry) asOf() uint64 { return uint64(e >> sizeBits) }
func (e indexEntry) size() int64  { return int64(e & maxSize) }

func newIndex(prefix string) index {
	return index{prefix: prefix, seed: maphash.MakeSeed(), entries: map[uint64]indexEntry{}}
}

func (x *index) covers(key string) bool { return x.prefix != "" && strings.HasPrefix(key, x.prefix) }

func (x *index) has(key string) bool {
	return x.covers(key) && x.entries[maphash.String(x.seed, key)].size() > 0
}

func (x *index) overlaps(prefix string) bool {
	return len(x.entries) > 0 && (x.covers(prefix) || strings.HasPrefix(x.prefix, prefix))
}

// replay takes in a change, unless a more recent one is known. It remembers a deletion too.
func (x *index) replay(c Change, asOf uint64) {
	hash, size := maphash.String(x.seed, c.Key), 0
	old := x.entries[hash]
	if old.asOf() > asOf {
		return
	}
	if len(c.Value) > 0 {
		size = min(len(c.Key)+len(c.Value), maxSize)
	}
	x.entries[hash] = indexEntry(asOf<<sizeBits | uint64(size))
	x.bytes += int64(size) - old.size()
}

// note is replay for a running Map, in which a key that a snapshot has and the index lacks was deleted meanwhile.
func (x *index) note(c Change, r record) {
	hash := maphash.String(x.seed, c.Key)
	if _, known := x.entries[hash]; known || r.kind == kindChanges {
		x.replay(c, r.asOf)
	}
	if len(c.Value) == 0 {
		delete(x.entries, hash)
	}
}

func (x *index) forgetBefore(asOf uint64) {
	for hash, e := range x.entries {
		if e.asOf() < asOf {
			x.bytes -= e.size()
			delete(x.entries, hash)
		}
	}
}

func (x *index) forgetDeleted() {
	maps.DeleteFunc(x.entries, func(_ uint64, e indexEntry) bool { return e.size() == 0 })
}

// current appends those of a page's facts that are indexed and have not been replaced. The values point into the page.
func (x *index) current(page *wal.Page, facts []Change) []Change {
	for i := range page.Records {
		start := len(facts)
		in, r := decodeHead(&page.Records[i])
		for len(in.Rest) > 0 {
			key, value := in.Sized(), in.Sized()
			if e, known := x.entries[maphash.Bytes(x.seed, key)]; known && e.asOf() == r.asOf && len(value) > 0 {
				facts = append(facts, Change{string(key), value})
			}
		}
		if in.Bad {
			facts = facts[:start]
		}
	}
	return facts
}
