//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/uaserver"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// wantUACounts fails unless each reading is a count at its own time and no lower than the one before, or a lone bad one.
func wantUACounts(t *testing.T, readings []uaReading) {
	t.Helper()
	highest := 0
	for i, r := range readings {
		var n int
		if r.isBad() && (i == 0 || !readings[i-1].isBad()) {
			continue
		}
		if json.Unmarshal(r.Value, &n) != nil || r.String() != uaCount(n).String() || n < highest {
			t.Fatalf("reading %d is wrong, old or a second bad one: %v", i, readings)
		}
		highest = n
	}
}

func TestOPCUAHangsAndRestartsGiveNoWrongValue(t *testing.T) {
	t.Parallel()
	eachUAStack(t, func(t *testing.T, stack uaserver.Stack) {
		ids, dir := uaIDs(t), scratchDir(t)
		var peer *uaserver.Peer
		var server *uaserver.Server
		newPeer := func() {
			var err error
			peer, err = uaserver.Start(stack, dir)
			must(t, err)
			t.Cleanup(peer.Kill)
		}
		set := func(n int) {
			setUACount(t, server, "a", n)
			setUACount(t, server, "b", n)
		}
		serve := func(options uaserver.Options, n int) {
			var err error
			server, err = peer.New(options)
			must(t, err)
			set(n)
			must(t, server.Listen())
		}
		newPeer()
		serve(uaserver.Options{Identity: ids.selfSigned}, 1)
		config := func(id *uaserver.Identity) string {
			table := uaSource("oven", server, "a b", uaPin(id), uaPassword, "interval = '100ms'\ntimeout = '3s'")
			return uaStream + strings.Replace(table, "nsu="+uaserver.Namespace+";s=b", "ns=2;s=b", 1)
		}
		daemon := startDaemon(t, sluice.Options{TOML: config(ids.selfSigned)})
		points := []string{"oven/a", "oven/b"}
		awaitDown := func(words ...string) uaReadings {
			t.Helper()
			awaitStatus(t, daemon, "the problem", func(s sluice.Status) bool { return s.HasProblem(append(words, "opcua oven is down")...) })
			return awaitUAReadings(t, daemon, "bad readings", uaReading.isBad, points...)
		}
		awaitValues := func(n int) {
			t.Helper()
			all := awaitUACount(t, daemon, n, points...)
			for _, point := range points {
				wantUACounts(t, all[point])
			}
		}
		awaitUp := func(n int) {
			t.Helper()
			awaitValues(n)
			awaitNoUAProblem(t, daemon)
		}
		awaitUp(1)

		t.Log("the server hangs, and goes on with the same values")
		must(t, peer.Signal(syscall.SIGSTOP))
		awaitDown()
		must(t, peer.Signal(syscall.SIGCONT))
		awaitUp(1)
		set(2)
		awaitUp(2)

		t.Log("it is killed, and returns with other variables at the namespace's old index")
		peer.Kill()
		awaitDown()
		newPeer()
		serve(uaserver.Options{Identity: ids.selfSigned, Addr: server.Addr, Decoy: true}, 3)
		awaitValues(3)
		awaitStatus(t, daemon, "the advice", func(s sluice.Status) bool { return s.HasProblem("opcua oven", "nsu=") && !s.HasProblem("is down") })

		t.Log("it shuts down, and returns with another certificate")
		must(t, server.Stop())
		serve(uaserver.Options{Identity: ids.signed, Addr: server.Addr}, 4)
		all := awaitDown(ids.signed.Fingerprint)
		if logins := uaLogins(t, server); len(logins) > 0 || strings.Contains(fmt.Sprint(all), uaCount(4).String()) {
			t.Fatalf("the unknown server got the logins %q, and gave %v", logins, all)
		}
		must(t, daemon.Configure(config(ids.signed)))
		_, err := daemon.Run("reload")
		must(t, err)
		awaitUp(4)
	})
}

// A renewal that a busy test machine makes too late ends the session, so the test waits for one that lasts.
func TestOPCUASessionOutlastsItsSecureChannelsKeys(t *testing.T) {
	t.Parallel()
	eachUAStack(t, func(t *testing.T, stack uaserver.Stack) {
		const lifetime = 5 * time.Second
		server := startUAServer(t, stack, uaserver.Options{ChannelLifetime: lifetime})
		daemon := startDaemon(t, sluice.Options{TOML: uaStream + uaSource("oven", server, "n", uaPin(server.Identity))})
		n, sessions, since := 1, 0, time.Now()
		must(t, wait.Until("a session that outlasts two renewals", func() error {
			n++
			setUACount(t, server, "n", n)
			age := time.Since(since)
			wantUACounts(t, awaitUACount(t, daemon, n, "oven/n")["oven/n"])
			if logins := len(uaLogins(t, server)); logins != sessions {
				sessions, since, age = logins, time.Now(), 0
			}
			if age < lifetime*8/5 {
				return fmt.Errorf("session %d is %v old", sessions, age)
			}
			return nil
		}))
	})
}
