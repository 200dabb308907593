package daemon

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
)

// workedPrefix keys, in the state, each link that has worked under the last good config or since.
const workedPrefix = "worked/"

const copyRetry = 10 * time.Second

// A linkCheck keeps the running config from becoming the last good one until the links that
// worked before work again. The reloader's lock guards it.
type linkCheck struct {
	// pending says that the running config waits for that, and lastGood that it has passed.
	pending, lastGood bool
	// allWorked says that every link of the running config is known to have worked.
	allWorked bool
	// before is the last look. A link works once two in a row say so, since a
	// forward's topic is refused only just after its uplink is up.
	before map[string]bool
	// copyAgain is when to try again to copy the config, if that has failed.
	copyAgain time.Time
}

// fallbacks lists the configs to try, in order, for a file that will not do. The first is the
// one that ran last, so that no accepted edit is undone, with the connections that last worked.
func fallbacks(file string) (copies []*config.Config) {
	dir := config.LastDataDir(file)
	good, noneGood := config.LastGoodIn(dir, file)
	if last, err := config.LastRunIn(dir, file); err == nil && noneGood == nil {
		copies = append(copies, last.WithConnectionsOf(good))
	} else if err == nil {
		copies = append(copies, last)
	}
	if noneGood == nil {
		copies = append(copies, good)
	}
	return copies
}

// remember keeps a copy of the config that was just accepted.
func (d *Daemon) remember(c *config.Config, status *ConfigStatus) {
	d.reloader.links, status.AwaitedLinks = linkCheck{}, nil
	if len(status.RestartNeeded) == 0 { // otherwise a part of it has yet to be tried
		d.endConfirmation()
		d.storage.State.Put(configKey, []byte(c.Digest()))
	}
	d.copyConfig(c, status)
}

func (d *Daemon) copyConfig(c *config.Config, status *ConfigStatus) {
	switch err := c.Remember(string(d.config.Gateway.DataDir)); {
	case errors.Is(err, config.ErrChanged):
		d.noteCopy(nil) // the reload that follows makes one
	case err != nil:
		d.noteCopy(err)
	default:
		d.noteCopy(nil)
		d.reloader.links.pending = len(status.RestartNeeded) == 0
		d.lookAtLinks(status)
	}
}

// noteCopy makes a failure a problem, until a later try succeeds.
func (d *Daemon) noteCopy(err error) {
	d.storage.Store.Volume().NoteOutcome("no last good copy of the config can be kept", err)
	d.reloader.links.copyAgain = time.Time{}
	if err != nil {
		d.reloader.links.copyAgain = time.Now().Add(copyRetry)
	}
}

// checkLinks is called every second, and costs nothing once all is settled.
func (d *Daemon) checkLinks() {
	r := &d.reloader
	if !r.mu.TryLock() {
		return
	}
	defer r.mu.Unlock()
	status := *r.status.Load()
	switch {
	case !r.allowed:
		return
	case !r.links.copyAgain.IsZero() && time.Now().After(r.links.copyAgain):
		d.copyConfig(r.live.Load(), &status)
	case r.links.pending || !r.links.allWorked:
		d.lookAtLinks(&status)
	default:
		return
	}
	r.status.Store(&status)
}

// noteWorkingLinks comes just before a reload, which may break one that has only now come up.
func (d *Daemon) noteWorkingLinks() {
	for link, works := range d.linksWorking() {
		if works {
			d.storage.State.Put(workedPrefix+link, []byte{1})
		}
	}
}

func (d *Daemon) lookAtLinks(status *ConfigStatus) {
	check, db := &d.reloader.links, d.storage.State
	now := d.linksWorking()
	works := func(link string) bool { return now[link] && check.before[link] }
	worked := db.Scan(workedPrefix)
	// A link that is gone may be one of the others under a new name.
	replaced := map[string]bool{}
	for link := range worked {
		if _, present := now[link]; !present {
			replaced[kindOfLink(link)] = true
		}
	}
	check.allWorked, status.AwaitedLinks = true, nil
	for _, link := range slices.Sorted(maps.Keys(now)) {
		switch {
		case works(link):
			db.Put(workedPrefix+link, []byte{1})
			continue
		case worked[link] == nil:
			check.allWorked = false
		}
		if check.pending && (worked[link] != nil || replaced[kindOfLink(link)]) {
			status.AwaitedLinks = append(status.AwaitedLinks, link)
		}
	}
	check.before = now
	if !check.pending || len(status.AwaitedLinks) > 0 {
		return
	}
	check.pending = false
	if err := config.Approve(string(d.config.Gateway.DataDir), d.config.File); err != nil {
		d.noteCopy(err)
		return
	}
	check.lastGood = true
	for link := range worked {
		if _, present := now[link]; !present {
			db.Put(workedPrefix+link, nil)
		}
	}
	d.forgetMigrations()
}

func kindOfLink(link string) string {
	kind, _, _ := strings.Cut(link, " ")
	return kind
}

// linksWorking says whether each link works just now. A name starts with the link's kind.
func (d *Daemon) linksWorking() map[string]bool {
	working := map[string]bool{}
	for _, u := range d.uplinks.list() {
		s := u.Status()
		working["uplink "+s.Name] = s.Error == ""
		for _, f := range s.Forwards {
			working["forward "+s.Name+"/"+f.Stream] = s.Error == "" && f.Paused == "" && (f.Backlog == 0 || f.Sent > 0)
		}
	}
	for _, l := range d.downlinks.list() {
		s := l.Status()
		working["downlink "+s.Uplink+"/"+qualified(s.Namespace, s.Topic)] = s.Paused == "" && s.ReceivedBytes > 0
	}
	for _, b := range d.bridges.list() {
		s := b.Status()
		works := s.Error == ""
		for _, f := range s.Forwards {
			works = works && f.Paused == ""
		}
		for _, sub := range s.Subscriptions {
			works = works && sub.Error == ""
		}
		working["bridge "+s.Name] = works
	}
	if d.reloader.live.Load().Storage.MySQL != nil {
		_, cause := d.database.Waiting()
		working["database"] = cause == nil
	}
	return working
}
