package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/wal"
)

// A Row is what people and their queries read of a record. The engine itself
// reads back only the record's bytes: its head, and then its payload.
type Row struct {
	// PayloadBytes is how much of the record's end is the payload.
	PayloadBytes       int
	Arrived            time.Time
	Topic, ContentType string
	// Key is nil for none, and so are Tags and Headers, which are JSON.
	Key, Tags, Headers []byte
}

var tables = []string{`CREATE TABLE IF NOT EXISTS sluice_shards (
	shard_id    BIGINT NOT NULL PRIMARY KEY,
	format      INT NOT NULL,
	gateway     VARCHAR(255) NOT NULL,
	name        VARCHAR(512) NOT NULL,
	epoch       BIGINT UNSIGNED NOT NULL,
	next_offset BIGINT UNSIGNED NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin`, `CREATE TABLE IF NOT EXISTS sluice_messages (
	gateway      VARCHAR(255) NOT NULL,
	namespace    VARCHAR(255) NOT NULL,
	destination  VARCHAR(255) NOT NULL,
	msg_offset   BIGINT UNSIGNED NOT NULL,
	arrived      DATETIME(6),
	topic        MEDIUMTEXT NOT NULL,
	msg_key      LONGBLOB,
	payload      LONGBLOB NOT NULL,
	content_type MEDIUMTEXT NOT NULL,
	tags         LONGTEXT,
	headers      LONGTEXT,
	shard_id     BIGINT NOT NULL,
	epoch        BIGINT UNSIGNED NOT NULL,
	steady_time  BIGINT NOT NULL,
	head         LONGBLOB NOT NULL,
	crc          INT UNSIGNED NOT NULL,
	PRIMARY KEY (shard_id, msg_offset, epoch)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin`}

const (
	// The columns are named, so that the table's owner may add more.
	insertRows = `INSERT INTO sluice_messages (gateway, namespace, destination, msg_offset, arrived, topic, msg_key, payload,
		content_type, tags, headers, shard_id, epoch, steady_time, head, crc) VALUES `
	oneRow = "(?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)"
	// purgeRows keeps each deletion short.
	purgeRows = 2000
)

func checksum(offset uint64, steady int64, data []byte) uint32 {
	place := le.AppendUint64(le.AppendUint64(make([]byte, 0, 16), offset), uint64(steady))
	return crc32.Update(crc32.Checksum(place, castagnoli), castagnoli, data)
}

func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// insert may be repeated, after a commit whose outcome is unknown.
func (d *Database) insert(ctx context.Context, s *shard, records []wal.Record) error {
	// A name is NAMESPACE/KIND/NAME, and for a Stream then /SHARD.
	var path [3]string
	copy(path[:], strings.Split(s.name, "/"))
	var values []any
	for _, r := range records {
		var row Row
		if d.Describe != nil {
			row = d.Describe(s.name, r.Data)
		}
		at, split := row.Arrived.UTC(), len(r.Data)-row.PayloadBytes
		data := r.Data
		if data == nil {
			data = []byte{} // nil would be NULL
		}
		values = append(values, d.Gateway, path[0], path[2], r.Offset,
			sql.NullString{String: at.Format("2006-01-02 15:04:05.000000"), Valid: at.Year() >= 1000 && at.Year() <= 9999},
			text(row.Topic), row.Key, data[split:], text(row.ContentType),
			sql.NullString{String: string(row.Tags), Valid: row.Tags != nil}, sql.NullString{String: string(row.Headers), Valid: row.Headers != nil},
			s.id, uint64(r.Epoch), r.Time, data[:split], checksum(r.Offset, r.Time, r.Data))
	}
	statement := insertRows + oneRow + strings.Repeat(","+oneRow, len(records)-1) + " ON DUPLICATE KEY UPDATE crc = crc"
	last := records[len(records)-1]
	return d.try(ctx, func(ctx context.Context) error {
		tx, err := d.pool.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // does nothing after a commit
		if _, err := tx.ExecContext(ctx, statement, values...); err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, "UPDATE sluice_shards SET epoch = ?, next_offset = ? WHERE shard_id = ?", uint64(last.Epoch), last.Offset+1, s.id)
		if err != nil {
			return err
		}
		return tx.Commit()
	})
}

// position is how far a Shard's rows go. One that the database does not know is
// entered, unless it should have rows there.
func (d *Database) position(ctx context.Context, s *shard, expected bool) (at wal.Position, err error) {
	err = d.try(ctx, func(ctx context.Context) error {
		var format int
		err := d.pool.QueryRowContext(ctx, "SELECT format, epoch, next_offset FROM sluice_shards WHERE shard_id = ?", s.id).Scan(&format, &at.Epoch, &at.Offset)
		switch absent := errors.Is(err, sql.ErrNoRows); {
		case absent && expected:
			// To call them lost would let a mistyped name empty the Stream.
			return mismatchError{fmt.Errorf("the database %s at %s lacks the rows of %s; name the one that has them, or give them up with migrate --policy switch",
				d.Database, d.Address, s.name)}
		case absent:
			_, err = d.pool.ExecContext(ctx, "INSERT INTO sluice_shards (shard_id, format, gateway, name, epoch, next_offset) VALUES (?, ?, ?, ?, 0, 0)",
				s.id, rowsFormat, d.Gateway, s.name)
		case err == nil && format != rowsFormat:
			return mismatchError{fmt.Errorf("the rows of %s have storage format %d and this program reads format %d; run a newer Sluice", s.name, format, rowsFormat)}
		}
		return err
	})
	return at, err
}

// read adds consecutive records of a Span to the Page. Rows that are missing or altered are damage.
func (d *Database) read(ctx context.Context, s *shard, span wal.Span, p *wal.Page) error {
	if err := d.err(); err != nil {
		return err
	}
	// Rows that do not fit the Page would cross the network for nothing.
	limit := 1 + int64(cmp.Or(p.MaxBytes, 64<<10))/cmp.Or(s.rowBytes.Load(), 4<<10)
	limit = min(limit, int64(cmp.Or(p.MaxRecords, batchRows)))
	found := span.Next
	err := d.try(ctx, func(ctx context.Context) error {
		rows, err := d.pool.QueryContext(ctx, `SELECT msg_offset, steady_time, crc, head, payload FROM sluice_messages
			WHERE shard_id = ? AND msg_offset >= ? AND msg_offset < ? AND epoch = ? ORDER BY msg_offset LIMIT ?`,
			s.id, span.First, span.Next, uint64(span.Epoch), limit)
		if err != nil {
			return err
		}
		defer rows.Close()
		r := wal.Record{Epoch: span.Epoch}
		for count, bytes := int64(1), int64(0); rows.Next(); count++ {
			var crc uint32
			var head, payload sql.RawBytes
			if err := rows.Scan(&r.Offset, &r.Time, &crc, &head, &payload); err != nil {
				return err
			}
			r.Data = append(append(r.Data[:0], head...), payload...)
			bytes += int64(len(r.Data)) + recordOverhead
			s.rowBytes.Store(bytes / count)
			intact := crc == checksum(r.Offset, r.Time, r.Data)
			if len(p.Records) > 0 && (!intact || r.Offset != p.Next) {
				break
			} else if !intact {
				found = r.Offset + 1
			} else if !p.Add(r) {
				break
			}
		}
		return rows.Err()
	})
	if len(p.Records) > 0 {
		found = p.Records[0].Offset
	}
	if err == nil && found > span.First {
		_, err = d.position(ctx, s, true)
		p.Damaged, p.Next = wal.Span{Epoch: span.Epoch, First: span.First, Next: found}, max(p.Next, found)
	}
	return err
}

// purge deletes some of the rows before an offset, and reports whether that was all.
func (d *Database) purge(ctx context.Context, id, before uint64) (done bool, err error) {
	err = d.try(ctx, func(ctx context.Context) error {
		result, err := d.pool.ExecContext(ctx, "DELETE FROM sluice_messages WHERE shard_id = ? AND msg_offset < ? ORDER BY msg_offset LIMIT ?", id, before, purgeRows)
		if err != nil {
			return err
		}
		count, err := result.RowsAffected()
		done = err == nil && count < purgeRows
		return err
	})
	return done, err
}

// drop is purge for all that the database has of a Shard.
func (d *Database) drop(ctx context.Context, id uint64) (done bool, err error) {
	if done, err = d.purge(ctx, id, 1<<63); !done {
		return false, err
	}
	err = d.try(ctx, func(ctx context.Context) error {
		_, err := d.pool.ExecContext(ctx, "DELETE FROM sluice_shards WHERE shard_id = ?", id)
		return err
	})
	return err == nil, err
}
