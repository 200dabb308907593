package mqtt

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/session"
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
}

func (w *will) topic() string {
	var m router.Message
	_, size := binary.Uvarint(w.stored)
	_ = m.Decode(w.stored[size:]) // takeWill has encoded it
	return m.Topic
}

func (c *conn) takeWill(pk *packets.Packet) error {
	k := &pk.Connect
	if !k.WillFlag {
		return nil
	}
	m := router.Message{Topic: k.WillTopic, QoS: router.QoS(k.WillQos), Retain: k.WillRetain, Sender: c.id}
	mqttwire.SetProperties(&m, &k.WillProperties)
	if err := c.handle.Namespace().Limits().Check(m.Topic); err != nil {
		return refusal(codeBadTopic, "the will has an %v", err)
	}
	if err := c.handle.MayWrite(m.Topic); err != nil {
		return fmt.Errorf("the will: %w", err)
	}
	stored := slices.Concat(m.AppendHead(binary.AppendUvarint(nil, uint64(k.WillProperties.MessageExpiryInterval))), k.WillPayload)
	if len(stored) > maxWillBytes {
		return refusal(codeTooLarge, "the will has %d bytes; use at most %d", len(stored), maxWillBytes)
	}
	c.will = &will{stored, time.Duration(k.WillProperties.WillDelayInterval) * time.Second}
	return nil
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
		if err == nil {
			_, err = h.Publish(context.Background(), &router.Publish{Messages: []*router.Message{&m}, Final: true, Pace: pace.Patient})
		}
		if router.IsShortage(err) {
			s.Complain("a will reached its subscribers, and was not stored", "client", listen.Clip(m.Sender), "cause", err)
		} else if err != nil {
			s.Complain("a will was not published", "client", listen.Clip(m.Sender), "cause", err)
		}
	}
}
