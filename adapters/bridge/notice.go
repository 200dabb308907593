package bridge

import (
	"context"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
)

// noticeWait keeps a reload, which holds publishers, from waiting long for a Bridge that it stops.
const noticeWait = time.Second

// Notices publish 1 while the link is up and 0 while it is down, as Mosquitto's bridges do.
type Notices struct {
	// Topic is empty for none.
	Topic string
	// LocalOnly tells the remote nothing, and Unretained tells it without the retain flag.
	LocalOnly, Unretained bool
}

func noticePayload(up bool) string {
	if up {
		return "1"
	}
	return "0"
}

func (n Notices) remote() bool { return n.Topic != "" && !n.LocalOnly }

func (n Notices) setWill(c *packets.ConnectParams) {
	if n.remote() {
		c.WillFlag, c.WillTopic, c.WillPayload, c.WillQos, c.WillRetain = true, n.Topic, []byte(noticePayload(false)), 1, !n.Unretained
	}
}

func (s *session) notifyRemote(up bool) {
	n := s.options.Notices
	if !n.remote() {
		return
	}
	s.write(&pending{}, &packets.Packet{
		FixedHeader: packets.FixedHeader{Qos: 1, Retain: !n.Unretained && s.offer.RetainAvailable != 0},
		TopicName:   n.Topic, Payload: []byte(noticePayload(up)),
	})
}

func (b *Bridge) notifyLocally(up bool) {
	payload := noticePayload(up)
	if b.options.Notices.Topic == "" || payload == b.notified {
		return
	}
	b.notified = payload
	ctx, cancel := context.WithTimeout(context.Background(), noticeWait)
	defer cancel()
	m := &router.Message{Topic: b.options.Notices.Topic, Payload: []byte(payload), QoS: router.AtLeastOnce, Retain: true, Sender: Reader(b.options.Name)}
	// Subscribers and the retained Messages get it even if a Stream refuses it, which the Router counts.
	_, _ = access.System(b.options.Handle.Namespace()).Publish(ctx, &router.Publish{Messages: []*router.Message{m}, Final: true})
}

// isNotice reports whether a Message is one of this Bridge's local notices.
func (b *Bridge) isNotice(m *router.Message) bool {
	return m.Topic == b.options.Notices.Topic && b.cameIn(m)
}
