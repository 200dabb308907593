package mqtt

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal/pace"
)

const (
	// maxWillBytes caps a will, which is held in memory for as long as its client is connected.
	maxWillBytes = 80 << 10
	// maxKeptWillBytes caps one that is also stored with its session, which takes memory twice more.
	maxKeptWillBytes = 4 << 10
)

// A will is published when its client goes without a DISCONNECT.
type will struct {
	// stored is its Message Expiry Interval as a uvarint, and then its Message.
	stored []byte
	delay  time.Duration
	// notice says that it has the form of a bridge's.
	notice bool
}

func (w *will) topic() string {
	var m router.Message
	_, size := binary.Uvarint(w.stored)
	_ = m.Decode(w.stored[size:]) // takeWill has encoded it
	return m.Topic
}

// takeWill leaves rights and limits to the moment when the will falls due, since they may change until then.
func (c *conn) takeWill(pk *packets.Packet) error {
	k := &pk.Connect
	if !k.WillFlag {
		return nil
	}
	m := router.Message{Topic: k.WillTopic, Payload: k.WillPayload, QoS: router.QoS(k.WillQos), Retain: k.WillRetain, Sender: c.id}
	mqttwire.SetProperties(&m, &k.WillProperties)
	if err := topic.Check(m.Topic); err != nil {
		return refusal(codeBadTopic, "the will has an %v", err)
	}
	rules, tooLarge := c.rules.Load(), byte(codeTooLarge)
	if c.version < v5 {
		tooLarge = codeDenied // as Mosquitto answers
	}
	if err := cmp.Or(rules.checkFlags("the will", k.WillQos, k.WillRetain), rules.checkPayload("the will", len(k.WillPayload), tooLarge)); err != nil {
		return err
	}
	m.Topic = c.mount + m.Topic
	stored := slices.Concat(m.AppendHead(binary.AppendUvarint(nil, uint64(k.WillProperties.MessageExpiryInterval))), k.WillPayload)
	if len(stored) > maxWillBytes {
		return refusal(codeTooLarge, "the will has %d bytes; use at most %d", len(stored), maxWillBytes)
	}
	c.will = &will{stored, time.Duration(k.WillProperties.WillDelayInterval) * time.Second, isDownNotice(&m)}
	return nil
}

// warnOfWill tells of a will that would be dropped, before the day when it is needed.
func (c *conn) warnOfWill() {
	if c.will == nil {
		return
	}
	name := c.will.topic()
	if err := cmp.Or(c.tenant.namespace.Limits().Check(name), c.handle.MayWrite(name)); err != nil {
		c.socket.Complain("admitted an MQTT client whose will cannot be published", err, "topic", listen.Clip(name))
	}
}

// publisher keeps nothing of the connection, which a delayed will outlasts.
func (s *Server) publisher(h *access.Handle, stored []byte) session.Will {
	return func() {
		var m router.Message
		seconds, size := binary.Uvarint(stored)
		err := m.Decode(stored[max(size, 0):])
		if seconds > 0 {
			m.Expires = h.Namespace().Storage().Clock.Now() + int64(seconds)*1e6
		}
		if err == nil && isDownNotice(&m) && s.refuseNotice(h, m.Topic) != nil {
			return
		}
		if err == nil {
			_, err = h.Publish(context.Background(), &router.Publish{Messages: []*router.Message{&m}, Final: true, Pace: pace.Patient})
		}
		if router.IsShortage(err) {
			s.Complain("a will reached its subscribers, and was not stored", "client", listen.Clip(m.Sender), "cause", err)
		} else if err != nil {
			s.Complain("a will was not published", "client", listen.Clip(m.Sender), "topic", listen.Clip(m.Topic), "cause", err)
		}
	}
}
