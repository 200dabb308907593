//go:build system

package system

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// unforwarded is forwarding with the uplink commented out.
func unforwarded(streamKeys string) string {
	return "[streams.telemetry]\nfilters = ['factory/#']\n" + streamKeys + "\n"
}

func TestTheBacklogOfAnUplinkThatIsCommentedOutOutlastsMaxAge(t *testing.T) {
	t.Parallel()
	eachWayToApply(t, func(t *testing.T, apply func(*testing.T, *sluice.Daemon, string) string) {
		broker := startKafka(t)
		broker.Link.Cut()
		const aged = "max_age = '1ms'"
		config := forwarding(broker.Link.Addr(), "exactly_once", aged)
		daemon := startDaemon(t, sluice.Options{TOML: config})
		fleet := load.NewFleet("factory", 4)
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: 25_000, InFlight: 256, Size: load.MinSize}))

		if refusal := apply(t, daemon, unforwarded(aged)); refusal != "" {
			t.Fatal(refusal)
		}
		wantRecords(t, daemon, "telemetry", 100_000)
		wantProblem(t, daemon, "uplink cloud", "100,000 records")

		// What comes meanwhile is held too, and nothing rests on state.db.
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: 10}))
		daemon.Kill()
		must(t, os.Remove(filepath.Join(daemon.DataDir, "state.db")))
		must(t, daemon.Start())
		wantProblem(t, daemon, "uplink cloud", "100,040 records")

		edit(t, daemon, config)
		broker.Link.Restore()
		must(t, drained(t, daemon, broker, fleet).ExactlyOnce())
		audit(t, daemon)
		awaitStatus(t, daemon, "no problem, and sent records to age out", func(s sluice.Status) bool {
			return len(s.Problems) == 0 && s.Stream("telemetry").Records == 0
		})
	})
}

func TestAFullStreamKeepsTheBacklogOfARemovedReaderUntilItIsReleased(t *testing.T) {
	t.Parallel()
	const stream = shortFullWait + "[streams.telemetry]\nfilters = ['factory/#']\n" + quotaKey
	for who, reader := range map[string]string{
		"uplink cloud": "[uplinks.cloud]\nbrokers = ['" + deadBroker + "']\nforward = [{stream = 'telemetry'}]",
		"bridge hq":    "[bridges.hq]\nurl = 'tcp://" + deadBroker + "'\nforward = [{stream = 'telemetry'}]",
		"route ask":    "[routes.ask]\nfrom_stream = 'telemetry'\nto = 'answers'\nstage = [{rpc = {topic = 'nobody', timeout = '1m'}}]",
	} {
		t.Run(who, func(t *testing.T) {
			t.Parallel()
			daemon := startDaemon(t, sluice.Options{TOML: stream + reader})
			fleet := load.NewFleet("factory", 4)
			publishMiB(t, daemon, fleet, 4, 6)
			edit(t, daemon, stream)
			if fleet.Publish(daemon.Addr, load.Options{Each: 128, InFlight: 16, Size: 8 << 10, V5: true}) == nil {
				t.Error("the Stream took more than it has room for")
			}
			wantRecords(t, daemon, "telemetry", fleet.Acked())
			wantProblem(t, daemon, "the Stream telemetry is full")

			problem := wantProblem(t, daemon, who, "sluice streams release")
			if _, err := daemon.Run("streams", "release", "telemetry"); err == nil || !strings.Contains(err.Error(), "--yes") {
				t.Fatalf("without --yes: %v", err)
			}
			followAdvice(t, daemon, problem, "--yes")
			wantProblem(t, daemon, "stream telemetry", "refused because there was no room")
			_, err := daemon.Run("losses", "ack", "--yes")
			must(t, err)
			must(t, daemon.Stop())
			must(t, daemon.Start())
			publishMiB(t, daemon, fleet, 4, 8)
			if problems := statusOf(t, daemon).Problems; len(problems) > 0 {
				t.Errorf("after the release: %q", problems)
			}
		})
	}
}

func TestAnUplinkThatIsRemovedUnderLoadFinishesAndDoesNotStopTheLine(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	config := shortFullWait + forwarding(broker.Link.Addr(), "exactly_once", quotaKey)
	daemon := startDaemon(t, sluice.Options{TOML: config})
	fleet := load.NewFleet("factory", 4)
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 10}))
	must(t, daemon.AwaitDrained())
	run := startLoad(t, fleet, daemon, load.Options{InFlight: 2, Pause: 5 * time.Millisecond, V5: true})
	awaitMore(t, daemon, 100, "acks", fleet.Acked)
	before := fleet.Acked()
	edit(t, daemon, shortFullWait+unforwarded(quotaKey))
	must(t, run.Finish())

	publishMiB(t, daemon, fleet, 4, 16)
	wantProblem(t, daemon, "uplink cloud")

	edit(t, daemon, config)
	counts := drained(t, daemon, broker, fleet)
	if counts.Lost == 0 || counts.Lost > fleet.Acked()-before {
		t.Errorf("%d were acknowledged before the edit, and Kafka has %+v", before, counts)
	}
	wantGap(t, daemon, counts.Lost)
}

func TestAReloadKeepsWhatAnUplinkHasYetToSendOfARoutesInbox(t *testing.T) {
	t.Parallel()
	config := func(to string) string {
		return fmt.Sprintf(`
[routes.once]
from = ["factory/#"]
to = %q
stage = [{deduplicate = {by = "payload", window = "1h"}}]

[uplinks.cloud]
brokers = [%q]
forward = [{stream = "route.once"}]`, to, deadBroker)
	}
	daemon := startDaemon(t, sluice.Options{TOML: config("a")})
	must(t, load.NewFleet("factory", 1).Publish(daemon.Addr, load.Options{Each: 50, InFlight: 8}))
	awaitStatus(t, daemon, "the route to read its inbox", sluice.Status.Routed)
	edit(t, daemon, config("b"))
	if backlog := statusOf(t, daemon).Backlog(); backlog != 50 {
		t.Errorf("the backlog is %d, want 50", backlog)
	}
}

func TestARouteThatIsCommentedOutAndReturnsLetsNoDuplicatePass(t *testing.T) {
	t.Parallel()
	const stream = "[streams.out]\nfilters = ['out']\n"
	const route = "[routes.once]\nfrom = ['in']\nto = 'out'\nstage = [{deduplicate = {by = 'payload', window = '1h'}}]"
	daemon := startDaemon(t, sluice.Options{TOML: stream + route})
	for range 2 {
		_, err := daemon.Run("pub", "in", "part 17")
		must(t, err)
		awaitStatus(t, daemon, "the route to read its inbox", sluice.Status.Routed)
		wantRecords(t, daemon, "out", 1)
		edit(t, daemon, stream)
		edit(t, daemon, stream+route)
	}
}

func TestAMistypedDataFolderDoesNotHideTheBacklog(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, sluice.Options{TOML: forwarding(deadBroker, "at_least_once", "")})
	must(t, load.NewFleet("factory", 1).Publish(daemon.Addr, load.Options{Each: 70, InFlight: 8}))
	right, err := os.ReadFile(daemon.Config)
	must(t, err)
	restartIn := func(dir string) {
		must(t, daemon.Stop())
		must(t, os.WriteFile(daemon.Config, []byte(strings.Replace(string(right), daemon.DataDir, dir, 1)), 0o600))
		must(t, daemon.Start())
	}
	must(t, os.WriteFile(daemon.Config, []byte(strings.Replace(string(right), daemon.DataDir, daemon.DataDir+"x", 1)), 0o600))
	if out, err := daemon.Run("reload"); !strings.Contains(out, "wait for a restart: gateway.data_dir") {
		t.Fatalf("the reload said %q (%v)", out, err)
	}
	for _, typo := range []string{"x", "x", "y"} {
		restartIn(daemon.DataDir + typo)
		wantProblem(t, daemon, "data_dir was "+daemon.DataDir+",", "70 messages")
	}
	restartIn(daemon.DataDir)
	if status := statusOf(t, daemon); status.Backlog() != 70 || status.HasProblem("data_dir") {
		t.Errorf("back in its folder: %+v", status)
	}

	must(t, daemon.Stop())
	must(t, os.CopyFS(daemon.DataDir+"-moved", os.DirFS(daemon.DataDir)))
	must(t, daemon.Start())
	restartIn(daemon.DataDir + "-moved")
	if status := statusOf(t, daemon); status.Backlog() != 70 || status.HasProblem("data_dir") {
		t.Errorf("in a copy of its folder: %+v", status)
	}
}

func TestARenamedBridgeGetsWhatTheRemoteHeldForItsOldName(t *testing.T) {
	t.Parallel()
	remote := bridgeAddr(t)
	startRemote(t, remote, "")
	config := func(name, keys string) string {
		return fmt.Sprintf("[streams.orders]\nfilters = ['orders']\n[bridges.%s]\nurl = 'tcp://%s'\nsubscribe = [{filter = 'orders'}]\n%s", name, remote, keys)
	}
	daemon := startDaemon(t, sluice.Options{TOML: config("hq", "")})
	awaitBridge(t, daemon, "the bridge to subscribe", bridgeStatus.ready)
	for i, renamed := range []string{config("office", "renamed_from = 'hq'"), config("office", "")} {
		must(t, daemon.Stop())
		bridgePublish(t, remote, "orders", "while it is away")
		must(t, daemon.Configure(renamed))
		must(t, daemon.Start())
		awaitBridge(t, daemon, "the bridge to subscribe", bridgeStatus.ready)
		bridgePublish(t, remote, "orders", fmt.Sprint("last of round ", i))
		must(t, daemon.Await("the last order", func() error {
			if out, err := daemon.Run("tail", "--stream", "orders", "--last", "1", "--no-follow"); !strings.Contains(out, fmt.Sprint("round ", i)) {
				return errors.Join(err, errors.New(out))
			}
			return nil
		}))
		if got := statusOf(t, daemon).Stream("orders").Records; got < int64(2*i+2) {
			t.Fatalf("after round %d, the Stream has %d orders", i, got)
		}
	}
}

func TestABridgeThatTakesOverAnothersBacklogSendsIt(t *testing.T) {
	t.Parallel()
	remote := bridgeAddr(t)
	startRemote(t, remote, "")
	there := startRecorder(t, remote, "#")
	bridge := func(name, addr, keys, filters string) string {
		return fmt.Sprintf("[bridges.%s]\nurl = 'tcp://%s'\n%s\nforward = [{stream = 's', filters = [%s]}]\n", name, addr, keys, filters)
	}
	const stream = "[streams.s]\nfilters = ['f/#']\nmax_age = '1ms'\n"
	daemon := startDaemon(t, sluice.Options{TOML: stream + bridge("hq", deadBroker, "", "'f/a'") + bridge("site", remote, "", "'f/b'")})
	bridgePublish(t, daemon.Addr, "f/a", "waits")
	bridgePublish(t, daemon.Addr, "f/b", "sent")
	there.until(t, "f/b=sent")
	if refusal := tryEdit(t, daemon, stream+bridge("site", remote, "renamed_from = 'hq'", "'f/b'")); removalsIn(refusal) != 1 {
		t.Fatalf("without the other's filter, the refusal is %q", refusal)
	}
	edit(t, daemon, stream+bridge("site", remote, "renamed_from = 'hq'", "'f/a', 'f/b'"))
	bridgePublish(t, daemon.Addr, "f/b", "last")
	if seen := there.until(t, "f/b=last"); !slices.Contains(seen, "f/a=waits") {
		t.Errorf("the remote got %q", seen)
	}
}
