package mqtt

import (
	"errors"
	"fmt"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/session"
)

// notAccepted lists a connection that got no session, and adds to its error what its first bytes tell.
func (c *conn) notAccepted(err error) error {
	if c.assignedID {
		c.id = "" // which the client never learned, and which would be another at each try
	}
	c.identify()
	switch {
	case errors.Is(err, listen.ErrSlowHandshake):
		return fmt.Errorf("%w, or raise mqtt.connect_timeout", err)
	case errors.Is(err, session.ErrLimit):
		return fmt.Errorf("%w; raise mqtt.sessions.max_count, or give the client a clean session", err)
	case c.version != 0 && explain(err).code == codeMalformed:
		return fmt.Errorf("%w; correct the client's settings, or update it", err)
	case c.version != 0:
		return err
	}
	// CONNECT is the first packet, so it is at the start of the buffer.
	first := c.in.buf[:min(uint64(len(c.in.buf)), c.socket.Counts.BytesReceived.Load())]
	_, inWebSocket := c.link.(*mqttwire.WebSocket)
	if wrong := c.socket.WrongProtocol(first); wrong != nil && !inWebSocket {
		return wrong
	}
	if !errors.Is(err, errHungUp) && !listen.HungUp(err) {
		return err
	}
	switch {
	case len(first) > 0:
		return lostError{errors.New("the client hung up before its CONNECT was complete; check its network, and that it speaks MQTT")}
	case inWebSocket:
		return lostError{errors.New("the client opened a WebSocket and hung up with no CONNECT; check that it speaks MQTT, and asks for the subprotocol mqtt")}
	case c.link != nil && c.socket.Port.TLS():
		return lostError{errors.New("the client finished the TLS handshake and hung up with no CONNECT; unless it is a health check, check that the gateway's certificate names the host that it dials")}
	}
	return lostError{errHungUp} // with no byte, as a health check does
}

// isRefusal reports whether a connection that ended for this cause was turned away.
func isRefusal(cause error, accepted bool) bool {
	return !accepted && !errors.Is(cause, listen.ErrStopping) && !errors.Is(cause, errHungUp)
}
