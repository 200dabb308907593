//go:build system

package system

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// missingCommand gives the command with a flag that the problem of missing records advises.
func missingCommand(t *testing.T, daemon *sluice.Daemon, flag string, words ...string) []string {
	t.Helper()
	status, err := daemon.Status()
	must(t, err)
	command := regexp.MustCompile("`sluice (resend [^`]*" + flag + ") --config [^`]+`").FindStringSubmatch(strings.Join(status.Problems, "\n"))
	if !status.HasProblem(words...) || command == nil {
		t.Fatalf("want a problem with %q and a command; the problems are %q", words, status.Problems)
	}
	t.Log(status.Problems)
	return strings.Fields(command[1])
}

func wantNothingMissing(t *testing.T, daemon *sluice.Daemon) {
	t.Helper()
	status, err := daemon.Status()
	must(t, err)
	if status.HasProblem("may lack") {
		t.Fatalf("the problems are %q", status.Problems)
	}
}

func TestTopicThatIsMadeAgainIsAProblemUntilItsRecordsAreResent(t *testing.T) {
	t.Parallel()
	eachDelivery(t, func(t *testing.T, delivery string) {
		broker := startKafka(t)
		daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Link.Addr(), delivery, "shards = 2")})
		fleet := load.NewFleet("factory", 4)
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: 25}))
		must(t, daemon.AwaitDrained())
		must(t, broker.Admin(func(ctx context.Context, admin *kadm.Client) error {
			_, err := admin.DeleteTopic(ctx, "telemetry")
			return err
		}))
		must(t, daemon.Await("the topic to go", func() error {
			if kafka.Read(broker.Addr, "telemetry", func(*kgo.Record) {}) == nil {
				return errors.New("it can still be read")
			}
			return nil
		}))
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: 5}))
		must(t, daemon.AwaitDrained())
		missingCommand(t, daemon, "--missing", "100 records", "made again")

		must(t, daemon.Stop())
		must(t, daemon.Start())
		resend := missingCommand(t, daemon, "--missing", "100 records", "made again")
		awaitStatus(t, daemon, "the link", func(s sluice.Status) bool { return s.Uplinks[0].State == "up" })
		operate(t, daemon, resend...)
		wantNothingMissing(t, daemon)
		if counts := drained(t, daemon, broker, fleet); counts.Delivered != 120 {
			t.Errorf("%+v", counts)
		}
		audit(t, daemon)
	})
}

func TestMaxAgeSparesWhatWentToAMistypedTopic(t *testing.T) {
	t.Parallel()
	_, addr := fakeKafka(t, "cloud")
	// The other Stream shows when max_age has passed.
	good := "[streams.other]\nfilters = ['other/#']\nmax_age = '1s'\n" + forwarding(addr, "at_least_once", "max_age = '1s'")
	daemon := startDaemon(t, sluice.Options{TOML: good})
	fleet := load.NewFleet("factory", 1)
	for _, config := range []string{good, good + "topic = 'telemetyr'", good} {
		must(t, daemon.Configure(config))
		operate(t, daemon, "reload")
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: 10}))
		must(t, daemon.AwaitDrained())
	}
	for range 2 {
		must(t, load.NewFleet("other", 1).Publish(daemon.Addr, load.Options{Each: 1}))
		awaitStatus(t, daemon, "max_age to pass", func(s sluice.Status) bool { return s.Stream("other").Records == 0 })
	}
	operate(t, daemon, missingCommand(t, daemon, "--missing", "To send 10 again")...)
	awaitStatus(t, daemon, "max_age to apply again", func(s sluice.Status) bool { return s.Stream("telemetry").Records == 0 })
}

func TestTypoThatLeadsToAWorkingPlaceLeavesNoRecordOutInSilence(t *testing.T) {
	t.Parallel()
	eachDelivery(t, func(t *testing.T, delivery string) {
		t.Parallel()
		_, right := fakeKafka(t, "right")
		_, wrong := fakeKafka(t, "wrong")
		good := forwarding(right, delivery, "")
		daemon := startDaemon(t, sluice.Options{TOML: good})
		fleet := load.NewFleet("factory", 1)
		edit := func(config string, messages int) {
			t.Helper()
			must(t, daemon.Configure(config))
			operate(t, daemon, "reload")
			awaitStatus(t, daemon, "the link", func(s sluice.Status) bool { return s.Uplinks[0].State == "up" })
			if messages > 0 {
				must(t, fleet.Publish(daemon.Addr, load.Options{Each: messages}))
				must(t, daemon.AwaitDrained())
			}
		}
		edit(good, 10)
		edit(forwarding(wrong, delivery, ""), 0)
		edit(good, 10)
		wantNothingMissing(t, daemon)

		edit(forwarding(wrong, delivery, ""), 3)
		missingCommand(t, daemon, "--missing", "20 records", "cluster right", "wrong")
		edit(good, 10)
		edit(good+"topic = 'telemetyr'", 4)
		edit(good, 10)
		operate(t, daemon, missingCommand(t, daemon, "--missing", "7 records", "telemetyr")...)
		wantNothingMissing(t, daemon)
		tally := fleet.Tally()
		must(t, kafka.Read(right, "telemetry", func(r *kgo.Record) { tally.Add(r.Value) }))
		if counts := tally.Counts(); counts.Delivered != fleet.Acked() {
			t.Errorf("%+v", counts)
		}

		// A move that is meant needs a word from the operator, once.
		edit(good+"topic = 'plant'", 1)
		dismiss := missingCommand(t, daemon, "--dismiss", "47 records")
		_, err := daemon.Run(dismiss...)
		wantExitCode(t, 1, err)
		operate(t, daemon, append(dismiss, "--yes")...)
		daemon.Kill()
		must(t, daemon.Start())
		wantNothingMissing(t, daemon)
	})
}
