//go:build system

package system

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/test/rig/wait"
)

// A bridgeEnd is a client of the broker at one end of a bridge. It connects anew for each step, so it outlasts restarts.
type bridgeEnd struct {
	t    *testing.T
	addr string
}

// bridgeEndMarker is a Topic that no test's bridge carries.
const bridgeEndMarker = "unbridged/marker"

func (e bridgeEnd) visit(received func(*paho.Publish), work func(context.Context, *paho.Client)) {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), wait.Timeout)
	defer cancel()
	conn, err := net.Dial("tcp", e.addr)
	must(e.t, err)
	defer conn.Close()
	client := paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(conn), PacketTimeout: wait.Timeout,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
			received(r.Packet)
			return true, nil
		}},
	})
	_, err = client.Connect(ctx, &paho.Connect{CleanStart: true})
	must(e.t, err)
	work(ctx, client)
	_ = client.Disconnect(&paho.Disconnect{})
}

// send publishes each topic=payload, and returns once the broker has them.
func (e bridgeEnd) send(qos byte, retain bool, messages string) {
	e.t.Helper()
	e.visit(nil, func(ctx context.Context, c *paho.Client) {
		for message := range strings.FieldsSeq(messages) {
			topic, payload, _ := strings.Cut(message, "=")
			_, err := c.Publish(ctx, &paho.Publish{Topic: topic, Payload: []byte(payload), QoS: qos, Retain: retain})
			must(e.t, err)
		}
		_, err := c.Publish(ctx, &paho.Publish{Topic: bridgeEndMarker, QoS: 1})
		must(e.t, err)
	})
}

// retained lists the retained messages under a filter as topic=payload, in order of Topic.
func (e bridgeEnd) retained(filter string) string {
	e.t.Helper()
	var list []string
	var done sync.Once
	result := make(chan []string, 1)
	e.visit(func(p *paho.Publish) {
		if p.Topic == bridgeEndMarker {
			done.Do(func() { result <- slices.Sorted(slices.Values(list)) })
		} else if p.Retain {
			list = append(list, p.Topic+"="+string(p.Payload))
		}
	}, func(ctx context.Context, c *paho.Client) {
		_, err := c.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter}, {Topic: bridgeEndMarker}}})
		must(e.t, err)
		_, err = c.Publish(ctx, &paho.Publish{Topic: bridgeEndMarker, QoS: 1})
		must(e.t, err)
		select {
		case sorted := <-result:
			result <- sorted
		case <-ctx.Done():
			e.t.Fatal("the marker did not come back")
		}
	})
	return strings.Join(<-result, " ")
}

// awaitRetained waits until each end retains just these messages under a filter.
func awaitRetained(t *testing.T, filter, want string, ends ...bridgeEnd) {
	t.Helper()
	must(t, wait.Until(want, func() error {
		for i, end := range ends {
			if got := end.retained(filter); got != want {
				return fmt.Errorf("end %d retains %s", i+1, got)
			}
		}
		return nil
	}))
}

// What a broker with no notion of bridges may do with a CONNECT whose protocol level has the high bit.
const (
	refusesBridges   = "refuses"
	hangsUpOnBridges = "hangs up"
	ignoresBridges   = "ignores"
)

// startPlainBroker returns an address at which a broker seems to know no bridges.
func startPlainBroker(t *testing.T, target, habit string) string {
	t.Helper()
	return startRelay(t, nil, target, func(client net.Conn, connect []byte) bool {
		const level = 8 // in a CONNECT of up to 127 bytes
		announced := connect[level]&0x80 != 0
		connect[level] &^= 0x80
		if announced && habit == refusesBridges {
			_, _ = client.Write([]byte{0x20, 2, 0, 1})
		}
		return !announced || habit == ignoresBridges
	})
}

// startRelay passes connections on to a target, if admit agrees to their first packet, which it may change.
func startRelay(t *testing.T, wrap func(net.Listener) net.Listener, target string, admit func(client net.Conn, first []byte) bool) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { l.Close() })
	if wrap != nil {
		l = wrap(l)
	}
	relay := func(client net.Conn) {
		defer client.Close()
		in := bufio.NewReader(client)
		head, err := in.Peek(2)
		if err != nil {
			return
		}
		first := make([]byte, 2+int(head[1]))
		if _, err := io.ReadFull(in, first); err != nil || !admit(client, first) {
			return
		}
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		go func() {
			_, _ = server.Write(first)
			_, _ = io.Copy(server, in)
			_ = server.(*net.TCPConn).CloseWrite()
		}()
		_, _ = io.Copy(client, server)
	}
	go func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			go relay(client)
		}
	}()
	return l.Addr().String()
}

func wantInAnyOrder(t *testing.T, what string, got []string, want string) {
	t.Helper()
	wantList(t, what, slices.Sorted(slices.Values(got)), slices.Sorted(strings.FieldsSeq(want)))
}
