package bridge

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/bridge/internal/wire"
	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// maxIdlePings is how many pings the remote may answer while it sends none of the acks that are due.
const maxIdlePings = 4

// maxRoundTrip keeps one slow connect from passing for a slow network.
const maxRoundTrip = 500 * time.Millisecond

var errUnanswered = errors.New("the remote answers pings but does not acknowledge a message")

// A session is one connection. The Bridge's goroutine sends and handles the
// answers, one more reads and stores, and a third acknowledges what is stored.
type session struct {
	*Bridge
	conn *wire.Conn
	// offer is what the remote said that it supports.
	offer   *packets.Properties
	resumed bool
	// address is where it leads, and announced says that the remote let the Bridge name itself one.
	address   *address
	announced bool
	// peer is the remote's mark.
	peer         string
	peerIsSluice bool

	answers     chan wire.Answer
	pendingAcks chan pendingAck
	// unstored says that a Message could not be stored, so it must be asked for again.
	unstored atomic.Bool
	// stored says that one was.
	stored atomic.Bool
	// leaving says that the connection is being closed, so no more work is taken on.
	leaving atomic.Bool
	// leftRetained says that a retained Message came too late for that.
	leftRetained atomic.Bool
	// acksDue counts the acks that are due to the remote.
	acksDue atomic.Int32
	quiet   quiet

	// Only the reader uses these. lastTicket is the newest that an ack depends on.
	incoming   router.Publish
	lastTicket wal.Ticket
	sequence   router.Sequence

	// Only the Bridge's goroutine uses these.
	lastID   uint16
	inFlight map[uint16]*pending
	alone    *pending
	requests map[uint16]request
	page     wal.Page
	// open holds the senders whose window has room.
	open      []*sender
	idlePings int
	renewAt   time.Time
	memo      memo
	refresh   refresh
	republish republish
	// renewals counts those under way. Sending waits for them, up to the refresh's deadline, as a stand-in would echo it.
	renewals int
	// delivered says that the remote took a Message, and sentLarge that a large one was sent.
	delivered, sentLarge bool
}

func (b *Bridge) connect() (*session, error) {
	o := b.options
	// A Forward needs no session, but the loss of one is the only sign that the remote may have lost its retained Messages.
	wantsSession := o.SessionExpiry > 0 && (len(b.sources) > 0 || slices.ContainsFunc(o.Forwards, func(f Forward) bool { return f.Retain }))
	connect := &packets.Packet{
		Connect: packets.ConnectParams{
			ClientIdentifier: o.ClientID, Keepalive: uint16(o.KeepAlive / time.Second),
			UsernameFlag: o.Username != "", Username: []byte(o.Username), PasswordFlag: o.Password != "", Password: []byte(o.Password),
			Clean: !wantsSession,
		},
		Properties: packets.Properties{
			ReceiveMaximum: receiveMaximum, User: []packets.UserProperty{{Key: markProperty, Val: b.mark}},
			SessionExpiryInterval: uint32(o.SessionExpiry / time.Second), SessionExpiryIntervalFlag: wantsSession,
		},
	}
	o.Notices.setWill(&connect.Connect)
	login, err := b.dial(connect)
	if err != nil {
		return nil, err
	}
	connack := login.connack
	peer, isSluice := b.peerMark(&connack.Properties)
	sender := &pace.Sender{
		Who: pace.Who{Name: "bridge " + o.Name, Protocol: "MQTT bridge"},
		// Connecting takes at least two round trips, and too high a guess only holds acks for less.
		RoundTrip: min(login.took/2, maxRoundTrip),
	}
	if o.Handle != nil {
		sender.Who.Namespace = o.Handle.Namespace().Name()
	}
	return &session{
		incoming: router.Publish{Sender: sender},
		Bridge:   b, conn: login.conn, offer: &connack.Properties, resumed: connack.SessionPresent, peer: peer, peerIsSluice: isSluice,
		address: login.address, announced: login.announced,
		// With room for every answer that is due, the reader never waits for a blocked write.
		answers:     make(chan wire.Answer, o.MaxInFlight+2*len(b.sources)+2*probesAtOnce+maxIdlePings+2),
		pendingAcks: make(chan pendingAck, receiveMaximum),
		inFlight:    map[uint16]*pending{}, requests: map[uint16]request{},
	}, nil
}

// run returns why the connection ended, or nil if this side closed it.
func (s *session) run() error {
	defer s.conn.Close()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	s.rewind()
	defer s.rewind()
	s.beginRefreshing()
	defer s.endRefreshing()
	helpers.Go(s.receive)
	helpers.Go(s.acknowledge)
	if s.address != s.dialler.addresses[0] {
		helpers.Go(s.awaitFirstAddress)
	}
	defer context.AfterFunc(s.link.Stopping(), s.leave)()

	s.notifyRemote(true)
	s.beginSubscribing()
	s.link.SetUp()
	for left := false; ; {
		switch {
		case left || s.conn.Context().Err() != nil:
		case !s.leaving.Load():
			s.stepRefresh()
			s.subscribe()
			if s.renewals == 0 || time.Now().After(s.refresh.deadline) {
				s.send()
				s.stepRepublish()
			}
			s.renewIfDue()
		case len(s.inFlight) == 0 && s.acksDue.Load() == 0:
			s.notifyRemote(false) // a DISCONNECT cancels the will
			// The remote closes first, or a reset could overtake the last acks.
			s.conn.Write(packets.Disconnect, &packets.Packet{})
			left = true
		}
		s.conn.Flush()
		if !s.await() {
			break
		}
	}
	if s.stored.Load() {
		s.redelivery.Reset()
	}
	if s.leaving.Load() {
		return nil
	}
	err := context.Cause(s.conn.Context())
	if hangup, ok := errors.AsType[*wire.HangupError](err); ok {
		s.noIdentifiers = hangup.Code == packets.ErrSubscriptionIdentifiersNotSupported.Code
		s.classifyHangup(hangup.Code, err.Error())
	} else if errors.Is(err, errUnanswered) {
		s.classifyHangup(0, err.Error())
	}
	return err
}

// await waits for something to do, and handles the answers that have come. It
// reports false after the last.
func (s *session) await() bool {
	defer s.commit()
	select {
	case <-s.link.Woken():
	case p, open := <-s.answers:
		if !open {
			return false
		}
		s.handle(p)
		for range len(s.answers) {
			s.handle(<-s.answers)
		}
	}
	return true
}

func (s *session) handle(a wire.Answer) {
	switch a.Type {
	case packets.Puback:
		s.idlePings = 0
		s.acked(a)
	case packets.Suback:
		s.subscribed(a)
	case packets.Unsuback:
		s.unsubscribed(a)
	case packets.Pingresp:
		if a.Marked {
			s.quiet.answered()
		} else if len(s.inFlight) == 0 {
			s.idlePings = 0
		} else if s.idlePings++; s.idlePings >= maxIdlePings {
			s.conn.End(errUnanswered)
		}
	}
}

// leave starts to close the connection, and cuts it if that takes too long.
func (s *session) leave() {
	s.leaving.Store(true)
	s.link.Wake()
	cut := time.AfterFunc(link.StopGrace, func() { s.conn.End(context.Canceled) })
	context.AfterFunc(s.conn.Context(), func() { cut.Stop() })
}

// renewIfDue connects anew some time after a Message could not be stored, since
// nothing else makes an MQTT broker send it again.
func (s *session) renewIfDue() {
	switch {
	case !s.unstored.Load():
	case s.renewAt.IsZero():
		s.renewAt = s.link.WakeAfter(s.redelivery.NextBackOff())
	case !time.Now().Before(s.renewAt):
		s.leave()
	}
}

// nextID returns a packet identifier that is not in use.
func (s *session) nextID() uint16 {
	for {
		s.lastID = s.lastID%math.MaxUint16 + 1
		if _, asked := s.requests[s.lastID]; !asked && s.inFlight[s.lastID] == nil {
			return s.lastID
		}
	}
}
