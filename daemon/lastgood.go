package daemon

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/wal/worker"
)

// workedPrefix keys, in the state, each link that has worked under the last good config or since.
const workedPrefix = "worked/"

const copyRetry = 10 * time.Second

const accountsFault = "the password and ACL files cannot be copied, so a restart could bring back an older version"

// A configCopies keeps the copies of the config that a start falls back on. The running config becomes the last
// good one at once, but for the links that worked before and have yet to work again. The reloader's lock guards it.
type configCopies struct {
	base
	linkCheck
	// accessTried is when what could not be stored of the access rules was last tried again.
	accessTried time.Time
}

type linkCheck struct {
	// pending says that the running config waits for that, and lastGood that it has passed.
	pending, lastGood bool
	// unproven is what the last good copy was made without, if it was made.
	unproven *config.Unproven
	// allWorked says that every link of the running config is known to have worked.
	allWorked bool
	// before is the last look. A link works once two in a row say so, since a
	// forward's topic is refused only just after its uplink is up.
	before map[string]bool
	// copyAgain is when to try again to copy the config, if that has failed.
	copyAgain time.Time
}

// copiesIn lists the configs to try, in order, for a file that will not do. The first is the one that ran
// last, so that no accepted edit is undone, with the connections that last worked. If only an older one is left, it says why.
func copiesIn(dir, file string) (_ []*config.Config, lastRunFault error) {
	good, _ := config.LastGoodIn(dir, file)
	switch last, err := config.LastRunIn(dir, file); {
	case err == nil && good != nil:
		return []*config.Config{last.WithConnectionsOf(good), good}, nil
	case err == nil:
		return []*config.Config{last}, nil
	case good != nil:
		return []*config.Config{good}, err
	}
	return nil, nil
}

func (k *configCopies) prepare(r *reload) (change, error) {
	if r.config.File == "" {
		return change{}, nil
	} else if !r.isStart() {
		return change{retire: k.noteWorkingLinks, commit: func() { k.remember(r.config) }}, nil
	}
	return change{commit: func() {
		if k.d.fileFault == nil {
			k.remember(r.config)
		} else {
			k.d.rememberAccounts()
		}
		k.run(func(ctx context.Context) {
			for worker.Sleep(ctx, watchEvery) {
				k.checkLinks()
			}
		})
	}}, nil
}

func (k *configCopies) report(s *Status) {
	if s.Config.Error != "" {
		s.addProblemAt(grave, "the config was refused, and the last good one runs:\n%s", s.Config.Error)
	}
	if keys := s.Config.RestartNeeded; len(keys) > 0 {
		s.addProblemAt(minor, "these changes wait for a restart: %s", strings.Join(keys, ", "))
	}
}

// remember keeps a copy of the config that was just accepted.
func (k *configCopies) remember(c *config.Config) {
	k.linkCheck = linkCheck{}
	k.d.reloader.update(func(s *ConfigStatus) { s.AwaitedLinks = nil })
	if len(k.d.config.RestartKeys(c)) == 0 { // otherwise a part of it has yet to be tried
		k.d.endConfirmation("")
		k.d.noteDigest(c)
	}
	k.copyConfig(c)
}

func (k *configCopies) copyConfig(c *config.Config) {
	defer releaseLoadMemory() // this is a reload's last step
	switch err := c.Remember(string(k.d.config.Gateway.DataDir)); {
	case errors.Is(err, config.ErrChanged):
		// The reload that follows makes a copy or, if it is refused, is itself a problem.
		k.noteCopy(nil)
		k.copyAgain = time.Now().Add(copyRetry)
	case err != nil:
		k.noteCopy(err)
	default:
		k.noteCopy(nil)
		k.pending, k.unproven = true, nil
		k.lookAtLinks()
	}
}

// rememberAccounts keeps a restart from bringing back a right that was taken away while the config was refused.
func (d *Daemon) rememberAccounts() {
	d.storage.Store.Volume().NoteOutcome(accountsFault, d.reloader.live.Load().RememberAccounts(string(d.config.Gateway.DataDir)))
}

// retryAccess tries again to store the access rules, where that has failed.
func (k *configCopies) retryAccess() {
	k.accessTried = time.Now()
	d, faults := k.d, k.d.storage.Store.Volume().Faults()
	if faults[accountsFault] != nil {
		d.rememberAccounts()
	}
	if faults[trustFault] != nil {
		d.storeTrusts(d.policy(d.reloader.live.Load()))
	}
}

// noteCopy makes a failure a problem, until a later try succeeds.
func (k *configCopies) noteCopy(err error) {
	k.d.storage.Store.Volume().NoteOutcome("no last good copy of the config can be kept", err)
	k.copyAgain = time.Time{}
	if err != nil {
		k.copyAgain = time.Now().Add(copyRetry)
	}
}

// checkLinks is called every second, and costs nothing once all is settled.
func (k *configCopies) checkLinks() {
	r := &k.d.reloader
	if !r.mu.TryLock() {
		return
	}
	defer r.mu.Unlock()
	switch {
	case r.stopped:
	case !k.copyAgain.IsZero() && time.Now().After(k.copyAgain):
		k.copyConfig(r.live.Load())
	case k.pending || !k.allWorked:
		k.lookAtLinks()
	}
	if !r.stopped && time.Since(k.accessTried) >= copyRetry {
		k.retryAccess()
	}
}

// noteWorkingLinks comes just before a reload, which may break one that has only now come up.
func (k *configCopies) noteWorkingLinks() {
	for link, works := range k.d.linksWorking() {
		if works {
			k.d.storage.State.Put(workedPrefix+link, []byte{1})
		}
	}
}

func (k *configCopies) lookAtLinks() {
	db := k.d.storage.State
	now := k.d.linksWorking()
	worked := db.Scan(workedPrefix)
	// A link that is gone may be one of the others under a new name.
	var gone []string
	replaced := map[string]bool{}
	for link := range worked {
		if _, present := now[link]; !present {
			gone = append(gone, link)
			replaced[kindOfLink(link)] = true
		}
	}
	k.allWorked = true
	var awaited []string
	for _, link := range slices.Sorted(maps.Keys(now)) {
		if now[link] && k.before[link] {
			db.Put(workedPrefix+link, []byte{1})
			continue
		}
		k.allWorked = k.allWorked && worked[link] != nil
		if k.pending && (worked[link] != nil || replaced[kindOfLink(link)]) {
			awaited = append(awaited, link)
		}
	}
	k.before = now
	k.d.reloader.update(func(s *ConfigStatus) { s.AwaitedLinks = awaited })
	if !k.pending {
		return
	}
	k.pending = len(awaited) > 0
	if restart := len(k.d.config.RestartKeys(k.d.reloader.live.Load())) > 0; restart || k.pending {
		k.approveExcept(unprovenOf(awaited, restart))
		return
	}
	if err := config.Approve(string(k.d.config.Gateway.DataDir), k.d.config.File); err != nil {
		k.noteCopy(err)
		return
	}
	k.lastGood = true
	for _, link := range gone {
		db.Put(workedPrefix+link, nil)
	}
	k.d.forgetMigrations()
}

// approveExcept writes only when another link has been proven, or has failed again.
func (k *configCopies) approveExcept(u config.Unproven) {
	if reflect.DeepEqual(k.unproven, &u) {
		return
	}
	k.unproven = &u
	if err := config.ApproveExcept(string(k.d.config.Gateway.DataDir), k.d.config.File, u); err != nil {
		k.noteCopy(err)
	}
}

func unprovenOf(awaited []string, restart bool) config.Unproven {
	u := config.Unproven{Uplinks: map[string]bool{}, Bridges: map[string]bool{}, RestartKeys: restart}
	for _, link := range awaited {
		kind, name, _ := strings.Cut(link, " ")
		name, _, _ = strings.Cut(name, "/")
		switch kind {
		case "uplink", "forward", "downlink":
			u.Uplinks[name] = true
		case "bridge":
			u.Bridges[name] = true
		case "database":
			u.Database = true
		}
	}
	return u
}

func kindOfLink(link string) string {
	kind, _, _ := strings.Cut(link, " ")
	return kind
}

// A linkSource is a component that connects to something, and notes whether each such link works just now.
// A link's name starts with its kind and a space, and is stored.
type linkSource interface{ noteWorking(working map[string]bool) }

func (d *Daemon) linksWorking() map[string]bool {
	working := map[string]bool{}
	for source := range each[linkSource](d) {
		source.noteWorking(working)
	}
	return working
}
