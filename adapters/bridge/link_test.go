package bridge

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/link"
)

func bothVersions(t *testing.T, test func(t *testing.T, v311 bool)) {
	t.Run("5", func(t *testing.T) { test(t, false) })
	t.Run("3.1.1", func(t *testing.T) { test(t, true) })
}

func newLink(t *testing.T, target string) *link.Link {
	l, err := link.New(target)
	must(t, err)
	t.Cleanup(l.Close)
	return l
}

func TestStartsWithTheRemoteDownAndThenCarriesBothWays(t *testing.T) {
	t.Parallel()
	bothVersions(t, func(t *testing.T, v311 bool) {
		g, address := newGateway(t), newAddress(t)
		g.start(address, Options{
			V311: v311, Username: "line-1", Password: "right",
			Forwards: []Forward{{Filters: []string{"factory/#", "bare"}, Remap: Remap{"factory/", "site/1/"}}},
			Sources:  []Source{{Filter: "orders/1/#", Remap: Remap{"orders/1/", "cloud/"}}},
		})
		g.Send("factory/a", "1")
		g.Send("private", "2")
		g.Send("bare", "3")
		g.down("cannot connect to " + address + ": connect: connection refused")

		remote := startBroker(t, address, nil, false)
		becomes(t, remote.all, "site/1/a=1 site/1/bare=3")
		equal(t, "subscription", g.subscribed()[0].Error, "")
		must(t, remote.Publish("orders/1/start", []byte("4"), false, 1))
		becomes(t, g.kept, "factory/a=1 private=2 bare=3 cloud/start=4")
		equal(t, "sent", g.drained().Sent, 2)
		equal(t, "outages logged", strings.Count(g.Log(), "event=link state=down"), 1)
		contains(t, g.Log(), "bridge=b event=link state=up")
	})
}

func TestRefusedLoginIsExplained(t *testing.T) {
	t.Parallel()
	bothVersions(t, func(t *testing.T, v311 bool) {
		g, address := newGateway(t), newAddress(t)
		startBroker(t, address, nil, false)
		g.start(address, Options{V311: v311, Username: "line-1", Password: "wrong"})
		g.down("check username and password")
	})
}

func TestRemoteWithoutMQTT5IsExplained(t *testing.T) {
	t.Parallel()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	g := newGateway(t)
	g.start(l.Addr().String(), Options{})
	conn, err := l.Accept()
	must(t, err)
	defer conn.Close()
	_, err = conn.Write([]byte{0x20, 2, 0, 1})
	must(t, err)
	g.down(`unsupported protocol version (0x84); try protocol = "3.1.1"`)
}

func TestTransports(t *testing.T) {
	t.Parallel()
	set, err := certs.New(t.TempDir())
	must(t, err)
	pem, err := os.ReadFile(set.CA)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	pair := func(p certs.Pair) []tls.Certificate {
		c, err := tls.LoadX509KeyPair(p.Cert, p.Key)
		must(t, err)
		return []tls.Certificate{c}
	}
	server := &tls.Config{Certificates: pair(set.Server), ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert}
	good := &tls.Config{Certificates: pair(set.Client), RootCAs: roots, ServerName: "localhost"}

	for name, c := range map[string]struct {
		scheme         string
		server, client *tls.Config
		cause          string
	}{
		"mutual TLS":        {"tls", server, good, ""},
		"WebSocket":         {"ws", nil, nil, ""},
		"secure WebSocket":  {"wss", server, good, ""},
		"unknown authority": {"tls", server, &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost"}, "set tls.ca_file"},
		"wrong name":        {"tls", server, &tls.Config{RootCAs: roots, ServerName: "other"}, "set tls.server_name"},
		"no certificate":    {"tls", server, &tls.Config{RootCAs: roots, ServerName: "localhost"}, "check tls.cert_file"},
		"wrong clock":       {"tls", server, &tls.Config{RootCAs: roots, ServerName: "localhost", Time: func() time.Time { return time.Unix(1, 0) }}, "set the clock"},
		"plain to TLS":      {"tcp", server, nil, "check that the port expects tcp://"},
	} {
		t.Run(name, func(t *testing.T) {
			g, address, o := newGateway(t), newAddress(t), outward()
			remote := startBroker(t, address, c.server, strings.HasPrefix(c.scheme, "ws"))
			o.TLS = func() (*tls.Config, error) { return c.client, nil }
			large := strings.Repeat("x", 100_000)
			g.send("1 " + large)
			g.start(c.scheme+"://"+address, o)
			if c.cause != "" {
				g.down(c.cause)
				return
			}
			becomes(t, remote.all, "t=1 t="+large)
			g.drained()
		})
	}
}

func TestSilentLinkIsNoticedWhileMessagesTrickle(t *testing.T) {
	t.Parallel()
	g, remote, o := newGateway(t), new(fakeRemote).start(t), outward()
	line := newLink(t, remote.address)
	o.KeepAlive, o.MaxInFlight = time.Second, 1000
	g.send(numbers(0, 1000))
	g.start(line.Addr(), o)
	g.drained()

	line.Silence()
	next := 1000
	g.await("the silence to be noticed", func(s Status) bool {
		g.send(fmt.Sprint(next))
		next++
		return s.State == "down"
	})
	contains(t, g.Log(), "the link is silent")
	line.Restore()
	equal(t, "set aside", g.drained().SetAside, 0)
	becomes(t, remote.taken.firsts, numbers(0, next))
}

func TestRemoteThatOnlyAnswersPingsIsGivenUp(t *testing.T) {
	t.Parallel()
	var tries atomic.Int32
	remote := (&fakeRemote{offer: packets.Properties{ServerKeepAlive: new(uint16(1))}, onPublish: func(*packets.Publish) int {
		if tries.Add(1) == 1 {
			return ignore
		}
		return 0
	}}).start(t)
	g := newGateway(t)
	g.send("1")
	g.start(remote.address, outward())
	equal(t, "sent", g.drained().Sent, 1)
	contains(t, g.Log(), errUnanswered.Error())
}

func TestFlappingLinkKeepsTheOrder(t *testing.T) {
	t.Parallel()
	var line atomic.Pointer[link.Link]
	var count atomic.Int32
	remote := (&fakeRemote{onPublish: func(*packets.Publish) int {
		if count.Add(1)%97 == 0 {
			line.Load().Cut()
			line.Load().Restore()
		}
		return 0
	}}).start(t)
	line.Store(newLink(t, remote.address))
	g := newGateway(t)
	g.send(numbers(0, 1000))
	g.start(line.Load().Addr(), outward())
	equal(t, "set aside", g.drained().SetAside, 0)
	becomes(t, remote.taken.firsts, numbers(0, 1000))
}

func TestTakeoverIsExplained(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), (&fakeRemote{onPublish: refusing("1", -packets.DisconnectSessionTakenOver)}).start(t)
	g.send("1")
	g.start(remote.address, outward())
	contains(t, g.paused().Paused, "give each bridge a client_id of its own")
}

// The proxy hides the progress, so only a growing timeout gets it through.
func TestMessageThatOutlastsAPingOnASlowLinkGetsThrough(t *testing.T) {
	t.Parallel()
	g, remote, o := newGateway(t), new(fakeRemote).start(t), outward()
	line := newLink(t, remote.address)
	line.Throttle(100_000)
	o.KeepAlive = time.Second
	g.send(strings.Repeat("x", 240_000))
	g.start(line.Addr(), o)
	equal(t, "sent", g.drained().Sent, 1)
}
