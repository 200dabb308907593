package daemon

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
)

// problems words whatever in a Status needs a person, the gravest first.
func (s *Status) problems(nearlyFull string) []string {
	found := []string{}
	add := func(is bool, format string, args ...any) {
		if is {
			found = append(found, fmt.Sprintf(format, args...))
		}
	}
	add(s.Storage.Error != "", "messages cannot be stored: %s", s.Storage.Error)
	add(s.Config.Error != "", "the config was refused, and the last good one runs:\n%s", s.Config.Error)
	add(nearlyFull != "", "unsent records have nearly filled %s", nearlyFull)
	if db := s.Database; db != nil {
		add(db.Error != "", "%s on flash for the database: %s", english.Plural(int(db.Waiting), "record waits", "records wait"), db.Error)
	}
	for _, m := range s.Migrations {
		add(m.Error != "", "the migration of the %s %s to %s is held up: %s", m.Kind, m.Name, m.To, m.Error)
		add(m.Done, "the %s %s was migrated, and the config still says %s; set engine = %q", m.Kind, m.Name, m.Configured, m.To)
	}
	for _, u := range s.Uplinks {
		add(u.Error != "", "uplink %s is down: %s", u.Name, u.Error)
		add(u.Error == "" && u.StateError != "", "uplink %s cannot write its state topic: %s", u.Name, u.StateError)
		for _, f := range u.Forwards {
			add(f.Paused != "", "uplink %s has paused %s: %s", u.Name, f.Stream, f.Paused)
			add(f.SetAside > 0, "uplink %s has set aside %s of %s; see sluice aside", u.Name, some(f.SetAside, "record"), f.Stream)
		}
	}
	for _, l := range s.Downlinks {
		told := slices.ContainsFunc(s.Uplinks, func(u UplinkStatus) bool { return u.Name == l.Uplink && u.Error == l.Paused })
		add(l.Paused != "" && !told, "uplink %s takes nothing in from %s: %s", l.Uplink, l.Topic, l.Paused)
	}
	for _, b := range s.Bridges {
		add(b.Error != "", "bridge %s is down: %s", b.Name, b.Error)
		add(b.InwardPaused != "", "bridge %s takes nothing in: %s", b.Name, b.InwardPaused)
		for _, f := range b.Forwards {
			add(f.Paused != "", "bridge %s has paused %s: %s", b.Name, f.Stream, f.Paused)
		}
		for _, sub := range b.Subscriptions {
			add(sub.Error != "", "bridge %s is not subscribed to %s: %s", b.Name, sub.Filter, sub.Error)
		}
	}
	for _, r := range s.Routes {
		add(r.Error != "", "route %s is held up: %s", r.Name, r.Error)
	}
	for _, q := range s.Queues {
		add(q.Error != "", "the Queue %s is held up: %s", q.Name, q.Error)
		add(q.Unconfigured, "the Queue %s is not in the config, and still has %s; put it back, or delete them with: sluice queues delete %s%s",
			q.Name, some(q.Messages, "message"), qualified(q.Namespace, q.Name), configFlag(s.Config.File))
	}
	for _, stream := range s.Streams {
		if x := stream.Index; x != nil {
			add(x.Error != "", "the index of the Stream %s is held up: %s", stream.Name, x.Error)
		}
		add(stream.Unconfigured, "the Stream %s is not in the config, and still has %s, which nothing sends; put it back, or delete them with: sluice streams delete %s%s",
			stream.Name, some(stream.Records, "record"), qualified(stream.Namespace, stream.Name), configFlag(s.Config.File))
		for _, reader := range slices.Sorted(maps.Keys(stream.Held)) {
			found = append(found, stream.holdProblem(reader)+configFlag(s.Config.File))
		}
	}
	for _, t := range s.Transactions {
		add(t.Open > 0 && t.Open >= t.MaxOpen, "namespace %s has %s and takes no more; see to the producers", t.Namespace, some(t.Open, "undecided transaction"))
	}
	found = append(found, s.reported...)
	add(s.Admin.Error != "", "%s", s.Admin.Error)
	add(s.Storage.OverBudget, "the load does not fit storage.write_budget")
	add(len(s.Config.RestartNeeded) > 0, "these changes wait for a restart: %s", strings.Join(s.Config.RestartNeeded, ", "))
	add(s.Hardware.PowerFailing, "the power is failing")
	return append(found, s.Hardware.Problems...)
}

// addProblem is for a part's report, where no other field of the Status shows what is wrong.
func (s *Status) addProblem(format string, args ...any) {
	s.reported = append(s.reported, fmt.Sprintf(format, args...))
}

func some[N int | int64 | uint64](n N, noun string) string { return english.Plural(int(n), noun, "") }
