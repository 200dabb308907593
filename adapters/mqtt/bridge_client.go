package mqtt

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/table"
)

// Another broker's bridge is a client that follows Mosquitto's conventions. In MQTT 3 it sets the high bit
// of the protocol level, to get what it would ask for in MQTT 5: No Local and Retain As Published.
// It tells of its link by notices: a retained 1 once it has connected, and a retained 0 as its will.

const (
	bridgeBit = 0x80
	// A bridge's publishes wait for the index of retained Messages, as while it is rebuilt, until
	// repeatWindow after it has connected. Later ones wait only for lookupTimeout, and not for a rebuild.
	repeatWindow, lookupTimeout = 10 * time.Second, time.Second
)

// bridgeOptions gives a bridge's subscription its options, and recognizes an MQTT 5 bridge by them.
func (c *conn) bridgeOptions(f *packets.Subscription) {
	switch {
	case c.version == v5:
		c.bridge = c.bridge || f.NoLocal && f.RetainAsPublished
	case c.bridge:
		f.NoLocal, f.RetainAsPublished = true, true
	}
}

// screenRetained deals with what is special in a bridge's retained publishes, and reports whether one is dropped.
func (c *conn) screenRetained(a *arrival, r *reply) (dropped bool) {
	if c.isUpNotice(&a.message) {
		return c.dropNotice(&a.message, r)
	}
	if c.bridge {
		c.keepOrigin(a)
	}
	return false
}

// keepOrigin has a retained value that a bridge only repeats stay its first sender's. At each connect a
// bridge publishes all that it retains, with what it got from here. If that became its own, No Local
// would keep it from the bridge, which needs it again after a restart.
func (c *conn) keepOrigin(a *arrival) {
	m, retained := &a.message, table.Retained(c.tenant.namespace)
	left := repeatWindow - time.Since(c.socket.Since)
	if retained == nil || left <= 0 && retained.Delayed() || len(m.Payload) == 0 {
		return
	}
	_ = onOwnStack(func() error {
		ctx, cancel := context.WithTimeout(c.ctx, max(left, lookupTimeout))
		defer cancel()
		if old, _ := retained.Get(ctx, m.Topic); old != nil && old.Sender != c.id && bytes.Equal(old.Payload, m.Payload) {
			a.publish.Retained = new(*m)
			a.publish.Retained.Sender, a.publish.Retained.Account = old.Sender, old.Account
		}
		return nil
	})
}

// isDownNotice reports whether a will is a bridge's. Its Topic may be any, and not every bridge sets bridgeBit.
func isDownNotice(will *router.Message) bool { return will.Retain && string(will.Payload) == "0" }

// isUpNotice reports whether a Message is the counterpart of the client's will.
func (c *conn) isUpNotice(m *router.Message) bool {
	return c.will != nil && c.will.notice && m.Retain && string(m.Payload) == "1" && m.Topic == c.will.topic()
}

// refuseNotice counts a notice that the ACL forbids, in a place that is never a problem: few
// ACLs grant it, since Mosquitto drops it without a word, and it comes at every connect.
func (s *Server) refuseNotice(h *access.Handle, name string) error {
	err := h.MayWrite(name)
	if errors.Is(err, access.ErrDenied) {
		s.LossCounter(h.Namespace(), loss.Notices, loss.Lost, loss.Denied).Add(1)
		s.Complain("dropped a bridge's notice of its state", "client", listen.Clip(h.ClientID()), "account", h.Account(), "cause", err)
	}
	return err
}

// dropNotice reports whether a notice is forbidden, and if so makes its reply. MQTT 3 gets
// none, since an ack would be false. A bridge does not wait for one, and to disconnect it would keep it out for good.
func (c *conn) dropNotice(m *router.Message, r *reply) (dropped bool) {
	err := onOwnStack(func() error { return c.server.refuseNotice(c.handle, m.Topic) })
	if err == nil {
		return false
	}
	c.socket.Counts.Refused.Add(1)
	if c.version == v5 {
		r.code, r.detail = codeDenied, &detail{reason: err.Error()}
	} else {
		r.kind = 0
	}
	return true
}
