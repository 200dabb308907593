//go:build system

package system

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// deadBroker is an address on which nothing listens.
const deadBroker = "127.0.0.1:1"

func statusOf(t *testing.T, daemon *sluice.Daemon) sluice.Status {
	t.Helper()
	status, err := daemon.Status()
	must(t, err)
	return status
}

// tryEdit saves a config and reloads, and returns why it was refused, or nothing.
func tryEdit(t *testing.T, daemon *sluice.Daemon, toml string) (refusal string) {
	t.Helper()
	must(t, daemon.Configure(toml))
	if _, err := daemon.Run("reload"); err != nil {
		wantExitCode(t, 1, err)
		return err.Error()
	}
	return ""
}

func edit(t *testing.T, daemon *sluice.Daemon, toml string) {
	t.Helper()
	if refusal := tryEdit(t, daemon, toml); refusal != "" {
		t.Fatal(refusal)
	}
}

// tryRestart is tryEdit for a config that is saved while the gateway is stopped.
func tryRestart(t *testing.T, daemon *sluice.Daemon, toml string) (refusal string) {
	t.Helper()
	must(t, daemon.Stop())
	must(t, daemon.Configure(toml))
	must(t, daemon.Start())
	return statusOf(t, daemon).Config.Error
}

// eachWayToApply runs a test with a reload, and with a restart.
func eachWayToApply(t *testing.T, test func(t *testing.T, apply func(*testing.T, *sluice.Daemon, string) string)) {
	t.Helper()
	t.Run("reload", func(t *testing.T) { test(t, tryEdit) })
	t.Run("restart", func(t *testing.T) { test(t, tryRestart) })
}

var (
	removalCount  = regexp.MustCompile(`would (?:delete|pass over|roll back) (?:up to )?([\d,]+)`)
	advisedRemedy = regexp.MustCompile(`with: sluice ([\w :./-]+)`)
)

// removalsIn adds up the messages that a refusal says would go.
func removalsIn(refusal string) (sum int) {
	for _, found := range removalCount.FindAllStringSubmatch(refusal, -1) {
		n, _ := strconv.Atoi(strings.ReplaceAll(found[1], ",", ""))
		sum += n
	}
	return sum
}

// followAdvice runs the command that a refusal or a problem gives, as it is printed.
func followAdvice(t *testing.T, daemon *sluice.Daemon, text string, flags ...string) {
	t.Helper()
	found := advisedRemedy.FindStringSubmatch(text)
	if found == nil {
		t.Fatalf("there is no command in %q", text)
	}
	_, err := process.Output(daemon.CLI(append(strings.Fields(found[1]), flags...)...))
	must(t, err)
}

// publishMiB sends about so many MiB, and every message must be acknowledged.
func publishMiB(t *testing.T, daemon *sluice.Daemon, fleet *load.Fleet, devices, mib int) {
	t.Helper()
	const size = 8 << 10
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: mib << 20 / size / devices, InFlight: 32, Size: size, V5: true}))
}

func wantRecords(t *testing.T, daemon *sluice.Daemon, stream string, want int) {
	t.Helper()
	if got := statusOf(t, daemon).Stream(stream).Records; got != int64(want) {
		t.Fatalf("the Stream %s has %d records, want %d", stream, got, want)
	}
}

func wantProblem(t *testing.T, daemon *sluice.Daemon, words ...string) string {
	t.Helper()
	status := statusOf(t, daemon)
	for _, problem := range status.Problems {
		if (sluice.Status{Problems: []string{problem}}).HasProblem(words...) {
			return problem
		}
	}
	t.Fatalf("no problem has %q: %q", words, status.Problems)
	return ""
}
