package client

import (
	"errors"
	"fmt"

	"github.com/eclipse/paho.golang/packets"
)

// Errors to test for with [errors.Is]. The error itself has the gateway's own words.
var (
	// ErrClosed says that the Client or the consumer has been closed.
	ErrClosed = errors.New("closed")
	// ErrInvalid says that a URL, a message, a name or an option will never do as it is.
	ErrInvalid = errors.New("invalid")
	// ErrDenied says that the login was refused, or that the account lacks a right.
	ErrDenied = errors.New("denied")
	// ErrFull says that the gateway has no room for now.
	ErrFull = errors.New("full")
	// ErrNotSent says that a message was given up before it left, so nobody will get it.
	ErrNotSent = errors.New("not sent")
)

// Reason codes of MQTT 5. Those from codeFailed up are failures.
const (
	codeFailed      = 0x80
	codeMalformed   = 0x81
	codeProtocol    = 0x82
	codeNotAccepted = 0x83
	codeBadClientID = 0x85
	codeBadLogin    = 0x86
	codeDenied      = 0x87
	codeBadFilter   = 0x8F
	codeBadTopic    = 0x90
	codeTooLarge    = 0x95
	codeQuota       = 0x97
	codeBadPayload  = 0x99
)

// A refusalError is a failure code from the gateway, or one that it would give.
type refusalError struct {
	code   byte
	reason string
}

func refusal(code byte, p *packets.Properties) error {
	return &refusalError{code, orZero(p).ReasonString}
}

func invalid(reason string) error { return &refusalError{codeNotAccepted, reason} }

func (r *refusalError) Error() string {
	if r.reason == "" {
		return fmt.Sprintf("refused with MQTT reason code %#x", r.code)
	}
	return r.reason
}

func (r *refusalError) Unwrap() error {
	switch r.code {
	case codeBadLogin, codeDenied:
		return ErrDenied
	case codeQuota:
		return ErrFull
	case codeMalformed, codeProtocol, codeNotAccepted, codeBadClientID, codeBadFilter, codeBadTopic, codeTooLarge, codeBadPayload:
		return ErrInvalid
	}
	return nil
}
