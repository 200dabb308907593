package mqtt

import (
	"errors"
	"fmt"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/router/transaction"
	"github.com/sluice-mq/sluice/wal"
)

// Reason codes of MQTT 5. Those from codeFailed up are failures.
const (
	codeOK             = 0x00
	codeNoSubscription = 0x11
	codeFailed         = 0x80
	codeMalformed      = 0x81
	codeProtocol       = 0x82
	codeNotAccepted    = 0x83
	codeBadVersion     = 0x84
	codeBadClientID    = 0x85
	codeDenied         = 0x87
	codeUnavailable    = 0x88
	codeBusy           = 0x89
	codeShuttingDown   = 0x8B
	codeBadAuthMethod  = 0x8C
	codeKeepAlive      = 0x8D
	codeTakenOver      = 0x8E
	codeBadFilter      = 0x8F
	codeBadTopic       = 0x90
	codeReceiveMaximum = 0x93
	codeBadAlias       = 0x94
	codeTooLarge       = 0x95
	codeQuota          = 0x97
	codeBadPayload     = 0x99
	codeNoRetain       = 0x9A
	codeBadQoS         = 0x9B
)

// connackCodes are those of MQTT 3. For anything else it has only a closed connection.
var connackCodes = map[byte]byte{
	codeBadVersion: 1, codeBadClientID: 2, codeDenied: 5,
	codeFailed: 3, codeUnavailable: 3, codeBusy: 3, codeQuota: 3,
}

// A refusalError is one that the client is told of, if its version allows.
type refusalError struct {
	code byte
	text string
}

func (r *refusalError) Error() string { return r.text }

func refusal(code byte, format string, args ...any) error {
	return &refusalError{code, fmt.Sprintf(format, args...)}
}

// Reasons for which a connection ends in the ordinary way.
var (
	errDisconnected = errors.New("the client disconnected")
	errHungUp       = errors.New("the connection closed without a DISCONNECT")
	errTakenOver    = refusal(codeTakenOver, "another connection has the same client id")
)

// explain gives the code and the words for an error. Those of the disk name the
// gateway's files, which are no business of a client's.
func explain(err error) *refusalError {
	if r, ok := errors.AsType[*refusalError](err); ok {
		return r
	}
	if _, ok := errors.AsType[*transaction.StateError](err); ok {
		return &refusalError{codeNotAccepted, err.Error()}
	}
	if _, ok := errors.AsType[listen.RevokedError](err); ok {
		return &refusalError{codeDenied, err.Error()}
	}
	if limit, ok := errors.AsType[listen.LimitError](err); ok && limit.OfNamespace {
		return &refusalError{codeQuota, err.Error()}
	} else if ok {
		return &refusalError{codeBusy, err.Error()}
	}
	for _, kind := range []struct {
		is   error
		code byte
	}{
		{access.ErrLogin, codeDenied}, {access.ErrDenied, codeDenied}, {access.ErrBusy, codeBusy}, {session.ErrOwned, codeDenied},
		{topic.ErrInvalid, codeBadTopic}, {session.ErrLimit, codeQuota}, {feed.ErrLimit, codeQuota},
		{feed.ErrNotFound, codeBadFilter}, {feed.ErrConflict, codeNotAccepted}, {feed.ErrReceipt, codeNotAccepted},
		{feed.ErrEnded, codeNotAccepted}, {listen.ErrStopping, codeShuttingDown}, {budget.ErrNoMemory, codeQuota},
	} {
		if errors.Is(err, kind.is) {
			return &refusalError{kind.code, err.Error()}
		}
	}
	if full, ok := errors.AsType[wal.CapError](err); ok {
		return &refusalError{codeQuota, full.Error()}
	}
	if errors.Is(err, wal.ErrFull) {
		return &refusalError{codeQuota, "the gateway has no room to store this; try again later"}
	}
	return &refusalError{codeFailed, "the gateway cannot store this; try again later"}
}

// A lostError says that the connection itself failed, so there is nobody to tell.
type lostError struct{ error }

func (e lostError) Unwrap() error { return e.error }
