//go:build system

package system

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestASizeTypoUnderDropOldestIsRefusedWithTheCountUntilItIsConfirmed(t *testing.T) {
	t.Parallel()
	sized := func(size string) string {
		return forwarding(deadBroker, "at_least_once", "when_full = 'drop_oldest'\nmax_size = '"+size+"'")
	}
	eachWayToApply(t, func(t *testing.T, apply func(*testing.T, *sluice.Daemon, string) string) {
		daemon := startDaemon(t, sluice.Options{TOML: sized("4GiB")})
		// Small rounds that do not compress fill the segments alike in each run.
		fleet := load.NewRandomFleet("factory", 4)
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: 700, InFlight: 2, Size: 8 << 10}))

		refusal := apply(t, daemon, sized("4MiB"))
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: 1}))
		wantRecords(t, daemon, "telemetry", fleet.Acked())
		wantProblem(t, daemon, "streams.telemetry.max_size", "would delete", "sluice reload --confirm")
		_, err := daemon.Run("check")
		wantExitCode(t, 1, err)
		if removalsIn(err.Error()) != removalsIn(refusal) {
			t.Errorf("check says %v, and the daemon %s", err, refusal)
		}

		// A confirmation is for one config, and for one time.
		if other := tryEdit(t, daemon, sized("5MiB")); other == "" {
			t.Fatal("another typo was taken")
		}
		_, err = daemon.Run("reload", "--confirm", refusal[strings.Index(refusal, "--confirm ")+len("--confirm "):][:16])
		wantExitCode(t, 1, err)
		followAdvice(t, daemon, tryEdit(t, daemon, sized("4MiB")))
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: 1}))
		wantRecords(t, daemon, "telemetry", fleet.Acked()-removalsIn(refusal))
		if events, _ := daemon.Run("tail", "--stream", "sluice.ledger", "--offset", "0", "--no-follow"); !strings.Contains(events, "an operator confirmed") {
			t.Errorf("the ledger has only:\n%s", events)
		}
		edit(t, daemon, sized("4GiB"))
		publishMiB(t, daemon, fleet, 4, 8)
		if tryEdit(t, daemon, sized("4MiB")) == "" {
			t.Error("the confirmation was used twice")
		}
	})
}

func TestAGatewayThatRefusesToStartCanBeGivenTheConfirmation(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, sluice.Options{TOML: unforwarded("")})
	fleet := load.NewFleet("factory", 1)
	publishMiB(t, daemon, fleet, 1, 10)
	must(t, daemon.Stop())
	for _, copies := range []string{"last-good", "last-run"} {
		must(t, os.RemoveAll(filepath.Join(daemon.DataDir, copies)))
	}
	must(t, daemon.Configure(unforwarded("max_size = '4MiB'")))
	_, checked := daemon.Run("check")
	wantExitCode(t, 1, checked)
	refused := daemon.Start()
	if refused == nil || removalsIn(refused.Error()) != removalsIn(checked.Error()) {
		t.Fatalf("check says %v, and the start %v", checked, refused)
	}
	followAdvice(t, daemon, refused.Error())
	must(t, daemon.Start())
}

// Each case stores 12 MiB under the first config, which the second would delete from.
func TestEveryKeyThatWouldDeleteWaitingMessagesIsRefused(t *testing.T) {
	t.Parallel()
	const (
		stream  = "[streams.s]\nfilters = ['factory/#']\n"
		queue   = "[queues.q]\nfilters = ['factory/#']\n"
		uplink  = "\n[uplinks.cloud]\nbrokers = ['" + deadBroker + "']\nforward = [{stream = 's'}]\n"
		bridge  = "[bridges.hq]\nurl = 'tcp://" + deadBroker + "'\n[[bridges.hq.forward]]\nstream = 's'\n"
		ask     = "[routes.ask]\nfrom_stream = 's'\nto = 'answers'\nstage = [{rpc = {topic = 'nobody', timeout = '1m'}}]\n"
		small   = "max_size = '4MiB'\n"
		dropOld = "when_full = 'drop_oldest'\n"
	)
	makeQueue := func(t *testing.T, daemon *sluice.Daemon) {
		subscriber, err := load.Subscribe(daemon.Addr, "maker", "$queue/q/factory/#", 1)
		must(t, err)
		subscriber.Close()
	}
	for name, c := range map[string]struct {
		key, from, to string
		prepare       func(*testing.T, *sluice.Daemon)
		// via is a config between the two, which deletes nothing.
		via string
	}{
		"the only copy, by size":  {key: "streams.s.max_size", from: stream, to: stream + small},
		"the only copy, by age":   {key: "streams.s.max_age", from: stream + "max_age = '7d'", to: stream + "max_age = '7ms'"},
		"in two steps":            {key: "streams.s.when_full", from: stream + uplink, via: stream + small + uplink, to: stream + small + dropOld + uplink},
		"a held backlog":          {key: "streams.s.max_size", from: stream + dropOld + uplink, to: stream + dropOld + small},
		"a Stream that returns":   {key: "streams.s.max_size", from: stream, via: "[streams.other]\nfilters = ['x']", to: stream + small},
		"a bridge's filters":      {key: "bridges.hq.forward.filters", from: stream + bridge + "filters = ['factory/#']", to: stream + bridge + "filters = ['factroy/#']"},
		"a route's filters":       {key: "routes.ask.from", from: stream + ask, to: stream + ask + "from = ['factroy/#']"},
		"a Queue, by size":        {key: "queues.q.max_size", from: queue + dropOld, to: queue + dropOld + small},
		"a Queue, by age":         {key: "queues.q.max_age", from: queue + "max_age = '7d'", to: queue + "max_age = '7m'"},
		"dead letters that drop":  {key: "queues.q.max_age", from: queue, to: queue + "max_age = '1ms'\ndead_letter = 'dead'\n[queues.dead]\n" + small + dropOld},
		"a Queue, by last value":  {key: "queues.q.last_value", from: queue, to: queue + "last_value = true"},
		"a client's Queue":        {key: "runtime_queues.max_age", to: "[runtime_queues]\nmax_age = '1ms'", prepare: makeQueue},
		"a client's Queue, taken": {key: "queues.q.max_age", to: queue + "max_age = '1ms'", prepare: makeQueue},
		"sessions": {key: "mqtt.sessions.max_size", to: "[mqtt.sessions]\nmax_size = '16MiB'", prepare: func(t *testing.T, daemon *sluice.Daemon) {
			must(t, load.LeaveSession(daemon.Addr, "mes", "factory/#"))
			publishMiB(t, daemon, load.NewFleet("factory", 1), 1, 12)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			daemon := startDaemon(t, sluice.Options{TOML: c.from})
			if c.prepare != nil {
				c.prepare(t, daemon)
			}
			fleet := load.NewFleet("factory", 1)
			publishMiB(t, daemon, fleet, 1, 12)
			if c.via != "" {
				edit(t, daemon, c.via)
			}
			for _, apply := range []func(*testing.T, *sluice.Daemon, string) string{tryEdit, tryRestart} {
				if refusal := apply(t, daemon, c.to); !strings.Contains(refusal, c.key+":") || removalsIn(refusal) < fleet.Acked()/2 {
					t.Fatalf("with %d messages waiting, the refusal is %q", fleet.Acked(), refusal)
				}
			}
			edit(t, daemon, c.from)
			awaitStatus(t, daemon, "every message to be there", func(s sluice.Status) bool {
				return int(s.Stream("s").Records)+s.Queued("q")+s.MQTT.Waiting >= fleet.Acked()
			})
		})
	}
}

func TestLimitsThatCostNoWaitingMessageAreNotRefused(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	const queue = "[queues.q]\nfilters = ['factory/#']\n"
	config := func(keys string) string { return forwarding(broker.Link.Addr(), "at_least_once", keys) }
	daemon := startDaemon(t, sluice.Options{TOML: config("") + queue})
	fleet := load.NewFleet("factory", 1)
	publishMiB(t, daemon, fleet, 1, 8)
	must(t, daemon.AwaitDrained())

	// Sent records may go, a Queue that refuses deletes nothing, and dead letters are kept.
	edit(t, daemon, config("")+queue+"max_age = '1d'")
	const tight = "max_size = '4MiB'\nmax_age = '1ms'\n"
	edit(t, daemon, config(tight+"when_full = 'drop_oldest'")+queue+tight+"dead_letter = 'late'\n[queues.late]")
	awaitStatus(t, daemon, "the limits to apply", func(s sluice.Status) bool {
		return s.Stream("telemetry").Records == 0 && s.Queued("late") == fleet.Acked()
	})

	// A limit that was in force before a stop is no edit, whatever has aged or filled since.
	const rolling = "[streams.all]\nfilters = ['factory/#']\nmax_size = '4MiB'\nmax_age = '900ms'\n"
	edit(t, daemon, rolling)
	publishMiB(t, daemon, fleet, 1, 8)
	if refusal := tryRestart(t, daemon, rolling); refusal != "" {
		t.Error(refusal)
	}
}

func TestARefusedConfigTrimsNoStreamAndRenamesNoCursor(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	const queue = "[queues.jobs]\nfilters = ['factory/#']\n"
	config := forwarding(broker.Link.Addr(), "at_least_once", "") + queue
	daemon := startDaemon(t, sluice.Options{TOML: config})
	fleet := load.NewFleet("factory", 4)
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 25_000, InFlight: 256, Size: load.MinSize}))
	must(t, daemon.AwaitDrained())
	broker.Link.Cut()

	edited := strings.NewReplacer("[uplinks.cloud]", "[uplinks.hq]\nrenamed_from = 'cloud'", "uplinks.cloud", "uplinks.hq").
		Replace(forwarding(broker.Link.Addr(), "at_least_once", "max_age = '1ms'")) + queue
	for _, fault := range []string{"engine = 'file'", fmt.Sprintf("[amqp]\nlisten = ['tcp://%s']", taken.Addr())} {
		for _, apply := range []func(*testing.T, *sluice.Daemon, string) string{tryEdit, tryRestart} {
			if apply(t, daemon, edited+fault) == "" {
				t.Fatalf("%s was taken", fault)
			}
			wantRecords(t, daemon, "telemetry", 100_000)
			if s := statusOf(t, daemon); s.Backlog() != 0 || len(s.Stream("telemetry").Held) > 0 || s.Queued("jobs") != 100_000 {
				t.Fatalf("after %s, the status is %+v", fault, s)
			}
		}
	}
}

func TestAnUpgradeWithATypoIsCheckedByTheReleasesLastConfig(t *testing.T) {
	t.Parallel()
	released, err := releasedBinary()
	must(t, err)
	current, err := hostBinary()
	must(t, err)
	const bridge = "[bridges.hq]\nurl = 'tcp://" + deadBroker + "'\nforward = [{stream = 'telemetry', filters = ['factory/0']}]\n"
	const queue = bridge + "[queues.q]\nfilters = ['factory/#']\n"
	daemon := startDaemon(t, sluice.Options{Command: []string{released}, TOML: forwarding(deadBroker, "at_least_once", "max_age = '1ms'") + queue})
	must(t, load.NewFleet("factory", 1).Publish(daemon.Addr, load.Options{Each: 40, InFlight: 8}))
	daemon.UseBinary(current)
	typos := unforwarded("max_age = '1ms'") + strings.Replace(queue, "factory/0", "factory/O", 1) + "max_age = '1ms'"
	if refusal := tryRestart(t, daemon, typos); removalsIn(refusal) != 40+40 {
		t.Fatalf("the refusal is %q", refusal)
	}
	edit(t, daemon, unforwarded("max_age = '1ms'")+queue)
	wantProblem(t, daemon, "uplink cloud", "40 records")
}

func TestRecordsThatAreSetAsideCountAsUnsentInAnEdit(t *testing.T) {
	t.Parallel()
	daemon, _, config := startRefusingImages(t, "drop_oldest")
	camera, sensor := load.NewFleet("factory/camera", 1), load.NewFleet("factory/sensor", 1)
	for range 4 {
		publishImages(t, daemon, camera, sensor)
	}
	if refusal := tryEdit(t, daemon, strings.Replace(config, "16MiB", "4MiB", 1)); removalsIn(refusal) < 8 {
		t.Fatalf("with 16 images set aside, the refusal is %q", refusal)
	}
	without, _, _ := strings.Cut(config, "[uplinks.cloud]")
	edit(t, daemon, without)
	followAdvice(t, daemon, wantProblem(t, daemon, "uplink cloud", "16 records"), "--yes")
	edit(t, daemon, config)
	if kept, _ := asideCounts(t, daemon); kept != 0 {
		t.Errorf("%d are still set aside", kept)
	}
}

func TestAnIndexThatWouldPushOutUnsentRecordsIsRefused(t *testing.T) {
	t.Parallel()
	const keys = "when_full = 'drop_oldest'\nmax_size = '4MiB'\n"
	daemon := startDaemon(t, sluice.Options{TOML: forwarding(deadBroker, "at_least_once", keys)})
	must(t, load.NewRandomFleet("factory", 4).Publish(daemon.Addr, load.Options{Each: 25_000, InFlight: 256, Size: load.MinSize}))
	if refusal := tryEdit(t, daemon, forwarding(deadBroker, "at_least_once", keys+"index_keys = true")); !strings.Contains(refusal, "index_keys: this would delete") {
		t.Errorf("the refusal is %q", refusal)
	}
}

func TestALimitThatWaitedForARestartIsCheckedAtThatStart(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, sluice.Options{})
	const small = "[mqtt.sessions]\nmax_size = '16MiB'"
	edit(t, daemon, small)
	must(t, load.LeaveSession(daemon.Addr, "mes", "factory/#"))
	fleet := load.NewFleet("factory", 1)
	publishMiB(t, daemon, fleet, 1, 24)
	must(t, daemon.Stop())
	_, err := daemon.Run("check")
	wantExitCode(t, 1, err)
	must(t, daemon.Start())
	wantProblem(t, daemon, "mqtt.sessions.max_size", "would delete")
	publishMiB(t, daemon, fleet, 1, 1)
	tally := fleet.Tally()
	awaitStatus(t, daemon, "every message to wait", func(s sluice.Status) bool { return s.MQTT.Waiting == fleet.Acked() })
	must(t, load.ResumeSession(daemon.Addr, "mes", fleet.Acked(), tally.Add))
	must(t, tally.Counts().ExactlyOnce())
}
