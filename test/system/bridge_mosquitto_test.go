//go:build system

package system

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/link"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func eachProtocol(t *testing.T, test func(t *testing.T, protocol string)) {
	for _, protocol := range []string{"5", "3.1.1"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			test(t, protocol)
		})
	}
}

// bridging is the config of a Stream "all" and a bridge "b", which more lines follow.
func bridging(url, protocol, more string) string {
	return fmt.Sprintf("[streams.all]\nfilters = ['#']\n[bridges.b]\nurl = %q\nprotocol = %q\n%s\n", url, protocol, more)
}

const (
	forwardAll   = "[[bridges.b.forward]]\nstream = 'all'\n"
	subscribeAll = "[[bridges.b.subscribe]]\nfilter = '#'\n"
)

func newBridgeLink(t *testing.T, target string) *link.Link {
	t.Helper()
	line, err := link.New(target)
	must(t, err)
	t.Cleanup(line.Close)
	return line
}

func TestBridgeBuffersThroughAnOutageAKillAndASilence(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol string) {
		const count = 5000
		addr := bridgeAddr(t)
		line := newBridgeLink(t, addr)
		line.Cut()
		daemon := startDaemon(t, sluice.Options{TOML: bridging("tcp://"+line.Addr(), protocol,
			"keepalive = '2s'\n"+forwardAll+"strip_prefix = 'factory/'\nadd_prefix = 'plants/1/'")})
		bridgePublish(t, daemon.Addr, "factory/press", counting("", count)...)
		awaitBridge(t, daemon, "a backlog", func(s bridgeStatus) bool { return s.State == "down" && s.Forwards[0].Backlog == count })

		startRemote(t, addr, "")
		there := startRecorder(t, addr, "#")
		line.Throttle(40_000)
		line.Restore()
		there.until(t, "plants/1/press=200")
		daemon.Kill()
		must(t, daemon.Start())
		there.until(t, "plants/1/press=400")
		line.Silence()
		awaitBridge(t, daemon, "the silence to be noticed", func(s bridgeStatus) bool { return s.State == "down" })
		line.Throttle(0)
		line.Restore()

		awaitBridge(t, daemon, "the backlog to go", bridgeStatus.drained)
		wantList(t, "Mosquitto", withoutRepeats(there.until(t, fmt.Sprint("plants/1/press=", count-1))), counting("plants/1/press=", count))
		if ledger := strings.Join(streamOf(t, daemon, "sluice.ledger"), "\n"); !strings.Contains(ledger, `"bridge":"b"`) || !strings.Contains(ledger, `"state":"up"`) {
			t.Errorf("the ledger lacks the link's changes:\n%s", ledger)
		}
	})
}

func TestBridgeLosesNothingInwardToPowerCuts(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol string) {
		const count = 6000
		addr, volume := bridgeAddr(t), newDisk(t, 128<<20)
		startRemote(t, addr, "")
		// The line paces the acks, so that each cut falls in mid-flow.
		line := newBridgeLink(t, addr)
		daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: bridging("tcp://"+line.Addr(), protocol,
			"[[bridges.b.subscribe]]\nfilter = 'dispatch/1/#'\nstrip_prefix = 'dispatch/1/'\nadd_prefix = 'orders/'")})
		awaitBridge(t, daemon, "the subscription", bridgeStatus.ready)
		must(t, daemon.Stop())

		line.Throttle(4000)
		var want []string
		for cut := range 3 {
			// Each start has new messages, however far the last one got before its cut.
			bridgePublish(t, addr, fmt.Sprint("dispatch/1/", cut), counting("", count)...)
			want = append(want, counting(fmt.Sprintf("orders/%d=", cut), count)...)
			must(t, daemon.Start())
			awaitBridge(t, daemon, "some messages", func(s bridgeStatus) bool { return s.Subscriptions[0].Received > 100 })
			cutPower(t, volume, daemon)
		}
		line.Throttle(0)
		must(t, daemon.Start())
		here := startRecorder(t, daemon.Addr, "orders/last")
		bridgePublish(t, addr, "dispatch/1/last", "")
		here.until(t, "orders/last=")
		wantList(t, "the Stream", withoutRepeats(streamOf(t, daemon, "all")), append(want, "orders/last="))
	})
}

func TestBridgeCarriesEverythingBothWaysOnce(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol string) {
		addr := bridgeAddr(t)
		startRemote(t, addr, "")
		there := startRecorder(t, addr, "#")
		daemon := startDaemon(t, sluice.Options{TOML: bridging("tcp://"+addr, protocol, forwardAll+subscribeAll)})
		var want []string
		for round := range 2 {
			awaitBridge(t, daemon, "the subscription", bridgeStatus.ready)
			ours, theirs := fmt.Sprint("ours/", round), fmt.Sprint("theirs/", round)
			bridgePublish(t, daemon.Addr, ours, counting("", 100)...)
			there.until(t, ours+"=99")
			bridgePublish(t, addr, theirs, counting("", 100)...)
			awaitBridge(t, daemon, "both ways to be done", func(s bridgeStatus) bool { return s.Subscriptions[0].Received >= 100 && s.drained() })
			want = slices.Concat(want, counting(ours+"=", 100), counting(theirs+"=", 100))
			wantList(t, "the Stream", streamOf(t, daemon, "all"), want)
			must(t, daemon.Start())
		}
		bridgePublish(t, daemon.Addr, "last", "")
		wantList(t, "Mosquitto", there.until(t, "last="), append(want, "last="))
	})
}

func TestBridgeSetsAsideWhatMosquittoWillNotTake(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol string) {
		addr := bridgeAddr(t)
		startRemote(t, addr, "max_packet_size 1000")
		there := startRecorder(t, addr, "#")
		daemon := startDaemon(t, sluice.Options{TOML: bridging("tcp://"+addr, protocol, forwardAll)})
		bridgePublish(t, daemon.Addr, "t", "before", strings.Repeat("x", 2000), "after")
		f := awaitBridge(t, daemon, "the backlog to go", bridgeStatus.drained).Forwards[0]
		if f.SetAside != 1 || len(f.Gaps) != 1 || f.Gaps[0].First != 1 || f.Gaps[0].Next != 2 {
			t.Errorf("the forward is %+v", f)
		}
		wantList(t, "Mosquitto", withoutRepeats(there.until(t, "t=after")), []string{"t=before", "t=after"})
	})
}

func TestBridgeFollowsAReloadAndRefusesWhatItCannotHold(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol string) {
		addr := bridgeAddr(t)
		startRemote(t, addr, "")
		config := func(filter string) string {
			return bridging("tcp://"+addr, protocol, fmt.Sprintf("max_packet_size = '1KiB'\n[[bridges.b.subscribe]]\nfilter = %q", filter))
		}
		daemon := startDaemon(t, sluice.Options{TOML: config("old/#")})
		here := startRecorder(t, daemon.Addr, "#")
		awaitBridge(t, daemon, "the subscription", bridgeStatus.ready)
		bridgePublish(t, addr, "old/t", "kept")
		here.until(t, "old/t=kept")

		must(t, daemon.Configure(config("new/#")))
		must(t, daemon.Signal(syscall.SIGHUP))
		awaitBridge(t, daemon, "the new subscription", func(s bridgeStatus) bool { return s.Subscriptions[0].Filter == "new/#" && s.ready() })
		bridgePublish(t, addr, "old/t", "unwanted")
		bridgePublish(t, addr, "new/t", strings.Repeat("x", 2000), "last")
		wantList(t, "the gateway", here.until(t, "new/t=last"), []string{"old/t=kept", "new/t=last"})
		if s := awaitBridge(t, daemon, "the link", bridgeStatus.ready); s.Refused != 1 {
			t.Errorf("only the large message should be refused, and the status is %+v", s)
		}
	})
}

func TestBridgeLogsInOverMutualTLSAndWaitsForItsRights(t *testing.T) {
	t.Parallel()
	dir, plain, secure := scratchDir(t), bridgeAddr(t), bridgeAddr(t)
	set, err := certs.New(dir)
	must(t, err)
	passwords, acl := filepath.Join(dir, "passwords"), filepath.Join(dir, "acl")
	const looking = "topic read #\n"
	must(t, os.WriteFile(acl, []byte(looking), 0o600))
	host, port, _ := net.SplitHostPort(secure)
	must(t, install.Programs("mosquitto"))
	must(t, process.Run("mosquitto_passwd", "-b", "-c", passwords, "line-1", "right"))
	remote := startRemote(t, plain, fmt.Sprintf(
		"listener %s %s\ncafile %s\ncertfile %s\nkeyfile %s\nrequire_certificate true\npassword_file %s\nacl_file %s",
		port, host, set.CA, set.Server.Cert, set.Server.Key, passwords, acl))
	there := startRecorder(t, plain, "#")

	config := func(password, pair string) string {
		return bridging("tls://"+secure, "5", fmt.Sprintf("username = 'line-1'\npassword = %q\n[bridges.b.tls]\nca_file = %q\n%s\n%s", password, set.CA, pair, forwardAll))
	}
	pair := fmt.Sprintf("cert_file = %q\nkey_file = %q", set.Client.Cert, set.Client.Key)
	daemon := newDaemon(t, sluice.Options{})
	for cause, toml := range map[string]string{"check tls.cert_file": config("right", ""), "check username and password": config("wrong", pair)} {
		must(t, daemon.Configure(toml))
		must(t, daemon.Start())
		bridgePublish(t, daemon.Addr, "t", "waiting")
		awaitBridge(t, daemon, cause, func(s bridgeStatus) bool { return strings.Contains(s.Error, cause) })
		must(t, daemon.Stop())
	}
	must(t, daemon.Configure(config("right", pair)))
	must(t, daemon.Start())
	awaitBridge(t, daemon, "a pause", func(s bridgeStatus) bool { return strings.Contains(s.Forwards[0].Paused, "not authorized") })

	must(t, os.WriteFile(acl, []byte(looking+"user line-1\ntopic write #\n"), 0o600))
	must(t, remote.Signal(syscall.SIGHUP))
	bridgePublish(t, daemon.Addr, "t", "last")
	wantList(t, "Mosquitto", there.until(t, "t=last"), []string{"t=waiting", "t=waiting", "t=last"})
}

func TestSubscribersGetOnceWhatABridgeCannotStore(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol string) {
		addr, volume := bridgeAddr(t), newDisk(t, 96<<20)
		remoteLog := filepath.Join(scratchDir(t), "log")
		startRemote(t, addr, "log_type all\nlog_dest file "+remoteLog)
		daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: shortFullWait + bridging("tcp://"+addr, protocol, subscribeAll)})
		awaitBridge(t, daemon, "the subscription", bridgeStatus.ready)
		here := startRecorder(t, daemon.Addr, "t")
		must(t, volume.Protect())
		bridgePublish(t, addr, "t", counting("", 10)...)
		here.until(t, "t=9")
		awaitStatus(t, daemon, "the remote to send them again", func(sluice.Status) bool {
			log, _ := os.ReadFile(remoteLog)
			return strings.Count(string(log), "(d1, q1") >= 10
		})
		bridgePublish(t, addr, "t", "10")
		here.until(t, "t=10") // so the resends before it have been refused

		must(t, volume.Unprotect())
		awaitStatus(t, daemon, "the resends", func(s sluice.Status) bool { return s.Stream("all").Records == 11 })
		bridgePublish(t, addr, "t", "11")
		wantList(t, "the subscriber", here.until(t, "t=11"), counting("t=", 12))
		awaitStatus(t, daemon, "the last", func(s sluice.Status) bool { return s.Stream("all").Records == 12 })
		wantList(t, "the Stream", streamOf(t, daemon, "all"), counting("t=", 12))
	})
}
