package client

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/eclipse/paho.golang/paho/log"
	"github.com/eclipse/paho.golang/paho/session/state"
)

const (
	connectTimeout = 10 * time.Second
	// A silent link is noticed within twice the keepalive.
	keepAliveSeconds = 15
	// receiveMaximum caps the deliveries that paho holds for a consumer.
	receiveMaximum = 64
	// maxInFlight caps the publishes that await their PUBACK.
	maxInFlight = 1024

	namespaceProperty = "sluice-namespace"
	accountProperty   = "sluice-account"
)

// A conn is one MQTT connection, with a clean session.
type conn struct {
	ctx     context.Context // ends when the connection or its link does
	socket  *socket
	mqtt    *paho.Client
	session *state.State
	ended   chan error // has why, once it has ended
	window  int
	account string
}

// dial connects and subscribes.
func (l *link) dial(ctx context.Context) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	a := &l.client.address
	dial := new(net.Dialer).DialContext
	if a.tls != nil {
		dial = (&tls.Dialer{Config: a.tls}).DialContext
	}
	raw, err := dial(ctx, "tcp", a.host)
	if a.tls != nil && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)) {
		return nil, fmt.Errorf("%w in the TLS handshake; if this listener has no TLS, use sluice:// and no Options.TLS", err)
	} else if err != nil {
		return nil, err
	}
	c := &conn{socket: &socket{Conn: raw, reader: bufio.NewReader(raw)}, session: state.NewInMemory(), ended: make(chan error, 1)}
	c.ctx, c.socket.cancel = context.WithCancel(l.ctx)
	subscribed := make(chan struct{})
	c.mqtt = paho.NewClient(paho.ClientConfig{
		Conn: c.socket, Session: c.session, PingHandler: pinger{c.socket}, OnClientError: c.end,
		OnServerDisconnect: func(d *paho.Disconnect) { c.end(refusal(d.ReasonCode, d.Packet().Properties)) },
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
			select {
			case <-subscribed:
			case <-c.ctx.Done():
			}
			if l.receive != nil && c.ctx.Err() == nil {
				l.receive(c.ctx, newDelivery(r.Packet.Packet()))
			}
			return true, nil
		}},
	})
	ack, err := c.mqtt.Connect(ctx, &paho.Connect{
		ClientID: l.id, CleanStart: true, KeepAlive: keepAliveSeconds,
		Username: a.account, UsernameFlag: a.account != "", Password: []byte(a.password), PasswordFlag: a.password != "",
		Properties: &paho.ConnectProperties{
			RequestProblemInfo: true, ReceiveMaximum: new(uint16(receiveMaximum)),
			User: paho.UserProperties{{Key: namespaceProperty, Value: a.namespace}, {Key: accountProperty}},
		},
	})
	if err != nil {
		if ack != nil && ack.ReasonCode >= codeFailed {
			err = &refusalError{ack.ReasonCode, orZero(ack.Properties).ReasonString}
		} else if a.tls == nil && ctx.Err() == nil {
			err = fmt.Errorf("%w; if this is a TLS listener, use sluices://", err)
		} else if ctx.Err() == nil { // TLS 1.3 refuses a certificate after the handshake, and its alert may be lost
			err = fmt.Errorf("%w; if this listener wants a client certificate, give one that it trusts in Options.TLS", err)
		}
		return nil, err
	}
	granted := orZero(ack.Properties)
	c.account = granted.User.Get(accountProperty)
	c.window = int(min(cmp.Or(orZero(granted.ReceiveMaximum), maxInFlight), maxInFlight))
	l.maxPacket.Store(cmp.Or(orZero(granted.MaximumPacketSize), math.MaxUint32))
	if err = a.checkNamespace(granted.User.Get(namespaceProperty)); err == nil && l.subscribe != nil {
		err = l.subscribe(ctx, c)
	}
	if err != nil {
		_ = c.socket.Close()
		<-c.mqtt.Done()
		return nil, err
	}
	close(subscribed)
	return c, nil
}

// checkNamespace keeps a Client from working in another namespace than its URL names.
func (a *address) checkNamespace(actual string) error {
	if actual = cmp.Or(actual, "default"); a.namespace != "" && a.namespace != actual {
		return &refusalError{codeDenied, fmt.Sprintf("the account is in the namespace %s, and not in %s", actual, a.namespace)}
	}
	return nil
}

func (c *conn) end(why error) {
	select {
	case c.ended <- why:
	default:
	}
}

// subscribe returns the user properties of the SUBACK.
func (c *conn) subscribe(ctx context.Context, filter string, properties paho.UserProperties) (paho.UserProperties, error) {
	if filter == "" {
		return nil, invalid("the source is empty")
	}
	if err := checkText("source", filter); err != nil {
		return nil, err
	}
	ack, err := c.mqtt.Subscribe(ctx, &paho.Subscribe{
		Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 1}}, Properties: &paho.SubscribeProperties{User: properties},
	})
	if ack == nil {
		return nil, err
	}
	p := orZero(ack.Properties)
	if len(ack.Reasons) == 1 && ack.Reasons[0] >= codeFailed {
		err = &refusalError{ack.Reasons[0], p.ReasonString}
	}
	return p.User, err
}

// A socket buffers reads, which paho makes a byte at a time, and has the lock that paho takes to write.
type socket struct {
	net.Conn
	sync.Mutex
	reader *bufio.Reader
	cancel func()
	// waits counts the starts and ends of waits for bytes, so it is odd during one.
	waits atomic.Uint64
}

func (s *socket) Read(p []byte) (int, error) {
	if s.reader.Buffered() == 0 {
		s.waits.Add(1)
		defer s.waits.Add(1)
	}
	return s.reader.Read(p)
}

// Close releases a blocked receiver first, since paho waits for that before it reports the end.
func (s *socket) Close() error {
	s.cancel()
	return s.Conn.Close()
}

// A pinger takes a link for dead only if a wait for bytes lasts from one ping to the next. paho's
// own wants each PINGRESP in time, and so drops a sound connection, with what waits in it, whenever
// that is behind a backlog or a slow handler keeps it from being read.
type pinger struct{ socket *socket }

func (p pinger) Run(ctx context.Context, _ net.Conn, seconds uint16) error {
	if seconds == 0 {
		return nil
	}
	every := time.Duration(seconds) * time.Second
	var writing atomic.Bool
	failed := make(chan error, 1)
	for last := uint64(0); ; {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-time.After(every):
		}
		waits := p.socket.waits.Load()
		if waits == last && waits%2 == 1 {
			return fmt.Errorf("the gateway has been silent for %v after a ping", every)
		}
		last = waits
		if !writing.Swap(true) {
			go func() { // a dead link may block it until the socket is closed
				if _, err := packets.NewControlPacket(packets.PINGREQ).WriteTo(p.socket); err != nil {
					failed <- err
					return
				}
				writing.Store(false)
			}()
		}
	}
}

func (pinger) PacketSent()         {}
func (pinger) PacketReceived()     {}
func (pinger) PingResp()           {}
func (pinger) SetDebug(log.Logger) {}
