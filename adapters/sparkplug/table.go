package sparkplug

import (
	"encoding/binary"

	"github.com/sluice-mq/sluice/router/uvarint"
)

const (
	// entryBytes is about what an entry takes beside its name: in the table, its maps and the control Shard's copy.
	entryBytes = 160
	// topLevel is the parent of a metric that is in no Template.
	topLevel = -1
	// ambiguous stands for an alias that a birth gave to two metrics.
	ambiguous = -2
)

// A table has the metrics of one node or device. Those of its birth come first, and then any that only data has named.
type table struct {
	entries []entry
	byName  map[string]int32
	byAlias map[aliasKey]int32
	// born counts the entries from the birth, and live those that are.
	born, live int
	bytes      int64
}

// An aliasKey has the parent since every instance of a Template may give its members the same aliases.
type aliasKey struct {
	parent int32
	alias  uint64
}

type entry struct {
	// name starts with those of the instances that the metric is in.
	name     string
	alias    uint64
	parent   int32
	datatype datatype
	hasAlias bool
	// live says that it has had a reading, and that no death has made that bad.
	live bool
}

func sizeOfEntry(name string) int64 { return entryBytes + 2*int64(len(name)) }

// add takes an entry with a new name.
func (t *table) add(e entry) int32 {
	if t.byName == nil {
		t.byName = map[string]int32{}
	}
	i := int32(len(t.entries))
	t.entries, t.byName[e.name] = append(t.entries, e), i
	t.bytes += sizeOfEntry(e.name)
	if !e.hasAlias {
		return i
	}
	if t.byAlias == nil {
		t.byAlias = map[aliasKey]int32{}
	}
	key := aliasKey{e.parent, e.alias}
	if _, taken := t.byAlias[key]; taken {
		t.byAlias[key] = ambiguous
	} else {
		t.byAlias[key] = i
	}
	return i
}

func (t *table) setLive(i int32, live bool) {
	e := &t.entries[i]
	if live && !e.live {
		t.live++
	} else if e.live && !live {
		t.live--
	}
	e.live = live
}

// encode gives the stored form of the first so many entries. docs/storage-format.md has it.
func (t *table) encode(entries int) []byte {
	b := uvarint.Append(nil, storedVersion, uint64(t.born))
	for _, e := range t.entries[:entries] {
		b = append(binary.AppendUvarint(b, uint64(len(e.name))), e.name...)
		b = uvarint.Append(b, uint64(e.datatype), uint64(e.parent-topLevel), flag(e.hasAlias, 1), e.alias)
	}
	return b
}

func decodeTable(b []byte) (t table, ok bool) {
	in := uvarint.Reader{Rest: b}
	version, born := in.Next(), in.Next()
	for len(in.Rest) > 0 && !in.Bad && version == storedVersion {
		t.add(entry{name: string(in.Sized()), datatype: datatypeOf(in.Next()), parent: int32(in.Next()) + topLevel, hasAlias: in.Next() != 0, alias: in.Next()})
	}
	if in.Bad || version != storedVersion || born > uint64(len(t.entries)) {
		return table{}, false
	}
	t.born = int(born)
	return t, true
}

func flag(set bool, bit uint64) uint64 {
	if set {
		return bit
	}
	return 0
}
