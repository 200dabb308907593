package daemon

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/adapters/bridge/mark"
	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal/worker"
)

// restartEvery is how soon a link that could not be started is tried again.
const restartEvery = 5 * time.Second

// links is the component for one kind of link: anything that connects to a remote, to send
// Streams there, to publish what it gets, or both. A kind fills in the first three fields.
type links struct {
	base
	kind string
	// define lists a config's links of this kind. It opens nothing, and needs no running Daemon.
	define func(*Daemon, *config.Config) []linkDef
	// addMetrics may be nil.
	addMetrics func(*Status, *metrics.Page)

	// mu guards entries, which are in the order of their names. Only a commit replaces them.
	mu      sync.Mutex
	entries []*linkEntry
}

// A linkDef is one link as a config defines it. Only name, config and start are required.
type linkDef struct {
	name string
	// config is all that the link depends on. A reload that changes it restarts the link.
	config   any
	forwards []forwardDef
	// check finds in the data folder what would make start fail.
	check func() error
	// start must not wait for the remote. It is repeated until it succeeds.
	start func() (runningLink, error)
	// diagnose tests the way to the remote, for sluice doctor.
	diagnose func(context.Context, DoctorRequest) []uplink.Step
}

// A forwardDef is a Stream that a link sends.
type forwardDef struct {
	stream string
	// reader is called KIND:NAME. Only an uplink's is NAME alone.
	reader stream.Reader
	// remoteTopic says what a Topic is called at the remote, or is empty if it is not sent.
	remoteTopic func(topic string) string
}

// A runningLink has been started.
type runningLink interface {
	// report calls [Status.addLink], and adds the problems that are particular to its kind.
	report(*Status)
	Close()
}

// A linkEntry is a link of the config in force.
type linkEntry struct {
	linkDef
	// current is a failedLink while starting it fails.
	current atomic.Pointer[runningLink]
	// retrying owns the goroutine that starts it again.
	retrying base
	// closed is set by a reload. The link stays in the Status until the commit, so that one which restarts is never missing.
	closed atomic.Bool
}

func (e *linkEntry) link() runningLink { return *e.current.Load() }

func (l *links) prepare(r *reload) (change, error) {
	wanted := l.define(l.d, r.config)
	for _, def := range wanted {
		if def.check == nil {
			continue
		}
		if err := def.check(); err != nil {
			return change{}, fmt.Errorf("%s %s: %w", l.kind, def.name, err)
		}
	}
	retire := func() {
		l.finishLeaving(r, wanted)
		l.stop(func(old linkDef) bool {
			return !slices.ContainsFunc(wanted, func(def linkDef) bool { return def.name == old.name && reflect.DeepEqual(def.config, old.config) }) ||
				slices.ContainsFunc(old.forwards, func(f forwardDef) bool { return l.d.closesStream(r.config, f.stream) })
		})
	}
	return change{retire: retire, commit: func() { l.start(wanted) }}, nil
}

// finishLeaving lets the forwards that leave the config catch up, unless their link is down.
func (l *links) finishLeaving(r *reload, wanted []linkDef) {
	stays := func(old forwardDef) bool {
		same := func(f forwardDef) bool {
			return f.stream == old.stream && (f.reader.Name == old.reader.Name || f.reader.RenamedFrom == old.reader.Name)
		}
		return configuredStream(r.config, old.stream).Namespace == configuredStream(r.running, old.stream).Namespace &&
			slices.ContainsFunc(wanted, func(def linkDef) bool { return slices.ContainsFunc(def.forwards, same) })
	}
	var leaving []*stream.Cursor
	for _, e := range l.snapshot() {
		for _, f := range e.forwards {
			if s := l.d.stream(f.stream); s != nil && !stays(f) && len(linksDown(reportOf(e.link()))) == 0 {
				leaving = append(leaving, s.Cursor(f.reader.Name))
			}
		}
	}
	finish(leaving)
}

// stop closes the chosen links together, so that several dead ones cost one wait.
func (l *links) stop(chosen func(linkDef) bool) {
	var closing sync.WaitGroup
	defer closing.Wait()
	for _, e := range l.snapshot() {
		if chosen(e.linkDef) && !e.closed.Swap(true) {
			closing.Go(func() {
				_ = e.retrying.close() // it cannot fail
				e.link().Close()
			})
		}
	}
}

// start starts those that are not running, and forgets those that are closed.
func (l *links) start(wanted []linkDef) {
	entries := slices.DeleteFunc(l.snapshot(), func(e *linkEntry) bool { return e.closed.Load() })
	for _, def := range wanted {
		at, found := slices.BinarySearchFunc(entries, def.name, func(e *linkEntry, name string) int { return cmp.Compare(e.name, name) })
		if found {
			continue
		}
		e := &linkEntry{linkDef: def}
		if err := l.tryStart(e); err != nil {
			l.d.log.Error("a link cannot be started, and will be tried again", "event", "link", l.kind, def.name, "state", linkDown, "cause", err)
			e.retrying.run(func(ctx context.Context) {
				for err != nil && worker.Sleep(ctx, restartEvery) {
					err = l.tryStart(e)
				}
			})
		}
		entries = slices.Insert(entries, at, e)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = entries
}

func (l *links) tryStart(e *linkEntry) (err error) {
	var link runningLink
	if i := slices.IndexFunc(e.forwards, func(f forwardDef) bool { return l.d.stream(f.stream) == nil }); i >= 0 {
		err = fmt.Errorf("the Stream %s is not open", e.forwards[i].stream)
	} else {
		link, err = e.start()
	}
	if err != nil {
		link = failedLink{Kind: l.kind, Name: e.name, State: linkDown, Error: err.Error()}
	}
	e.current.Store(&link)
	return err
}

func (l *links) close() error {
	l.stop(func(linkDef) bool { return true })
	return nil
}

func (l *links) snapshot() []*linkEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.entries)
}

type failedLink LinkStatus

func (f failedLink) report(s *Status) { s.addLink(LinkStatus(f)) }
func (failedLink) Close()             {}

// linkReaders gives the Readers that a config's links need, by Stream.
func linkReaders(c *config.Config) map[string][]stream.Reader {
	readers := map[string][]stream.Reader{}
	for l := range each[*links](offline(c)) {
		for _, def := range l.define(l.d, c) {
			for _, f := range def.forwards {
				readers[f.stream] = append(readers[f.stream], f.reader)
			}
		}
	}
	return readers
}

// linkOfReader says which link has a Cursor.
func linkOfReader(reader string) (kind, name string) {
	if kind, name, ok := strings.Cut(reader, ":"); ok {
		return kind, name
	}
	return "uplink", reader
}

// linksOnward lists the links that would send on a Topic from a Stream.
func (d *Daemon) linksOnward(c *config.Config, streamName, topic string) (found []Onward) {
	for l := range each[*links](d) {
		for _, def := range l.define(d, c) {
			for _, f := range def.forwards {
				if there := f.remoteTopic(topic); f.stream == streamName && there != "" {
					found = append(found, Onward{l.kind, def.name, there})
				}
			}
		}
	}
	return found
}

// mark is how other gateways' bridges know the namespace that a Handle reaches.
func (d *Daemon) mark(h *access.Handle) string { return mark.Of(d.config.Gateway.ID, h.Namespace()) }

// lastLoaded gives a certificate loader that goes on with what it had while the files are bad.
func lastLoaded[T any](load func() (T, error)) func() (T, error) {
	var mu sync.Mutex
	last, fault := load()
	return func() (T, error) {
		mu.Lock()
		defer mu.Unlock()
		if fresh, err := load(); err == nil {
			last, fault = fresh, nil
		}
		return last, fault
	}
}

// The states of a link.
const (
	linkUp   = "up"
	linkDown = "down"
)

// A LinkStatus is what every kind of link reports. The CLI, the LEDs and the outlook read only this.
type LinkStatus struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// State is "up" or "down", and Error says why it is down.
	State    string              `json:"state"`
	Error    string              `json:"error,omitempty"`
	Forwards []LinkForwardStatus `json:"forwards,omitempty"`
}

// A LinkForwardStatus is a Stream that a link sends.
type LinkForwardStatus struct {
	Stream  string `json:"stream"`
	Backlog uint64 `json:"backlog"`
	Sent    uint64 `json:"sent"`
	// LeftOut counts the records that an uplink's filters have passed by.
	LeftOut uint64 `json:"left_out,omitempty"`
	// SetAside is as the link's own kind counts them, and KeptAside is what is kept now.
	SetAside  uint64 `json:"set_aside"`
	KeptAside uint64 `json:"kept_aside"`
	// Paused says why nothing is being sent.
	Paused string `json:"paused,omitempty"`
	// Stalled says since when, and why, a backlog that is not paused has not moved.
	Stalled string `json:"stalled,omitempty"`

	// asideDropped counts the records that were set aside, and that a full Stream dropped.
	asideDropped uint64
	// nextTry is how long a paused one waits.
	nextTry time.Duration
}

// longWait tells whoever has mended the cause why nothing happens yet. Its text stays the same meanwhile.
func (f LinkForwardStatus) longWait() string {
	if f.nextTry < time.Minute {
		return ""
	}
	return ". Each try costs many bytes, so the next is over a minute away; to try now, restart Sluice"
}

func (l LinkStatus) downProblem() string { return l.Kind + " " + l.Name + " is down: " + l.Error }

// addLink also adds the problems that any link can have.
func (s *Status) addLink(l LinkStatus) {
	s.Links = append(s.Links, l)
	link := l.Kind + " " + l.Name
	s.addProblemIf(l.Error != "", "%s", l.downProblem())
	for _, f := range l.Forwards {
		which := "--" + l.Kind + " " + l.Name + " --stream " + f.Stream
		list := s.command("aside " + which)
		// The data cap is one problem, for all the forwards that it holds.
		s.addProblemIf(f.Paused != "" && f.Paused != uplink.CapReached, "%s has paused %s: %s", link, f.Stream, s.withCommand(f.Paused, "aside discard", which)+f.longWait())
		s.addProblemIf(f.Stalled != "", "%s is stalled on %s: %s", link, f.Stream, s.withCommand(f.Stalled, "doctor"))
		s.addProblemIf(f.KeptAside > 0, "%s has set aside %s of %s; see %s", link, some(f.KeptAside, "record"), f.Stream, list)
		s.addProblemIf(f.KeptAside > 0 && f.asideDropped > 0,
			"the full Stream %s has dropped %s that %s had set aside; see %s for the rest", f.Stream, some(f.asideDropped, "record"), link, list)
	}
}

func (l *links) report(s *Status) {
	for _, e := range l.snapshot() {
		e.link().report(s)
	}
}

func reportOf(link runningLink) *Status {
	s := new(Status)
	link.report(s)
	return s
}

func (l *links) metrics(s *Status, p *metrics.Page) {
	if l.addMetrics != nil {
		l.addMetrics(s, p)
	}
}

// noteWorking takes a link to work if it reports no problem, unless it is a linkSource itself.
func (l *links) noteWorking(working map[string]bool) {
	for _, e := range l.snapshot() {
		if source, ok := e.link().(linkSource); ok {
			source.noteWorking(working)
		} else {
			working[l.kind+" "+e.name] = len(reportOf(e.link()).sortedProblems()) == 0
		}
	}
}

func linksDown(s *Status) (names []string) {
	for _, l := range s.Links {
		if l.State != linkUp {
			names = append(names, l.Name)
		}
	}
	return names
}
