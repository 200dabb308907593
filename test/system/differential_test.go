//go:build system

package system

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

var diffPatience = flag.Duration("differential-patience", wait.Timeout, "how long Sluice has to send what Mosquitto sent")

// The same random scripts run against Mosquitto and Sluice, a step at a time. After each step every client
// must have got the same from both, but for the rules in differential_rules_test.go.
func TestDifferential_ClientsGetWhatMosquittoGives(t *testing.T) {
	t.Parallel()
	random, accounts := seeded(t), diffAccounts(t)
	mixes := [][]byte{{mqtt31}, {mqtt311}, {mqtt5}, {mqtt31, mqtt311, mqtt5}, {mqtt5}, {mqtt311, mqtt5}}
	used := map[diffRule]int{}
	for i := range scaled(6, 120) {
		versions := mixes[i%len(mixes)]
		script := diffScript(rand.New(rand.NewPCG(random.Uint64(), 0)), versions, 400)
		agreed := t.Run(fmt.Sprint(i), func(t *testing.T) {
			run := newDiffRun(t, accounts, *diffPatience)
			done, err := run.play(script)
			if err != nil {
				t.Errorf("under protocol levels %v, at step %d: %v\n\n%s", versions, done, err, diffShorten(t, accounts, script[:done], run))
			}
			for rule, n := range run.used {
				used[rule] += n
			}
		})
		if !agreed {
			return
		}
	}
	t.Logf("the rules were used this often: %v", used)
}

// diffShorten leaves out the steps that a difference does not need, and tells what remains. It has little
// patience, since the test has failed whatever it finds.
func diffShorten(t *testing.T, accounts string, script []diffStep, failed *diffRun) string {
	const patience, effort = 100 * time.Millisecond, time.Minute
	story, deadline := strings.Join(failed.story, "\n"), time.Now().Add(effort)
	stillDiffers := func(shorter []diffStep) (differs bool) {
		t.Run("shorter", func(t *testing.T) {
			run := newDiffRun(t, accounts, patience)
			done, err := run.play(shorter)
			if differs = err != nil; differs {
				script, story = shorter[:done], strings.Join(run.story, "\n")+"\n"+err.Error()
			}
		})
		return differs
	}
	for device := range diffRoles {
		stillDiffers(slices.DeleteFunc(slices.Clone(script), func(s diffStep) bool { return s.device == device }))
	}
	for size := len(script) / 2; size > 0; size /= 2 {
		for at := 0; at < len(script) && time.Now().Before(deadline); {
			if !stillDiffers(slices.Concat(script[:at], script[min(at+size, len(script)):])) {
				at += size
			}
		}
	}
	return "The shortest sequence that was found:\n" + story
}

// diffAccounts returns a folder with a password file and an ACL file, which both brokers read.
func diffAccounts(t *testing.T) string {
	t.Helper()
	must(t, install.Programs("mosquitto"))
	dir := scratchDir(t)
	must(t, errors.Join(os.WriteFile(filepath.Join(dir, "acl"), []byte(diffACL), 0o600), os.WriteFile(filepath.Join(dir, "passwd"), nil, 0o600)))
	for _, user := range []string{"plant", "line"} {
		must(t, process.Run("mosquitto_passwd", "-b", filepath.Join(dir, "passwd"), user, diffPassword))
	}
	return dir
}

// diffStartBrokers returns the addresses of two that are new. Their windows are wide, so that only a client's own is ever full.
func diffStartBrokers(t *testing.T, accounts string) (mosquitto, ours string) {
	t.Helper()
	passwd, acl := filepath.Join(accounts, "passwd"), filepath.Join(accounts, "acl")
	mosquitto = bridgeAddr(t)
	startRemote(t, mosquitto, fmt.Sprintf("password_file %s\nacl_file %s\nmax_inflight_messages 4096\nmax_queued_messages 10000\nallow_duplicate_messages true", passwd, acl))
	daemon := startDaemon(t, sluice.Options{
		TOML: fmt.Sprintf("max_inflight = 4096\n[storage]\nwrite_budget = \"off\"\n[auth]\npassword_file = %q\nacl_file = %q", passwd, acl),
	})
	return mosquitto, daemon.Addr
}

func TestDifferential_EachRuleIsInTheDocs(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/mosquitto-differences.md")
	must(t, err)
	rows := map[diffRule]bool{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z0-9-]+)` \\| [^|]+ \\| [^|]+ \\| [^|]+ \\|$").FindAllSubmatch(page, -1) {
		rows[diffRule(row[1])] = true
	}
	if got, want := slices.Sorted(maps.Keys(rows)), slices.Sorted(slices.Values(diffRules)); !slices.Equal(got, want) {
		t.Errorf("the page has a row with a reason for\n%v\nand the test has the rules\n%v", got, want)
	}
}
