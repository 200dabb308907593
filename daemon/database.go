//go:build !core

package daemon

import (
	"encoding/json"
	"log/slog"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/mysql"
)

func init() {
	builtIn["the mysql engine"] = func(d *Daemon) component { return &mysqlEngine{base: base{d: d}} }
}

// A mysqlEngine keeps the mysql engine on the config's database. The Store closes the engine.
type mysqlEngine struct {
	base
	engine *mysql.Engine
}

func (m *mysqlEngine) newEngine(v *wal.Volume, log *slog.Logger) wal.Engine {
	m.engine = mysql.New(v, log)
	return m.engine
}

// prepare makes a new pool at each reload, since a certificate may have changed.
func (m *mysqlEngine) prepare(r *reload) (change, error) {
	if r.isStart() { // the components that follow read rows to prepare
		return change{commit: m.engine.Start}, m.connect(r.config)
	}
	db, err := m.newDatabase(r.config)
	if err != nil {
		return change{}, err
	}
	return change{abandon: db.Close, commit: func() {
		m.engine.Use(db)
		m.engine.Start()
	}}, nil
}

func (m *mysqlEngine) connect(c *config.Config) error {
	db, err := m.newDatabase(c)
	if err == nil {
		m.engine.Use(db)
	}
	return err
}

func (m *mysqlEngine) newDatabase(c *config.Config) (*mysql.Database, error) {
	s := c.Storage.MySQL
	if s == nil {
		return mysql.NewDatabase(mysql.Options{})
	}
	tlsConfig, err := s.TLS.ConfigFor(s.Address)
	if err != nil {
		return nil, err
	}
	return mysql.NewDatabase(mysql.Options{
		Address: s.Address, Database: s.Database, Username: s.Username.Reveal(), Password: s.Password.Reveal(), TLS: tlsConfig,
		Timeout: s.Timeout, MaxBuffer: int64(s.MaxBuffer), Gateway: m.d.config.Gateway.ID, Describe: describeRow,
	})
}

func (m *mysqlEngine) report(s *Status) {
	c := m.d.reloader.live.Load().Storage.MySQL
	waiting, cause := m.engine.Waiting()
	if c == nil && waiting == 0 {
		return
	}
	s.Database = &DatabaseStatus{Waiting: waiting, Error: errorText(cause)}
	if c != nil {
		s.Database.Address = c.Address
	}
	s.addProblemIf(cause != nil, "%s on flash for the database: %s", english.Plural(int(waiting), "record waits", "records wait"), cause)
}

func (*mysqlEngine) metrics(s *Status, p *metrics.Page) {
	if db := s.Database; db != nil {
		m := p.About()
		m.Flag("database_up", db.Error == "", "1 unless the mysql engine's last exchange with its database failed.")
		m.Add("database_waiting_records", float64(db.Waiting), "Records that are on flash, and not yet in the database.")
	}
}

func (m *mysqlEngine) noteWorking(working map[string]bool) {
	if m.d.reloader.live.Load().Storage.MySQL != nil {
		_, cause := m.engine.Waiting()
		working["database"] = cause == nil
	}
}

// describeRow leaves the readable columns empty for a record that is no Message.
func describeRow(shard string, record []byte) mysql.Row {
	if _, rest, _ := strings.Cut(shard, "/"); strings.HasPrefix(rest, "queues/") {
		record = queue.StoredMessage(record)
	}
	var m router.Message
	if m.Decode(record) != nil {
		return mysql.Row{}
	}
	row := mysql.Row{PayloadBytes: len(m.Payload), Arrived: time.UnixMicro(m.Arrived), Topic: m.Topic, ContentType: m.ContentType, Key: m.Key}
	if len(m.Tags) > 0 {
		row.Tags, _ = json.Marshal(m.Tags) // strings always marshal
	}
	if len(m.Headers) > 0 {
		pairs := make([][2]string, len(m.Headers))
		for i, h := range m.Headers {
			pairs[i] = [2]string{h.Name, h.Value}
		}
		row.Headers, _ = json.Marshal(pairs)
	}
	return row
}
