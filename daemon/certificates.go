package daemon

import (
	"sync"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon/config"
)

// certificates reports those that have expired or soon will.
type certificates struct {
	base

	mu sync.Mutex
	// expiries are those of a config. A change to any of its files makes another.
	config   *config.Config
	expiries []config.Expiry
}

func (*certificates) prepare(*reload) (change, error) { return change{}, nil }

func (k *certificates) report(s *Status) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if live := k.d.reloader.live.Load(); live != k.config {
		k.config, k.expiries = live, live.Expiries()
	}
	addExpiryProblems(s, k.expiries, time.Now())
}

// addExpiryProblems finds none by a clock that was never set, and quotes the clock in case it is ahead.
func addExpiryProblems(s *Status, expiries []config.Expiry, now time.Time) {
	day := func(t time.Time) string { return t.UTC().Format(time.DateOnly) }
	for _, e := range expiries {
		switch {
		case now.After(e.At) && e.Replaceable: // if the remote still used it, its link would be down and say so
		case now.After(e.At):
			s.addProblem("the certificate %q in %s expired on %s, and the gateway's clock reads %s; replace it", e.Subject, e.Key, day(e.At), day(now))
		case now.Add(listen.ExpiryWarning).After(e.At):
			s.addProblemAt(minor, "the certificate %q in %s expires on %s; replace it before then", e.Subject, e.Key, day(e.At))
		}
	}
}
