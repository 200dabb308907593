package mqtt

import (
	"errors"
	"fmt"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/wal"
)

// A payloadError refuses a publish for the listener's cap on payloads.
type payloadError struct{ error }

func (e payloadError) Unwrap() error { return e.error }

// DropForbidden has an MQTT 3 publish that the ACL or a cap on payloads forbids acknowledged
// and dropped, as in Mosquitto. Otherwise its client is disconnected, since that ack is false.
func (s *Server) DropForbidden(on bool) { s.dropsForbidden.Store(on) }

// isForbidden reports whether a rule of the operator's refused a publish, and would refuse it again.
// A command is left out: a batch is refused whole for one of its messages, and the ack of a commit says that it is done.
func (c *conn) isForbidden(name string, err error) bool {
	if isCommand(name) {
		return false
	}
	return errors.As(err, new(payloadError)) || errors.Is(err, access.ErrDenied) && !c.handle.Revoked()
}

// answerForbidden makes the reply to such a publish under MQTT 3, which has been counted, or returns why the connection must end.
func (c *conn) answerForbidden(err error, r *reply) error {
	if !c.server.dropsForbidden.Load() {
		return fmt.Errorf("%w; to have such messages acknowledged and dropped, set drop_forbidden = true under [mqtt]", err)
	}
	r.ticket, r.detail = wal.Ticket{}, nil
	return nil
}
