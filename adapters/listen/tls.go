package listen

import (
	"errors"
	"net"
)

const (
	recordHeaderBytes = 5
	// readAheadBytes is the most that is read past the end of a record.
	readAheadBytes = 2 << 10
	// maxHandshakeBytes is far more than a chain of certificates needs. The library alone would take and keep five times that.
	maxHandshakeBytes = 48 << 10
)

var errLargeHandshake = errors.New("the client's handshake is over 48 KiB; send a shorter chain of certificates")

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
}

func (r *recordReader) Read(b []byte) (int, error) {
	if r.total > maxHandshakeBytes {
		return 0, errLargeHandshake
	}
	n, err := r.Conn.Read(b[:min(len(b), max(r.missing, readAheadBytes))])
	if r.total >= 0 {
		r.total += n
	}
	for rest := b[:n]; len(rest) > 0; {
		if r.missing > 0 {
			body := min(r.missing, len(rest))
			r.missing, rest = r.missing-body, rest[body:]
			continue
		}
		r.length, r.header, rest = r.length<<8|uint16(rest[0]), r.header+1, rest[1:]
		if r.header == recordHeaderBytes {
			r.missing, r.header = int(r.length), 0
		}
	}
	return n, err
}
