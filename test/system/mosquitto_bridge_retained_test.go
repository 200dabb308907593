//go:build system

package system

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// bridgingState is the config of a bridge that carries s/# both ways, and of a Stream "all" that keeps it.
func bridgingState(addr, protocol string) string {
	return strings.Replace(bridging("tcp://"+addr, protocol, forwardAll+"[[bridges.b.subscribe]]\nfilter = 's/#'"), "['#']", "['s/#']", 1)
}

func TestBridgeKeepsRetainedMessagesAlike(t *testing.T) {
	t.Parallel()
	const anotherSluice = "Sluice"
	for _, c := range [][2]string{
		{"3.1.1", "Mosquitto"}, {"5", "Mosquitto"}, {"3.1.1", anotherSluice}, {"5", anotherSluice},
		{"3.1.1", refusesBridges}, {"3.1.1", hangsUpOnBridges}, {"3.1.1", ignoresBridges},
	} {
		protocol, kind := c[0], c[1]
		t.Run(protocol+" "+kind, func(t *testing.T) {
			t.Parallel()
			addr := bridgeAddr(t)
			if kind == anotherSluice {
				addr = startDaemon(t, sluice.Options{ID: "hub"}).Addr
			} else {
				startRemote(t, addr, "")
			}
			target := addr
			if kind != anotherSluice && kind != "Mosquitto" {
				target = startPlainBroker(t, addr, kind)
			}
			line, there := newBridgeLink(t, target), bridgeEnd{t, addr}
			there.send(1, true, "s/a=1 s/b=1 s/c=1 s/d=1 s/e=1 s/f=1")
			remoteSaw := startRecorder(t, addr, "s/ours")
			daemon := startDaemon(t, sluice.Options{TOML: bridgingState(line.Addr(), protocol)})
			here := bridgeEnd{t, daemon.Addr}
			alike := func(want string) {
				t.Helper()
				awaitRetained(t, "s/#", want, here, there)
				awaitBridge(t, daemon, "the backlog to go", bridgeStatus.drained)
			}
			alike("s/a=1 s/b=1 s/c=1 s/d=1 s/e=1 s/f=1")
			stored := "s/a=1 s/b=1 s/c=1 s/d=1 s/e=1 s/f=1"

			// While the link is up, each end changes, adds and deletes.
			here.send(1, true, "s/ours=1")
			remoteSaw.until(t, "s/ours=1")
			there.send(1, true, "s/a=2 s/b= s/new=1")
			alike("s/a=2 s/c=1 s/d=1 s/e=1 s/f=1 s/new=1 s/ours=1")
			stored += " s/ours=1 s/a=2 s/b= s/new=1"

			// And so while it is down. No session holds what is sent at QoS 0.
			must(t, daemon.Stop())
			line.Cut()
			must(t, daemon.Start())
			there.send(1, true, "s/a=3 s/a=4")
			there.send(0, true, "s/c=2 s/d=")
			here.send(1, true, "s/e= s/f=2 s/ours=2")
			line.Restore()
			alike("s/a=4 s/c=2 s/f=2 s/new=1 s/ours=2")
			stored += " s/a=3 s/a=4 s/c=2 s/d= s/e= s/f=2 s/ours=2"

			// A restart stores nothing again, and a true repeat is no replay and no echo.
			must(t, daemon.Stop())
			there.send(0, true, "s/z=1")
			must(t, daemon.Start())
			alike("s/a=4 s/c=2 s/f=2 s/new=1 s/ours=2 s/z=1")
			hereSaw := startRecorder(t, daemon.Addr, "s/#")
			here.send(1, false, "s/ours=event")
			remoteSaw.until(t, "s/ours=event")
			there.send(1, true, "s/a=4")
			there.send(1, false, "s/last=1")
			hereSaw.until(t, "s/last=1")
			stored += " s/z=1 s/ours=event s/a=4 s/last=1"
			if kind == "Mosquitto" || kind == anotherSluice {
				there.send(1, false, "s/ours=event s/last=2")
				hereSaw.until(t, "s/last=2")
				stored += " s/ours=event s/last=2"
			}
			alike("s/a=4 s/c=2 s/f=2 s/new=1 s/ours=2 s/z=1")
			wantInAnyOrder(t, "the Stream", streamOf(t, daemon, "all"), stored)
			there.send(1, false, "s/ours=end")
			sent := slices.Compact(remoteSaw.until(t, "s/ours=end")) // the test itself repeated the event
			wantList(t, "the remote", sent, []string{"s/ours=1", "s/ours=2", "s/ours=event", "s/ours=end"})
		})
	}
}

func TestBridgeStoresNothingTwiceFromAReplayThatWasCutShort(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol string) {
		addr := bridgeAddr(t)
		startRemote(t, addr, "")
		var want []string
		for i := range 600 {
			want = append(want, fmt.Sprintf("s/%d=1", i))
		}
		line, there := newBridgeLink(t, addr), bridgeEnd{t, addr}
		there.send(1, true, strings.Join(want, " "))
		daemon := startDaemon(t, sluice.Options{TOML: bridgingState(line.Addr(), protocol)})
		awaitBridge(t, daemon, "the first replay", func(s bridgeStatus) bool { return s.Subscriptions[0].Received == len(want) })
		must(t, daemon.Stop())

		// The line paces the acks, so that the cut falls within the replay.
		line.Throttle(300)
		before := line.Received()
		must(t, daemon.Start())
		must(t, wait.Until("a replay", func() error {
			if line.Received() < before+100 {
				return errors.New("it has not begun")
			}
			return nil
		}))
		line.Cut()
		awaitBridge(t, daemon, "the cut", func(s bridgeStatus) bool { return s.State == "down" })
		must(t, daemon.Stop())
		line.Throttle(0)
		line.Restore()

		there.send(0, true, "s/new=1")
		must(t, daemon.Start())
		here := startRecorder(t, daemon.Addr, "s/last")
		awaitRetained(t, "s/new", "s/new=1", bridgeEnd{t, daemon.Addr})
		there.send(1, false, "s/last=1")
		here.until(t, "s/last=1")
		wantInAnyOrder(t, "the Stream", streamOf(t, daemon, "all"), strings.Join(want, " ")+" s/new=1 s/last=1")
	})
}

func TestBridgeSettlesATopicThatBothEndsChanged(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol string) {
		addr := bridgeAddr(t)
		startRemote(t, addr, "")
		line := newBridgeLink(t, addr)
		daemon := startDaemon(t, sluice.Options{TOML: bridgingState(line.Addr(), protocol)})
		here, there := bridgeEnd{t, daemon.Addr}, bridgeEnd{t, addr}
		there.send(1, true, "s/a=1 s/b=1")
		awaitRetained(t, "s/#", "s/a=1 s/b=1", here)
		must(t, daemon.Stop())
		line.Cut()
		must(t, daemon.Start())
		here.send(1, true, "s/a=ours s/b=")
		there.send(1, true, "s/a=theirs s/b=theirs s/c=1")
		line.Restore()
		awaitRetained(t, "s/#", "s/a=ours s/c=1", here, there)
	})
}

func TestBridgeRestoresWhatARemoteHasLostAndDeletesNothing(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"5", "3.1.1", "3.1"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			// The second remote is a fallback that has nothing, and takes no large packet.
			first, second := bridgeAddr(t), bridgeAddr(t)
			startRemote(t, first, "")
			startRemote(t, second, "max_packet_size 1000")
			line, large := newBridgeLink(t, first), "s/large="+strings.Repeat("x", 2000)
			config := strings.Replace(bridgingState(line.Addr(), protocol), "protocol =", fmt.Sprintf("fallback_urls = ['tcp://%s']\nprotocol =", second), 1)
			daemon := startDaemon(t, sluice.Options{TOML: config})
			here := bridgeEnd{t, daemon.Addr}
			bridgeEnd{t, first}.send(1, true, "s/theirs=1")
			here.send(1, true, "s/a=1 "+large+" s/z=1")
			awaitRetained(t, "s/#", "s/a=1 "+large+" s/theirs=1 s/z=1", here, bridgeEnd{t, first})
			awaitBridge(t, daemon, "the backlog to go", bridgeStatus.drained)

			line.Cut()
			awaitRetained(t, "s/#", "s/a=1 s/z=1", bridgeEnd{t, second})
			here.send(1, true, "s/a=2 s/z=")
			awaitRetained(t, "s/#", "s/a=2", bridgeEnd{t, second})
			awaitRetained(t, "s/theirs", "s/theirs=1", here)

			line.Restore()
			awaitRetained(t, "s/#", "s/a=2 "+large+" s/theirs=1", here, bridgeEnd{t, first})
		})
	}
}

func TestBridgeOfTheLastReleaseGainsTheRetainFlag(t *testing.T) {
	t.Parallel()
	addr := bridgeAddr(t)
	startRemote(t, addr, "")
	old, err := releasedBinary()
	must(t, err)
	line, unsubscribed, resume := pauseAfterUnsubscribe(t, addr)
	daemon := startDaemon(t, sluice.Options{Command: []string{old}, NeedsFlash: true, TOML: bridgingState(line, "3.1.1")})
	here, there := bridgeEnd{t, daemon.Addr}, bridgeEnd{t, addr}
	awaitBridge(t, daemon, "the subscription", bridgeStatus.ready)
	must(t, daemon.Stop())

	there.send(1, false, "s/waiting=1")
	there.send(0, true, "s/a=1")
	current, err := hostBinary()
	must(t, err)
	daemon.UseBinary(current)
	must(t, daemon.Start())
	must(t, wait.Until("the old subscription to end", func() error { return unsubscribed(1) }))
	there.send(1, false, "s/between=1")
	resume()
	must(t, wait.Until("its stand-in to end", func() error { return unsubscribed(2) }))
	awaitRetained(t, "s/#", "s/a=1", here)
	flags := make(chan string, 1)
	here.visit(func(p *paho.Publish) { flags <- fmt.Sprint(p.Retain) }, func(ctx context.Context, c *paho.Client) {
		_, err := c.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "s/new", RetainAsPublished: true}}})
		must(t, err)
		there.send(1, true, "s/new=1")
		select {
		case flag := <-flags:
			wantList(t, "the retain flag", []string{flag}, []string{"true"})
		case <-ctx.Done():
			t.Fatal("the message did not come")
		}
	})
	stored := streamOf(t, daemon, "all")
	wantInAnyOrder(t, "the Stream", stored, "s/waiting=1 s/between=1 s/a=1 s/new=1")
	// Whether the replay comes ahead of s/between depends on Mosquitto's version.
	wantList(t, "the rest", slices.DeleteFunc(stored, func(m string) bool { return m == "s/between=1" }), []string{"s/waiting=1", "s/a=1", "s/new=1"})
}

// pauseAfterUnsubscribe passes packets of up to 127 bytes on to a broker. After the first UNSUBSCRIBE it holds the client's until resume.
func pauseAfterUnsubscribe(t *testing.T, target string) (addr string, unsubscribed func(times int32) error, resume func()) {
	t.Helper()
	var answered atomic.Int32
	resumed := make(chan struct{})
	resume = sync.OnceFunc(func() { close(resumed) })
	t.Cleanup(resume)
	pass := func(to, from net.Conn, after func(kind byte)) {
		defer to.Close()
		for packet := make([]byte, 2+127); ; after(packet[0] >> 4) {
			if _, err := io.ReadFull(from, packet[:2]); err != nil {
				return
			}
			n, _ := io.ReadFull(from, packet[2:2+packet[1]])
			_, _ = to.Write(packet[:2+n])
		}
	}
	addr = startRelay(t, nil, target, func(client net.Conn, connect []byte) bool {
		server, err := net.Dial("tcp", target)
		if err != nil {
			return false
		}
		_, _ = server.Write(connect)
		go pass(client, server, func(kind byte) {
			if kind == packets.UNSUBACK {
				answered.Add(1)
			}
		})
		pass(server, client, func(kind byte) {
			if kind == packets.UNSUBSCRIBE {
				<-resumed
			}
		})
		return false
	})
	return addr, func(times int32) error {
		if n := answered.Load(); n < times {
			return fmt.Errorf("%d UNSUBACKs have come", n)
		}
		return nil
	}, resume
}
