package opcua

import (
	"crypto/sha1"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"

	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/adapters/opcua/internal/channel"
	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

// A StatusError is a server's refusal of a request.
type StatusError = wire.StatusError

// StatusName is the specification's name of a status code, such as BadNodeIdUnknown.
func StatusName(code ua.StatusCode) string { return wire.StatusName(code) }

// codeOf is Good for an error that is no StatusError.
func codeOf(err error) ua.StatusCode {
	if refusal, ok := errors.AsType[*StatusError](err); ok {
		return refusal.Code
	}
	return ua.StatusGood
}

// errWrongPassword is within the error of a login that could lock the account if it were repeated.
var errWrongPassword = errors.New("the server refuses the login")

// errConnectionLost is one text for all the ways in which that shows.
var errConnectionLost = errors.New("the server closed the connection; check that it runs, and its log")

// refused marks what lasts until somebody acts.
func refused(err error) error { return &link.RefusedError{Err: err} }

func isConnectionLost(err error) bool {
	return errors.Is(err, channel.ErrClosed) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// explain words the network's errors, whose own text has a port that differs at each try.
func explain(err error) error {
	if isConnectionLost(err) {
		return errConnectionLost
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("the server's name cannot be looked up; check the name in url, and this machine's DNS servers")
	}
	if _, ok := errors.AsType[*net.OpError](err); ok {
		cause := "no answer"
		if number, ok := errors.AsType[syscall.Errno](err); ok {
			cause = number.Error()
		}
		return fmt.Errorf("the server cannot be reached (%s); check the host and port in url, the network, and that it runs", cause)
	}
	if _, bare := err.(*StatusError); bare { //nolint:errorlint // one that is wrapped has its remedy
		return fmt.Errorf("%w; %s", err, remedyFor(codeOf(err)))
	}
	return err
}

func remedyFor(code ua.StatusCode) string {
	switch code {
	case ua.StatusBadTooManySessions, ua.StatusBadTCPServerTooBusy, ua.StatusBadTCPNotEnoughResources, ua.StatusBadTooManySubscriptions:
		return "close one of its other clients, or raise its limit"
	case ua.StatusBadInvalidTimestamp:
		return "set its clock and this machine's alike"
	case ua.StatusBadTCPEndpointURLInvalid:
		return "check the path at the end of url"
	}
	return "if this lasts, see its log"
}

// describe tells the user which certificate to trust. Servers list them by SHA-1.
func (p *KeyPair) describe() string {
	thumbprint := fmt.Sprintf("the one with the thumbprint %X", sha1.Sum(p.Certificate[0]))
	if p.File == "" {
		return thumbprint
	}
	return p.File + ", " + thumbprint
}

func isAboutCertificate(code ua.StatusCode) bool {
	return code == ua.StatusBadSecurityChecksFailed || code == ua.StatusBadApplicationSignatureInvalid || strings.HasPrefix(StatusName(code), "BadCertificate")
}

// explainChannel is for a server that has just answered without security. Many only hang up on a certificate.
func (h *handshake) explainChannel(err error) error {
	if h.application != nil && isConnectionLost(err) {
		return refused(fmt.Errorf("the server hung up, as many do until they trust the gateway's certificate; have it trust %s", h.application.describe()))
	}
	return explain(h.explainSession(err))
}

func (h *handshake) explainSession(err error) error {
	code := codeOf(err)
	if h.application == nil || !isAboutCertificate(code) {
		return err
	}
	return refused(fmt.Errorf("the server refuses the gateway's certificate (%s); have it trust %s", StatusName(code), h.application.describe()))
}

func (h *handshake) explainLogin(err error) error {
	code := codeOf(err)
	isAboutUser := code == ua.StatusBadUserAccessDenied || code == ua.StatusBadIdentityTokenRejected ||
		code == ua.StatusBadIdentityTokenInvalid || code == ua.StatusBadUserSignatureInvalid
	switch {
	case h.User != nil && (isAboutUser || isAboutCertificate(code)):
		return refused(fmt.Errorf("the server refuses the login by certificate (%s); have it trust user_cert_file as a user's, and the gateway's certificate too", StatusName(code)))
	case !isAboutUser:
		return h.explainSession(err)
	case h.Username != "":
		return refused(fmt.Errorf("%w of %.64q (%s); correct username and password. To keep the account from being locked, "+
			"this login is tried seldom, and at once by sluice doctor", errWrongPassword, h.Username, StatusName(code)))
	}
	return refused(fmt.Errorf("the server refuses an anonymous login (%s); set username and password", StatusName(code)))
}
