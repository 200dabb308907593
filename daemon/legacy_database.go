package daemon

import (
	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/wal/mysql"
)

type legacyDatabase struct{ database *mysql.Engine }

type legacyDB struct{ *legacy }

func init() {
	builtIn["the mysql engine"] = func(d *Daemon) component { return legacyDB{newLegacy(d, (*Daemon).startDatabase)} }
}

func (l legacyDB) prepare(r *reload) (change, error) {
	if r.isStart() { // the retention check reads rows
		l.d.legacy.current = l.legacy
		err := l.d.startDatabase()
		l.d.legacy.steps = nil
		return change{commit: func() {
			l.d.legacy.steps = append(l.d.legacy.steps, func(c *config.Config) error { return connect(l.d.database, c, l.d.config.Gateway.ID) })
		}}, err
	}
	return change{}, nil
}

func (l legacyDB) report(s *Status) {
	l.legacy.report(s)
	if db := s.Database; db != nil {
		s.addProblemIf(db.Error != "", "%s on flash for the database: %s", english.Plural(int(db.Waiting), "record waits", "records wait"), db.Error)
	}
}

func (legacyDB) metrics(s *Status, p *metrics.Page) { s.databaseMetrics(p) }

func (l legacyDB) linksWorking() map[string]bool {
	if l.d.reloader.live.Load().Storage.MySQL == nil {
		return nil
	}
	_, cause := l.d.database.Waiting()
	return map[string]bool{"database": cause == nil}
}
