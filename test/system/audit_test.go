//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// An auditVerdict is part of `sluice audit --json`.
type auditVerdict struct {
	OK      bool
	Verdict string
	Missing []struct {
		Outcome, Cause string
		Count          int64
	}
	Unvouched []struct{ Reason string }
	Warnings  []string
}

// verdictOf runs an audit that must exit 0.
func verdictOf(t *testing.T, daemon *sluice.Daemon, args ...string) auditVerdict {
	t.Helper()
	out, err := process.Output(daemon.CLI(slices.Concat([]string{"audit", "--json", "--config", daemon.Config}, args)...))
	must(t, err)
	var verdicts [1]auditVerdict
	must(t, json.Unmarshal(out, &verdicts))
	return verdicts[0]
}

func TestNoAuditSaysOKAfterRefusalsAndARestart(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	broker.Link.Cut()
	daemon := startDaemon(t, sluice.Options{TOML: shortFullWait + forwarding(broker.Link.Addr(), "exactly_once", "max_size = '4MiB'")})
	fleet := load.NewFleet("factory", 4)
	before := time.Now().Add(-time.Minute).Format(time.RFC3339)
	publishUntilRefused(t, daemon, fleet)
	operate(t, daemon, "losses", "ack", "--yes")
	must(t, daemon.Stop())
	broker.Link.Restore()
	must(t, daemon.Start())
	must(t, daemon.AwaitDrained())

	want := fmt.Sprintf("{false refused [{refused no_room %d}] [] []}", fleet.Refused())
	check := func(args ...string) {
		t.Helper()
		if got := fmt.Sprint(verdictOf(t, daemon, args...)); got != want {
			t.Errorf("audit %v gave %s, want %s", args, got, want)
		}
		_, err := daemon.Run(append([]string{"audit", "--strict"}, args...)...)
		wantExitCode(t, 1, err)
		if got := verdictOf(t, daemon, append(args, "--strict", "--until", before)...); got.Verdict != "ok" {
			t.Errorf("the time before the refusals gave %+v", got)
		}
	}
	check()
	must(t, daemon.Stop())
	check()
	check("--all")
}

func TestAuditDoesNotVouchForTheLastReleaseWhichIgnoresTheAccount(t *testing.T) {
	t.Parallel()
	old, err := releasedBinary()
	must(t, err)
	present, err := hostBinary()
	must(t, err)
	broker := startKafka(t)
	daemon := newDaemon(t, sluice.Options{TOML: forwarding(broker.Addr, "exactly_once", "")})
	fleet := load.NewFleet("factory", 2)
	runAs := func(binary, want string) {
		t.Helper()
		daemon.UseBinary(binary)
		must(t, daemon.Start())
		must(t, startLoad(t, fleet, daemon, load.Options{Each: 20}).Wait())
		must(t, drained(t, daemon, broker, fleet).ExactlyOnce())
		must(t, daemon.Stop())
		daemon.UseBinary(present)
		if got := fmt.Sprint(verdictOf(t, daemon, "--all", "--strict")); got != want {
			t.Errorf("the audit gave %s, want %s", got, want)
		}
		if got := verdictOf(t, daemon); got.Verdict != "unvouched" {
			t.Errorf("on the gateway, the audit gave %+v", got)
		}
		daemon.UseBinary(old)
		if got := verdictOf(t, daemon, "--all"); !got.OK || len(got.Warnings) > 0 {
			t.Errorf("the last release's audit gave %+v", got)
		}
	}
	runAs(old, "{true unvouched [] [{no_account}] []}")
	runAs(present, "{true unvouched [] [{earlier_release}] []}")
}
