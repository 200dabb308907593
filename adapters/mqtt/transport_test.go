package mqtt

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"
	"github.com/gorilla/websocket"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/test/rig/certs"
)

// newTLS returns configs that trust each other and nobody else.
func newTLS(t *testing.T) (server, client *tls.Config) {
	t.Helper()
	set, err := certs.New(t.TempDir())
	must(t, err)
	ca, err := os.ReadFile(set.CA)
	must(t, err)
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(ca)
	load := func(p certs.Pair) []tls.Certificate {
		pair, err := tls.LoadX509KeyPair(p.Cert, p.Key)
		must(t, err)
		return []tls.Certificate{pair}
	}
	return &tls.Config{Certificates: load(set.Server), ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert},
		&tls.Config{Certificates: load(set.Client), RootCAs: pool, ServerName: "localhost"}
}

func await(t *testing.T, token paho3.Token) {
	t.Helper()
	want(t, "done in time", token.WaitTimeout(testTimeout), true)
	must(t, token.Error())
}

func TestPahoForMQTT3OverEveryTransport(t *testing.T) {
	server, client := newTLS(t)
	r := start(t, func(o *Options) { o.TLS = func(string) *tls.Config { return server } })
	for _, scheme := range []string{"tcp", "tls", "ws", "wss"} {
		address := r.listen(scheme + "://127.0.0.1:0").String()
		for _, version := range []uint{v31, v311} {
			t.Run(fmt.Sprint(scheme, version), func(t *testing.T) {
				c := paho3.NewClient(paho3.NewClientOptions().AddBroker(address).SetClientID(t.Name()).
					SetProtocolVersion(version).SetTLSConfig(client).SetAutoReconnect(false))
				await(t, c.Connect())
				got := make(chan string, 3)
				await(t, c.Subscribe("kept/#", 2, func(_ paho3.Client, m paho3.Message) { got <- string(m.Payload()) }))
				for qos, payload := range []string{"small", strings.Repeat("large", 60_000), ""} {
					await(t, c.Publish("kept/a", byte(qos), false, payload))
					want(t, "the payload is intact", <-got == payload, true)
				}
				c.Disconnect(uint(testTimeout.Milliseconds()))
				gone := r.awaitGone(t.Name())
				want(t, "reason", gone.Reason, errDisconnected.Error())
				want(t, "the certificate names the account", gone.Account != "", scheme == "tls" || scheme == "wss")
			})
		}
	}
}

func TestPahoForMQTT5AsksAndIsAnsweredThroughAQueue(t *testing.T) {
	r := start(t)
	r.AllowCreated(1)
	connect := func(id string, receiveMaximum uint16) (*paho.Client, chan *paho.Publish) {
		conn, err := net.Dial("tcp", r.addr)
		must(t, err)
		got := make(chan *paho.Publish, 100)
		c := paho.NewClient(paho.ClientConfig{Conn: conn, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
			func(p paho.PublishReceived) (bool, error) { got <- p.Packet; return true, nil },
		}})
		_, err = c.Connect(t.Context(), &paho.Connect{ClientID: id, CleanStart: true, Properties: &paho.ConnectProperties{ReceiveMaximum: &receiveMaximum}})
		must(t, err)
		t.Cleanup(func() { _ = c.Disconnect(&paho.Disconnect{}) })
		return c, got
	}
	subscribe := func(c *paho.Client, filter string) {
		_, err := c.Subscribe(t.Context(), &paho.Subscribe{
			Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 2}}, Properties: &paho.SubscribeProperties{SubscriptionIdentifier: new(42)},
		})
		must(t, err)
	}
	worker, requests := connect("worker", 5)
	asker, answers := connect("asker", 1)
	subscribe(worker, "$queue/subid/t/#")
	subscribe(asker, "answers")
	const count = 30
	for i := range byte(count) {
		_, err := asker.Publish(t.Context(), &paho.Publish{Topic: "t/0", QoS: 1, Properties: &paho.PublishProperties{ResponseTopic: "answers", CorrelationData: []byte{i}}})
		must(t, err)
	}
	for range count {
		p := <-requests
		want(t, "request", fmt.Sprint(p.Topic, *p.Properties.SubscriptionIdentifier), "t/042")
		_, err := worker.Publish(t.Context(), &paho.Publish{Topic: p.Properties.ResponseTopic, QoS: 2, Properties: &paho.PublishProperties{CorrelationData: p.Properties.CorrelationData}})
		must(t, err)
	}
	for i := range byte(count) {
		want(t, "answer", (<-answers).Properties.CorrelationData[0], i)
	}
}

func TestNewCertificateServesNewConnectionsAndOldOnesLive(t *testing.T) {
	var current atomic.Pointer[tls.Config]
	r := start(t, func(o *Options) { o.TLS = func(string) *tls.Config { return current.Load() } })
	address := r.listen("tls://127.0.0.1:0").Host
	var peers []*peer
	for i := range 2 {
		server, client := newTLS(t)
		current.Store(server)
		conn, err := tls.Dial("tcp", address, client)
		must(t, err)
		defer conn.Close()
		p := &peer{Conn: conn, t: t, in: bufio.NewReader(conn), version: v5}
		p.raw(connectPacket(v5, fmt.Sprint(i)))
		p.expect(packets.Connack)
		peers = append(peers, p)
	}
	peers[0].ping()
	peers[1].ping()

	r.addr = address
	plain := r.dial(v311)
	plain.raw(connectPacket(v311, "plain"))
	plain.expectClosed()
	wantText(t, r.Log(), "TLS: ")
}

func TestWebSocket(t *testing.T) {
	r := start(t)
	address := r.listen("ws://127.0.0.1:0/mqtt").String()
	dial := func(address, origin string) (*websocket.Conn, int) {
		ws, response, _ := (&websocket.Dialer{Subprotocols: []string{"mqtt"}}).Dial(address, http.Header{"Origin": {origin}})
		response.Body.Close()
		if ws != nil {
			t.Cleanup(func() { ws.Close() })
		}
		return ws, response.StatusCode
	}
	connack := func(ws *websocket.Conn) byte {
		packet := connectPacket(v311, "page")
		for _, frame := range [][]byte{packet[:1], nil, packet[1:]} {
			must(t, ws.WriteMessage(websocket.BinaryMessage, frame))
		}
		_, answer, err := ws.ReadMessage()
		must(t, err)
		return answer[3]
	}
	_, status := dial(address+"/other", "")
	want(t, "status for another path", status, http.StatusNotFound)

	ws, _ := dial(address, "https://elsewhere.example")
	want(t, "a page from elsewhere, with no account", connack(ws), 5)

	ws, _ = dial(address, "http://localhost:3000")
	want(t, "subprotocol", ws.Subprotocol(), "mqtt")
	want(t, "a page from this machine", connack(ws), 0)
	must(t, ws.WriteMessage(websocket.TextMessage, []byte("text")))
	if _, _, err := ws.ReadMessage(); !websocket.IsCloseError(err, websocket.CloseNormalClosure) {
		t.Errorf("after a text frame: %v", err)
	}
}
