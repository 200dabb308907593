package listen

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
)

const (
	recordHeaderBytes            = 5
	recordAlert, recordHandshake = 21, 22
	// readAheadBytes is the most that is read past the end of a record.
	readAheadBytes = 2 << 10
	// maxHandshakeBytes is far more than a chain of certificates needs. The library alone would take and keep five times that.
	maxHandshakeBytes = 48 << 10
)

var errLargeHandshake = errors.New("the client's handshake is over 48 KiB; send a shorter chain of certificates")

// handshake returns io.EOF for a connection that closed with no byte, as a health check does. Any other error says what to change.
func (c *Conn) handshake(config *tls.Config) (net.Conn, [][]*x509.Certificate, error) {
	records := &recordReader{Conn: c}
	offer, err := records.readHello()
	first := slices.Clone(records.unread[:min(len(records.unread), sniffBytes)])
	secure := tls.Server(records, offer.fit(config))
	if err == nil {
		err = secure.Handshake()
	}
	state := secure.ConnectionState()
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		state.PeerCertificates = unverified.UnverifiedCertificates
	}
	if len(state.PeerCertificates) > 0 {
		c.noteCertificate(state.PeerCertificates[0])
	}
	switch {
	case err == nil:
	case len(first) == 0 && HungUp(err):
		return nil, nil, io.EOF
	case len(first) == 0 && os.IsTimeout(err):
		return nil, nil, fmt.Errorf("TLS: no byte came, so %w", ErrSlowHandshake)
	case len(first) >= 3 && sniff(first) != "TLS":
		return nil, nil, fmt.Errorf("TLS: %w", c.withoutTLS(first))
	default:
		failed := failedHandshake{err: err, hello: offer, config: config, table: c.tlsTable(), alert: records.alert}
		return nil, nil, fmt.Errorf("TLS: %w", failed.cause())
	}
	if len(state.PeerCertificates) > 0 {
		c.Charge(int64(certificateBytes + records.total))
	}
	records.total = -1
	c.endHandshake()
	if offer.recordBytes > 0 {
		return smallRecords{secure, offer.recordBytes}, state.VerifiedChains, nil
	}
	return secure, state.VerifiedChains, nil
}

func (c *Conn) tlsTable() string {
	table := strings.ToLower(c.server.protocol.Name)
	switch name := c.Port.Name; {
	case strings.Contains(name, "."):
		table += fmt.Sprintf(".listeners.%q", name)
	case name != "":
		table += ".listeners." + name
	}
	return "[" + table + ".tls]"
}

// A recordReader lies under TLS. The library reads as far ahead as its buffer allows, doubles that
// buffer when a record does not fit the rest, and keeps it for good. Reading little past the end of
// a record keeps the buffer to about the size of one.
type recordReader struct {
	net.Conn
	// total is the bytes read, until the handshake is done and it is set to -1.
	total int
	// The present record lacks so many bytes of its body, or has so many of its header, which end in its length.
	missing, header int
	length          uint16
	kind            byte
	// alert is the code of the last fatal one that came unencrypted, and level is the byte before that.
	alert, level byte
	// unread is what readHello has taken from the socket.
	unread []byte
}

func (r *recordReader) Read(b []byte) (int, error) {
	if len(r.unread) > 0 {
		n := copy(b, r.unread)
		r.unread = r.unread[n:]
		if len(r.unread) == 0 {
			r.unread = nil
		}
		return n, nil
	}
	if r.total > maxHandshakeBytes {
		return 0, errLargeHandshake
	}
	n, err := r.Conn.Read(b[:min(len(b), max(r.missing, readAheadBytes))])
	if r.total >= 0 {
		r.total += n
	}
	for rest := b[:n]; len(rest) > 0; {
		if r.missing > 0 && r.kind == recordAlert && r.length == 2 {
			const fatal = 2
			if r.missing == 1 && r.level == fatal {
				r.alert = rest[0]
			}
			r.level, r.missing, rest = rest[0], r.missing-1, rest[1:]
			continue
		}
		if r.missing > 0 {
			body := min(r.missing, len(rest))
			r.missing, rest = r.missing-body, rest[body:]
			continue
		}
		if r.header == 0 {
			r.kind = rest[0]
		}
		r.length, r.header, rest = r.length<<8|uint16(rest[0]), r.header+1, rest[1:]
		if r.header == recordHeaderBytes {
			r.missing, r.header = int(r.length), 0
		}
	}
	return n, err
}
