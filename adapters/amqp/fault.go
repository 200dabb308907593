package amqp

import (
	"errors"
	"fmt"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

type code uint16

const (
	codeNoRoute        code = 312
	codeForced         code = 320
	codeAccess         code = 403
	codeNotFound       code = 404
	codeLocked         code = 405
	codePrecondition   code = 406
	codeFrame          code = 501
	codeSyntax         code = 502
	codeCommand        code = 503
	codeChannel        code = 504
	codeUnexpected     code = 505
	codeResource       code = 506
	codeNotAllowed     code = 530
	codeNotImplemented code = 540
	codeInternal       code = 541
)

// Clients look for these at the start of a reply's text.
var codeNames = [...]struct {
	code
	name string
}{
	{codeForced, "CONNECTION_FORCED"}, {codeAccess, "ACCESS_REFUSED"}, {codeNotFound, "NOT_FOUND"}, {codeLocked, "RESOURCE_LOCKED"},
	{codePrecondition, "PRECONDITION_FAILED"}, {codeFrame, "FRAME_ERROR"}, {codeSyntax, "SYNTAX_ERROR"}, {codeCommand, "COMMAND_INVALID"},
	{codeChannel, "CHANNEL_ERROR"}, {codeUnexpected, "UNEXPECTED_FRAME"}, {codeResource, "RESOURCE_ERROR"}, {codeNotAllowed, "NOT_ALLOWED"},
	{codeNotImplemented, "NOT_IMPLEMENTED"}, {codeInternal, "INTERNAL_ERROR"},
}

// A replyError is told to the client. It closes the channel, or the connection if it is fatal.
type replyError struct {
	code  code
	text  string
	fatal bool
}

func (e *replyError) Error() string {
	for _, known := range codeNames {
		if known.code == e.code {
			return known.name + " - " + e.text
		}
	}
	return e.text
}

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
	case errors.Is(err, feed.ErrLimit), errors.Is(err, wal.ErrFull), errors.Is(err, access.ErrBusy):
		c = codeResource
	}
	return &replyError{code: c, text: err.Error()}
}

// closing encodes connection.close or channel.close.
func (e *replyError) closing(m, cause method) encoder {
	return begin(m).short(uint16(e.code)).shortstr(e.Error()).long(uint32(cause))
}
