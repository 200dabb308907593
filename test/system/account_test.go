//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/disk"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// Each Topic has Destinations that run out of room in another way.
const smallDestinations = shortFullWait + `
[streams.kept]
filters = ["kept/#"]
max_size = "4MiB"
[streams.rolling]
filters = ["rolling/#"]
max_size = "4MiB"
when_full = "drop_oldest"
[queues.jobs]
filters = ["rolling/#"]
max_size = "4MiB"
when_full = "drop_oldest"
[runtime_queues]
max_size = "4MiB"
[mqtt.sessions]
max_size_each = "2MiB"

[uplinks.cloud]
brokers = [%q]
delivery = "exactly_once"
forward = [{ stream = "kept" }, { stream = "rolling" }]
`

// An accountedDestination is what a test knows of one, beside what the gateway says.
type accountedDestination struct {
	place string
	// owed counts what it must deliver or count as lost.
	owed    func() int
	waiting func(sluice.Status) int
	// delivered has the payloads' starts.
	delivered map[string]bool
}

func (d *accountedDestination) take(payload []byte) {
	d.delivered[string(payload[:load.MinSize])] = true
}

type accountRig struct {
	t            *testing.T
	volume       *disk.Disk
	broker       *kafka.Broker
	daemon       *sluice.Daemon
	fleets       []*load.Fleet
	destinations map[string]*accountedDestination
	// mend ends the disk's fault, and is nil if it has none.
	mend     func() error
	readOnly bool
}

func startAccountRig(t *testing.T) *accountRig {
	t.Helper()
	r := &accountRig{t: t, volume: newDisk(t, 128<<20), broker: startKafka(t)}
	r.broker.Link.Cut()
	r.daemon = startDaemon(t, sluice.Options{DataDir: filepath.Join(r.volume.Dir, "data"), TOML: fmt.Sprintf(smallDestinations, r.broker.Link.Addr())})
	must(t, load.LeaveSession(r.daemon.Addr, "away", "kept/#"))
	must(t, load.Take(r.daemon.Addr, "maker", "$queue/own/own/#", 0, nil))

	kept, rolling, own := load.NewFleet("kept", 2), load.NewFleet("rolling", 2), load.NewFleet("own", 2)
	r.fleets = []*load.Fleet{kept, rolling, own}
	backlog := func(i int) func(sluice.Status) int {
		return func(s sluice.Status) int { return s.Uplinks[0].Forwards[i].Backlog }
	}
	queued := func(name string) func(sluice.Status) int { return func(s sluice.Status) int { return s.Queued(name) } }
	r.destinations = map[string]*accountedDestination{
		"kept":    {place: "stream kept", owed: kept.Acked, waiting: backlog(0)},
		"rolling": {place: "stream rolling", owed: rolling.Acked, waiting: backlog(1)},
		"jobs":    {place: "queue jobs", owed: rolling.Acked, waiting: queued("jobs")},
		"own":     {place: "queues made by clients", owed: own.Acked, waiting: queued("own")},
		// A session also gets what was refused.
		"away": {place: "sessions", owed: func() int { return kept.Acked() + kept.Refused() }, waiting: func(s sluice.Status) int { return s.MQTT.Waiting }},
	}
	for _, d := range r.destinations {
		d.delivered = map[string]bool{}
	}
	return r
}

func (r *accountRig) status() sluice.Status {
	s, err := r.daemon.Status()
	must(r.t, err)
	return s
}

func (r *accountRig) publish(fleet *load.Fleet, each int) {
	run, err := fleet.Start(r.daemon.Addr, load.Options{Each: each, InFlight: 16, Size: 4000, V5: true})
	must(r.t, err)
	must(r.t, run.Wait())
}

// consume takes all that waits for the Queues and the session.
func (r *accountRig) consume() {
	s := r.status()
	for _, name := range []string{"jobs", "own"} {
		d := r.destinations[name]
		if waiting := d.waiting(s); waiting > 0 {
			consumer, err := load.Subscribe(r.daemon.Addr, "consumer", "$queue/"+name, 1)
			must(r.t, err)
			must(r.t, consumer.Receive(waiting, d.take))
			awaitStatus(r.t, r.daemon, "the acks to count", func(s sluice.Status) bool { return d.waiting(s) == 0 })
			consumer.Close()
		}
	}
	away := r.destinations["away"]
	must(r.t, load.ResumeSession(r.daemon.Addr, "away", away.waiting(s), away.take))
}

// forward has the link up until the backlog is gone.
func (r *accountRig) forward() {
	r.mendDisk()
	r.broker.Link.Restore()
	r.restart() // which spares the wait for the uplink's next try
	must(r.t, r.daemon.AwaitDrained())
	for _, name := range []string{"kept", "rolling"} {
		if d := r.destinations[name]; d.owed() > 0 {
			must(r.t, kafka.Read(r.broker.Addr, name, func(record *kgo.Record) { d.take(record.Value) }))
		}
	}
	r.broker.Link.Cut()
}

func (r *accountRig) mendDisk() {
	if r.mend != nil {
		must(r.t, r.mend())
		r.mend, r.readOnly = nil, false
		awaitStatus(r.t, r.daemon, "the disk to work", func(s sluice.Status) bool { return s.Healthy })
	}
}

func (r *accountRig) spoilDisk(readOnly bool) {
	r.mendDisk()
	r.readOnly, r.mend = readOnly, r.volume.Free
	if readOnly {
		r.mend = r.volume.Unprotect
		must(r.t, r.volume.Protect())
	} else {
		fillBesideReserve(r.t, r.volume, r.daemon)
	}
}

// restart is clean, which it cannot be on a disk that takes no write at all.
func (r *accountRig) restart() {
	if r.readOnly {
		r.mendDisk()
	}
	must(r.t, r.daemon.Stop())
	must(r.t, r.daemon.Start())
}

// balance waits until each Destination's figures add up, and returns how many messages are counted as lost.
func (r *accountRig) balance() (lost int) {
	must(r.t, r.daemon.Await("the account to balance", func() error {
		var account struct {
			Losses []struct {
				Where, Outcome string
				Count          int
			}
		}
		var s sluice.Status
		out, _ := r.daemon.CLI("status", "--json", "--config", r.daemon.Config).Output() // it fails while the disk does
		if err := json.Unmarshal(out, &s); err != nil {
			return err
		}
		must(r.t, json.Unmarshal(out, &account))
		lost = 0
		for name, d := range r.destinations {
			own := 0
			for _, l := range account.Losses {
				if l.Outcome == "lost" && strings.HasPrefix(l.Where, d.place) {
					own += l.Count
				}
			}
			if d.owed() != len(d.delivered)+d.waiting(s)+own {
				return fmt.Errorf("%s is owed %d: %d delivered, %d waiting and %d lost, of %+v", name, d.owed(), len(d.delivered), d.waiting(s), own, account)
			}
			lost += own
		}
		return nil
	}))
	return lost
}

func TestWhatWasAcknowledgedIsDeliveredWaitingOrCountedAsLost(t *testing.T) {
	t.Parallel()
	rng, r := seeded(t), startAccountRig(t)
	steps := []struct {
		name string
		run  func()
	}{
		{"consume", r.consume}, {"forward", r.forward}, {"restart", r.restart}, {"restart", r.restart}, {"mend", r.mendDisk}, {"mend", r.mendDisk},
		{"fill the disk", func() { r.spoilDisk(false) }}, {"turn the disk read-only", func() { r.spoilDisk(true) }},
	}
	check := func() (lost int) {
		if lost = r.balance(); lost > 0 {
			_, err := r.daemon.Run("status", "--check")
			wantExitCode(t, 1, err)
			wantProblem(t, r.daemon, "lost")
		}
		return lost
	}
	for range scaled(3, 30) {
		for _, i := range rng.Perm(len(steps)) {
			for _, fleet := range r.fleets {
				r.publish(fleet, 1+rng.IntN(400))
			}
			check()
			t.Log(steps[i].name)
			steps[i].run()
			check()
		}
	}
	r.forward()
	r.consume()
	t.Logf("%d are counted as lost", check())
	for name, d := range r.destinations {
		if lost := d.owed() - len(d.delivered); (lost == 0) != (name == "kept") || d.waiting(r.status()) > 0 {
			t.Errorf("%s lost %d of %d, and has %d waiting", name, lost, d.owed(), d.waiting(r.status()))
		}
	}
}
