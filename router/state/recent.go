package state

import (
	"bytes"
	"context"
	"strings"

	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// LogName is the Log of recent changes. No namespace can have that name.
	LogName = "state+"
	// maxRecentBytes bounds the memory that a record takes. More changes than that go to the file.
	maxRecentBytes = 64 << 10
)

// A recentLog has the changes that the file lacks. Its records are lazy, so they share the commits of messages.
//
// Each record has all changes since the file was saved, and names that version of the file. So only the
// last record counts, and it counts only with that file: not with a later one, a restored one or none.
type recentLog struct {
	store  *wal.Store
	engine string
	// fileOnly is the prefix of the keys that are left out.
	fileOnly string
}

// UseLog takes in the changes that the last run stored after it last saved the file, and has this run store its own
// in the same way. It comes before any Put. Keys with the prefix fileOnly, which are needed before the Store is open, are left to the file.
func (db *DB) UseLog(store *wal.Store, engine, fileOnly string) {
	db.saving.Lock()
	defer db.saving.Unlock()
	db.recent = &recentLog{store, engine, fileOnly}
	changes := decodeRecent(db.recent.last(), db.file.version)
	db.mu.Lock()
	defer db.mu.Unlock()
	for key, value := range changes {
		set(db.values, key, value)
		set(db.saved, key, value)
		db.changes[key] = value
	}
}

// last is nil if there is no record or it cannot be read, which only leaves the state older.
func (r *recentLog) last() []byte {
	for _, l := range r.store.Logs() {
		b := l.Bounds()
		if l.Name() != LogName || b.Len() == 0 {
			continue
		}
		page := wal.Page{MaxRecords: 1}
		if l.Read(b.Next-1, &page) == nil && len(page.Records) > 0 {
			return bytes.Clone(page.Records[0].Data)
		}
	}
	return nil
}

// decodeRecent gives no changes unless the record is for that version of the file.
func decodeRecent(record []byte, version string) map[string][]byte {
	in := uvarint.Reader{Rest: record}
	if string(in.Sized()) != version || version == "" {
		return nil
	}
	changes := map[string][]byte{}
	for len(in.Rest) > 0 {
		key := in.Sized()
		changes[string(key)] = bytes.Clone(in.Sized())
	}
	if in.Bad {
		return nil
	}
	return changes
}

// saveRecent stores the changes in the Log, or else reports false. It holds no lock
// while it waits for the commit, so that a Save need not wait for it.
func (db *DB) saveRecent(ctx context.Context) bool {
	log, version, record := db.takeRecent()
	if record == nil || !log.append(ctx, record) {
		return false
	}
	db.saving.Lock()
	defer db.saving.Unlock()
	if db.file.version != version {
		return true // the file has overtaken it
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	for key, value := range decodeRecent(record, version) {
		set(db.saved, key, value)
	}
	return true
}

// takeRecent gives no record if the changes must go to the file.
func (db *DB) takeRecent() (log *recentLog, version string, record []byte) {
	db.saving.Lock()
	defer db.saving.Unlock()
	if db.recent == nil || db.file.version == "" {
		return nil, "", nil
	}
	for _, hook := range db.hooks {
		hook()
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	record = uvarint.AppendSized(nil, db.file.version)
	for key, value := range db.changes {
		if len(record)+len(key)+len(value) > maxRecentBytes {
			return nil, "", nil
		}
		if !strings.HasPrefix(key, db.recent.fileOnly) {
			record = uvarint.AppendSized(uvarint.AppendSized(record, key), value)
		}
	}
	db.fresh = false
	return db.recent, db.file.version, record
}

// append reports whether the record is on flash.
func (r *recentLog) append(ctx context.Context, record []byte) bool {
	// A write that finds no room fails the messages in its round too.
	if r.store.Err() != nil || !r.store.Volume().Fits(int64(len(record))) {
		return false
	}
	log, err := r.store.Log(r.engine, LogName)
	if err != nil {
		return false
	}
	w := wal.Write{Entries: []wal.Entry{{Log: log, Body: record}}, Lazy: true, NoWait: true}
	ticket, err := r.store.Append(ctx, &w)
	if err != nil || !worker.Wait(ctx, ticket.Done()) || ticket.Wait() != nil {
		return false
	}
	_ = log.Trim(w.Entries[0].Offset) // the Store tries again
	return true
}
