package mysql

import (
	"cmp"
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	driver "github.com/go-sql-driver/mysql"
)

// Options say where the database is.
type Options struct {
	// Address is a host and port, or the path of a Unix socket.
	Address, Database, Username, Password string
	// TLS is nil for none.
	TLS *tls.Config
	// Timeout bounds each exchange with the database (default 5 s).
	Timeout time.Duration
	// MaxBuffer is the flash that each Shard may take before it refuses records (default 16 MiB).
	MaxBuffer int64
	// Gateway goes into each row.
	Gateway string
	// Describe gives the readable columns of a record of the named Shard.
	Describe func(shard string, record []byte) Row
}

// maxConnections is the committer's and those of readers.
const maxConnections = 4

var errNoDatabase = errors.New("no database is set; use a config that has [storage.mysql]")

// A Database is a pool of connections, or the lack of one.
type Database struct {
	Options
	pool *sql.DB
	// down is why the database was last out of reach. Until the committer gets
	// through again, readers fail at once instead of each waiting out the Timeout.
	down atomic.Pointer[error]
}

// NewDatabase checks the Options, and connects to nothing yet. With an empty Address it stands for none.
func NewDatabase(o Options) (*Database, error) {
	d := &Database{Options: o}
	d.Timeout = cmp.Or(o.Timeout, 5*time.Second)
	if o.Address == "" {
		return d, nil
	}
	c := driver.NewConfig()
	c.Net, c.Addr, c.DBName, c.User, c.Passwd, c.TLS = "tcp", o.Address, o.Database, o.Username, o.Password, o.TLS
	if o.Address[0] == '/' {
		c.Net = "unix"
	}
	// COMMIT heeds no context.
	c.ReadTimeout, c.WriteTimeout = d.Timeout, d.Timeout
	// A statement is then one round trip, and the server says how large it may be.
	c.InterpolateParams, c.MaxAllowedPacket = true, 0
	c.Logger = &driver.NopLogger{}
	connector, err := driver.NewConnector(c)
	if err != nil {
		return nil, err
	}
	d.pool = sql.OpenDB(connector)
	d.pool.SetMaxOpenConns(maxConnections)
	d.pool.SetConnMaxIdleTime(time.Minute) // before a firewall forgets it
	return d, nil
}

// Close is for a Database that no Engine was given.
func (d *Database) Close() {
	if d.pool != nil {
		_ = d.pool.Close() // nothing is uncommitted
	}
}

func (d *Database) maxBuffer() int64 { return cmp.Or(d.MaxBuffer, 16<<20) }

func (d *Database) err() error {
	if d.pool == nil {
		return errNoDatabase
	} else if cause := d.down.Load(); cause != nil {
		return *cause
	}
	return nil
}

// A mismatchError says that a database answers, and has the wrong contents.
type mismatchError struct{ error }

// try runs an exchange within the Timeout, and words its failure.
func (d *Database) try(parent context.Context, exchange func(context.Context) error) error {
	if d.pool == nil {
		return errNoDatabase
	}
	ctx, cancel := context.WithTimeout(parent, d.Timeout)
	defer cancel()
	err := exchange(ctx)
	if _, own := errors.AsType[mismatchError](err); err == nil || own || parent.Err() != nil {
		return err
	}
	if refusal, ok := errors.AsType[*driver.MySQLError](err); ok {
		err = fmt.Errorf("the database at %s %s", d.Address, explain(refusal, d.Database))
		if last := d.down.Load(); last != nil {
			d.down.CompareAndSwap(last, &err) // it is back, and this is now why it cannot be used
		}
		return err
	}
	if ctx.Err() != nil {
		err = fmt.Errorf("no answer within %s", d.Timeout)
	}
	err = fmt.Errorf("cannot reach the database at %s: %w", d.Address, err)
	d.down.Store(&err)
	return err
}

// explain has its own words for the errors in which the server names the account.
func explain(e *driver.MySQLError, database string) string {
	switch e.Number {
	case 1045, 1698, 3118, 3955, 4150, 4151:
		return fmt.Sprintf("refuses the login (error %d); check the username and password, and that the account is not locked", e.Number)
	case 1044, 1142, 1143:
		return fmt.Sprintf("denies access (error %d); create the database %s, and grant the account CREATE, SELECT, INSERT, UPDATE and DELETE on it", e.Number, database)
	case 1203, 1226:
		return fmt.Sprintf("limits the account (error %d); allow it %d connections and any number of queries", e.Number, maxConnections)
	case 1049:
		return "has no database " + database + "; create it"
	}
	return fmt.Sprintf("says: %s (error %d)", e.Message, e.Number)
}

// prepare makes the tables, and so learns whether the database is back.
func (d *Database) prepare(ctx context.Context) error {
	return d.try(ctx, func(ctx context.Context) error {
		for _, table := range tables {
			if _, err := d.pool.ExecContext(ctx, table); err != nil {
				return err
			}
		}
		d.down.Store(nil)
		return nil
	})
}
