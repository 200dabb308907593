package amqp

import (
	"errors"
	"fmt"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// A code is a reply code. Clients look for its name at the start of a reply's text.
type code struct {
	number uint16
	name   string
}

var (
	codeNoRoute        = code{312, "NO_ROUTE"}
	codeForced         = code{320, "CONNECTION_FORCED"}
	codeAccess         = code{403, "ACCESS_REFUSED"}
	codeNotFound       = code{404, "NOT_FOUND"}
	codeLocked         = code{405, "RESOURCE_LOCKED"}
	codePrecondition   = code{406, "PRECONDITION_FAILED"}
	codeFrame          = code{501, "FRAME_ERROR"}
	codeSyntax         = code{502, "SYNTAX_ERROR"}
	codeCommand        = code{503, "COMMAND_INVALID"}
	codeChannel        = code{504, "CHANNEL_ERROR"}
	codeUnexpected     = code{505, "UNEXPECTED_FRAME"}
	codeResource       = code{506, "RESOURCE_ERROR"}
	codeNotAllowed     = code{530, "NOT_ALLOWED"}
	codeNotImplemented = code{540, "NOT_IMPLEMENTED"}
	codeInternal       = code{541, "INTERNAL_ERROR"}
)

// A replyError is told to the client. It closes the channel, or the connection if it is fatal.
type replyError struct {
	code  code
	text  string
	fatal bool
}

func (e *replyError) Error() string { return e.code.name + " - " + e.text }

func refusal(c code, format string, args ...any) error {
	return &replyError{c, fmt.Sprintf(format, args...), false}
}

func fatal(c code, format string, args ...any) error {
	return &replyError{c, fmt.Sprintf(format, args...), true}
}

var errClosedByClient = errors.New("it closed the connection")

// explain gives any error its code.
func explain(err error) *replyError {
	if known, ok := errors.AsType[*replyError](err); ok {
		return known
	}
	if _, revoked := errors.AsType[listen.RevokedError](err); revoked || errors.Is(err, listen.ErrStopping) {
		return &replyError{codeForced, err.Error(), true}
	}
	if _, full := errors.AsType[listen.LimitError](err); full {
		return &replyError{codeNotAllowed, err.Error(), true}
	}
	c := codeInternal
	switch {
	case errors.Is(err, access.ErrDenied), errors.Is(err, access.ErrLogin), errors.Is(err, queue.ErrTaken):
		c = codeAccess
	case errors.Is(err, feed.ErrNotFound):
		c = codeNotFound
	case errors.Is(err, queue.ErrHeld):
		c = codeLocked
	case errors.Is(err, feed.ErrConflict), errors.Is(err, topic.ErrInvalid):
		c = codePrecondition
	case errors.Is(err, feed.ErrLimit), errors.Is(err, wal.ErrFull), errors.Is(err, access.ErrBusy), errors.Is(err, budget.ErrNoMemory):
		c = codeResource
	}
	return &replyError{code: c, text: err.Error()}
}

// closing encodes connection.close or channel.close.
func (e *replyError) closing(m, cause method) encoder {
	return begin(m).short(e.code.number).shortstr(e.Error()).long(uint32(cause))
}
