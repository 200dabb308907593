//go:build system

package system

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/lookup/lookuptest"
	"github.com/sluice-mq/sluice/test/rig/mariadb"
	"github.com/sluice-mq/sluice/test/rig/wait"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/mysql"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// promptEngine has its Shards wait at each commit until the database has the records.
// Tests then read those from the database, and do not just outrun the committer.
type promptEngine struct{ *mysql.Engine }

type promptShard struct {
	wal.Shard
	wal.Remote
}

func (e promptEngine) Open(name string) (wal.Shard, wal.Tail, error) {
	s, tail, err := e.Engine.Open(name)
	if err != nil {
		return nil, tail, err
	}
	return promptShard{s, s.(wal.Remote)}, tail, nil
}

func (s promptShard) Commit() {
	s.Shard.Commit()
	for waiting, cause := s.Waiting(); waiting > 0 && cause == nil; waiting, cause = s.Waiting() {
		time.Sleep(100 * time.Microsecond)
	}
}

func (d database) engine(t *testing.T) shardtest.NewEngine {
	return func(v *wal.Volume) wal.Engine {
		e := mysql.New(v, slog.New(slog.DiscardHandler))
		db, err := mysql.NewDatabase(mysql.Options{
			Address: mariaDB.Addr, Database: d.name, Username: mariadb.Username, Password: mariadb.Password, MaxBuffer: 256 << 10, Timeout: time.Minute,
			Describe: func(_ string, record []byte) mysql.Row { return mysql.Row{PayloadBytes: len(record) / 2} },
		})
		must(t, err)
		e.Use(db)
		e.Start()
		t.Cleanup(func() { _ = e.Close() })
		return promptEngine{e}
	}
}

func TestMySQLEngine(t *testing.T) {
	t.Parallel()
	engine := newDatabase(t).engine(t)
	t.Run("Contract", func(t *testing.T) { shardtest.Run(t, engine) })
	t.Run("Lookups", func(t *testing.T) { lookuptest.Run(t, engine) })
}

// filled gives a Log of 1,000 records, of which the first 500 at least have left the flash.
func filled(t *testing.T, db database) (*shardtest.Rig, *wal.Log) {
	r := shardtest.Open(t, t.TempDir(), db.engine(t), wal.Options{})
	r.Fill(r.Small("a"), 1000)
	r = r.Reopen()
	return r, r.Small("a")
}

func TestMySQLRowsThatWereChangedOrDeletedAreDamage(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	r, l := filled(t, db)
	if flash, all := shardtest.Usage(r.Dir+"/mysql"), l.Bounds().Bytes; flash > 64<<10 || all < 200_000 {
		t.Errorf("the Shard counts %d bytes, and has %d on flash", all, flash)
	}
	db.exec(t, "DELETE FROM sluice_messages WHERE msg_offset IN (0, 100, 101)")
	db.exec(t, "UPDATE sluice_messages SET payload = 'edited' WHERE msg_offset = 300")
	r.Expect(l, 0, 1000, 0, 100, 101, 300)

	r.Must(l.Trim(400))
	db.await(t, "400 600", "SELECT CONCAT(MIN(msg_offset), ' ', COUNT(*)) FROM sluice_messages")
	r.Must(l.Delete())
	db.await(t, 0, "SELECT (SELECT COUNT(*) FROM sluice_messages) + (SELECT COUNT(*) FROM sluice_shards)")
}

func TestMySQLWrongDatabaseIsNotTakenForLostRows(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	r, _ := filled(t, db)
	r.Must(r.Stop())

	r = shardtest.Open(t, r.Dir, newDatabase(t).engine(t), wal.Options{})
	l := r.Shard("a")
	must(t, wait.Until("a read that says why it fails", func() error {
		err := l.Read(0, new(wal.Page))
		if err == nil {
			t.Fatal("a read from an empty database succeeded")
		} else if strings.Contains(err.Error(), "lacks the rows of a") {
			return nil
		}
		return err
	}))
	r.Fill(l, 10)
	r.Must(r.Stop())

	r = shardtest.Open(t, r.Dir, db.engine(t), wal.Options{})
	r.Expect(r.Shard("a"), 0, 1010)
	db.await(t, 1010, "SELECT COUNT(*) FROM sluice_messages")
}
