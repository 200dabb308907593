package bridge

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// replay sends a retained Message. With an id it goes at QoS 1.
func (p *fakeRemote) replay(id uint16, topic, payload string) {
	p.write(nil, &packets.Publish{PacketID: id, QoS: byte(min(id, 1)), Topic: topic, Payload: []byte(payload), Retain: true, Properties: &packets.Properties{}})
}

// cut breaks the link, and waits for the next login.
func (p *fakeRemote) cut(t *testing.T) {
	t.Helper()
	before := len(p.logins.all())
	p.mu.Lock()
	_ = p.conn.Close()
	p.mu.Unlock()
	until(t, "a login", func() bool { return len(p.logins.all()) > before })
}

func until(t *testing.T, what string, ok func() bool) {
	t.Helper()
	must(t, wait.Until(what, func() error {
		if !ok() {
			return io.ErrNoProgress
		}
		return nil
	}))
}

func (g *gateway) received(n int) {
	g.t.Helper()
	g.await("the messages", func(s Status) bool { return s.Subscriptions[0].Received == uint64(n) })
}

func TestAReplayThatFillsTheRemotesQueueIsNotAskedForAgain(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), &fakeRemote{resumed: true}
	g.AddRetained()
	var handlings notes
	remote.onSubscribe = func(p *packets.Subscribe) int {
		handlings.add("%d", p.Subscriptions[0].RetainHandling)
		if p.Subscriptions[0].RetainHandling != retainedAlways {
			return 0
		}
		for i := range uint16(1000) {
			remote.replay(i+1, fmt.Sprint("s/", i), "1")
		}
		return 0
	}
	g.start(remote.start(t).address, inward("s/#"))
	g.received(1000)
	until(t, "the grant", func() bool { return g.bridge.loadMemo().Subscribed != "" })
	g.bridge.Close()
	g.start(remote.address, inward("s/#"))
	becomes(t, handlings.all, "0 1")

	// The last release kept no memo, so the size of the replay is not known.
	g.bridge.Close()
	g.Storage().State.Put(g.bridge.memoKey(), nil)
	g.start(remote.address, inward("s/#"))
	becomes(t, handlings.all, "0 1 1")
}

func TestALinkThatKeepsBreakingDoesNotRepeatALargeReplay(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), &fakeRemote{resumed: true}
	g.AddRetained()
	remote.onSubscribe = func(*packets.Subscribe) int {
		remote.replay(0, "s/large", strings.Repeat("x", 100<<10))
		remote.replay(0, "s/round", fmt.Sprint(len(remote.asked.all())))
		return 0
	}
	g.start(remote.start(t).address, inward("s/#"))
	until(t, "the grant", func() bool { return g.bridge.loadMemo().Subscribed != "" })
	remote.cut(t)
	g.received(3)
	remote.cut(t)
	until(t, "the refresh to be put off", func() bool { return g.bridge.mirror.inDoubt() || len(remote.asked.all()) > 2 })
	equal(t, "SUBSCRIBEs", len(remote.asked.all()), 2)
}

func TestALinkThatKeepsBreakingDoesNotRepeatLargeRetainedMessages(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), new(fakeRemote).start(t) // it keeps no session
	g.AddRetained()
	large := strings.Repeat("x", 100<<10)
	g.retain("large", large)
	copies := func() int {
		return len(slices.DeleteFunc(remote.taken.all(), func(p string) bool { return p != large }))
	}
	g.start(remote.address, outward())
	for round := range 5 {
		// The second goes after any retained Messages that were due when the first did.
		for range 2 {
			g.send("live")
			g.drained()
		}
		if round < 2 {
			until(t, "the retained message", func() bool { return copies() > round })
		}
		remote.cut(t)
	}
	if n := copies(); n > 3 {
		t.Errorf("it went %d times", n)
	}
}

func TestATrueRepeatIsStoredDuringAReplayOfManyTopics(t *testing.T) {
	t.Parallel()
	const topics = maxTopicStates + 100
	g, remote := newGateway(t), new(fakeRemote)
	g.AddRetained()
	last := fmt.Sprint("s/", topics-1)
	must(t, g.Try(&router.Message{Topic: last, Payload: []byte("1"), Retain: true, QoS: router.AtLeastOnce}))
	remote.onSubscribe = func(*packets.Subscribe) int {
		for i := range topics {
			remote.replay(0, fmt.Sprint("s/", i), "1")
		}
		remote.replay(0, last, "1")
		remote.deliver(1, "s/end", "1", 0)
		return 0
	}
	g.start(remote.start(t).address, inward("s/#"))
	becomes(t, remote.acks.all, "1:0")
	equal(t, "copies", len(slices.DeleteFunc(g.kept(), func(m string) bool { return m != last+"=1" })), 2)
}

func TestARemoteThatHangsUpOnProbesIsLeftAlone(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), &fakeRemote{resumed: true}
	g.AddRetained()
	// Like AWS IoT, it replays nothing for a wildcard, and hangs up on a filter that its policy does not spell out.
	remote.onSubscribe = func(p *packets.Subscribe) int {
		if p.Subscriptions[0].Topic != "s/#" {
			return hangUp
		}
		return 0
	}
	remote.start(t)
	g.start(remote.address, inward("s/#"))
	g.subscribed()
	remote.replay(0, "s/a", "1")
	g.received(1)
	g.bridge.Close()

	// The Forward's retained Messages go once a refresh has ended.
	g.start(remote.address, Options{Sources: inward("s/#").Sources, Forwards: outward().Forwards})
	until(t, "a refresh to end", func() bool { return g.bridge.loadMemo().Republished == g.bridge.forwardsDigest() })
	becomes(t, g.kept, "s/a=1")
}

// startOldRemote is an MQTT 3.1.1 remote that takes every login for which refusal gives 0, and echoes what is published
// once echoAfter has returned. It is for packets of up to 127 bytes.
func startOldRemote(t *testing.T, refusal func(level, flags byte) byte, echoAfter func()) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	serve := func(conn net.Conn) {
		defer conn.Close()
		send := func(first byte, body ...byte) { _, _ = conn.Write(append([]byte{first, byte(len(body))}, body...)) }
		for in, head := bufio.NewReader(conn), make([]byte, 2); ; {
			if _, err := io.ReadFull(in, head); err != nil || head[0]>>4 == packets.DISCONNECT {
				return
			}
			body := make([]byte, head[1])
			_, _ = io.ReadFull(in, body)
			switch head[0] >> 4 {
			case packets.CONNECT:
				send(0x20, 0, refusal(body[6], body[7]))
			case packets.SUBSCRIBE:
				send(0x90, body[0], body[1], 1)
			case packets.PINGREQ:
				send(0xD0)
			case packets.PUBLISH:
				id := 2 + binary.BigEndian.Uint16(body)
				send(0x40, body[id], body[id+1])
				if echoAfter != nil {
					go func() { echoAfter(); send(0x32, body...) }()
				}
			}
		}
	}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go serve(conn)
		}
	}()
	return l.Addr().String()
}

func TestEchoesAreKnownThoughTheRemoteAnswersPingsAheadOfThem(t *testing.T) {
	t.Parallel()
	g, release := newGateway(t), make(chan struct{})
	address := startOldRemote(t, func(_, _ byte) byte { return 0 }, func() { <-release })
	g.start(address, Options{V311: true, Forwards: outward().Forwards, Sources: inward("#").Sources})
	g.subscribed()
	g.send("1")
	until(t, "the test for echoes", func() bool { return g.bridge.mirror.convention() == honoured })
	close(release)
	g.received(1) // it could have been another client's
	g.send("2")
	g.await("the echo", func(s Status) bool { return s.Subscriptions[0].Looped+s.Subscriptions[0].Received == 2 })
	becomes(t, g.kept, "t=1 t=1 t=2")
}

func TestABridgeThatOnlySendsNeedsNoSessionAndNoAnnouncement(t *testing.T) {
	t.Parallel()
	const cleanSession, notAuthorized = 2, 5
	g := newGateway(t)
	address := startOldRemote(t, func(level, flags byte) byte {
		if level != 4 || flags&cleanSession == 0 {
			return notAuthorized
		}
		return 0
	}, nil)
	g.send("1")
	g.start(address, Options{V311: true, Forwards: outward().Forwards})
	g.drained()
}
