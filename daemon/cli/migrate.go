package cli

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/router/namespace"
)

type migrateFlags struct {
	changeFlags
	To     string `required:"" enum:"${engines}" placeholder:"ENGINE" help:"The new engine: ${engines_in_words}."`
	Policy string `required:"" enum:"copy,switch" placeholder:"copy|switch" help:"Copy the records with their offsets, or switch and start empty."`
	NoWait bool   `help:"Return once it has begun. The daemon does the work either way."`
}

type migrateStream struct{ migrateFlags }

func (c migrateStream) Run(ctx context.Context, p Process) error {
	return c.migrate(ctx, p, daemon.StreamMigratePath, "Delete every record of the Stream %s, sent or not, and start empty on %s?")
}

type migrateQueue struct{ migrateFlags }

func (c migrateQueue) Run(ctx context.Context, p Process) error {
	return c.migrate(ctx, p, daemon.QueueMigratePath, "Delete every waiting message of the Queue %s, and start empty on %s?")
}

func (f migrateFlags) migrate(ctx context.Context, p Process, path, switchQuestion string) (err error) {
	if f.Policy == "switch" {
		err = f.confirm(p, switchQuestion, f.Name, f.To)
	} else if f.To == "memory" {
		err = f.confirm(p, "Keep %s in memory, where a restart loses all of it?", f.Name)
	}
	if err != nil {
		return err
	}
	var m daemon.MigrationStatus
	if err := f.call(ctx, http.MethodPost, path, daemon.Migrate{Target: f.target(), To: f.To, Policy: f.Policy}, &m); err != nil {
		return err
	}
	if f.NoWait {
		return f.report(p, m, "%s is moving to %s; sluice status shows how far it is", f.Name, f.To)
	}
	if err := f.follow(ctx, p, &m); err != nil {
		return err
	}
	advice := ""
	if m.Configured != "" {
		advice = fmt.Sprintf("; now set engine = %q for it in the config", m.To)
	}
	return f.report(p, m, "%s is on the %s engine%s", f.Name, f.To, advice)
}

// follow shows a migration's progress on standard error until it is done.
func (f migrateFlags) follow(ctx context.Context, p Process, m *daemon.MigrationStatus) error {
	every, end := 5*time.Second, "\n"
	if isTerminal(p.Stderr) {
		every, end = 0, "\r"
	}
	var shown time.Time
	for held := ""; !m.Done; {
		time.Sleep(100 * time.Millisecond)
		s, err := f.status(ctx)
		if err != nil {
			return fmt.Errorf("the migration goes on whenever the daemon runs, and sluice status shows it: %w", err)
		}
		i := slices.IndexFunc(s.Migrations, func(o daemon.MigrationStatus) bool { return o.Owner == m.Owner })
		if i < 0 {
			m.Done, m.Copied, m.Error, m.Configured = true, m.Total, "", ""
		} else {
			*m = s.Migrations[i]
		}
		if !m.Done && m.Error != held && m.Error != "" {
			p.errorf("held up, and trying again: %s\n", plain(m.Error))
		}
		held = m.Error
		if m.Total > 0 && m.Done {
			p.errorf("%s\n", progressOf(*m))
		} else if m.Total > 0 && time.Since(shown) >= every {
			p.errorf("%s%s", progressOf(*m), end)
			shown = time.Now()
		}
	}
	if m.To != f.To {
		return fmt.Errorf("another migration, to %s, took this one's place", m.To)
	}
	return nil
}

func progressOf(m daemon.MigrationStatus) string {
	return fmt.Sprintf("copied %s of %s records (%d%%)", count(m.Copied), count(m.Total), m.Copied*100/max(m.Total, 1))
}

func printStorageWork(p Process, s *daemon.Status) {
	if db := s.Database; db != nil {
		p.printf("database  %s waiting for %s\n", english.Plural(int(db.Waiting), "record", ""), plain(db.Address))
	}
	for _, m := range s.Migrations {
		if !m.Done {
			p.printf("migration %s to %s: %s\n", namespace.Qualified(m.Namespace, m.Name), m.To, progressOf(m))
		}
	}
}
