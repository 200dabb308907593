package listen

import (
	"crypto/tls"
	"slices"
	"strings"
)

const (
	// maxHelloBytes is several times the largest ClientHello in use. A longer one is left to the library.
	maxHelloBytes = 8 << 10
	// maxRecordBytes is what TLS allows in one record, and minRecordBytes the least that a client may ask for.
	maxRecordBytes, minRecordBytes = 16 << 10, 64

	extensionFragmentLength = 1
	extensionCurves         = 10
	extensionSignatures     = 13
	extensionRecordSize     = 28
	extensionVersions       = 43
)

// A hello is what a client offers in its first message. The library tells neither the size of record
// that a client asks for, nor why its offer was of no use. It is zero if the message could not be read.
type hello struct {
	// version is the newest that it has.
	version                    uint16
	suites, curves, signatures []uint16
	// recordBytes is the most that it takes in one record, or 0 if it names no limit.
	recordBytes int
}

// readHello leaves all that it reads to be read again.
func (r *recordReader) readHello() (hello, error) {
	var raw, message []byte
	defer func() { r.unread = raw }()
	for done := 0; len(raw) < maxHelloBytes; {
		rest := fields(raw[done:])
		if len(rest) > 1 && (rest[0] != recordHandshake || rest[1] != 3) {
			break
		}
		if len(rest) < recordHeaderBytes || len(rest) < recordHeaderBytes+int(rest[3])<<8+int(rest[4]) {
			raw = slices.Grow(raw, 512)
			n, err := r.Read(raw[len(raw):cap(raw)])
			raw = raw[:len(raw)+n]
			if err != nil {
				return hello{}, err
			}
			continue
		}
		rest.take(3)
		body := rest.vector(2)
		message, done = append(message, body...), done+recordHeaderBytes+len(body)
		if m := fields(message); len(m) >= 4 && len(m) >= 4+int(m[1])<<16+int(m[2])<<8+int(m[3]) {
			m.take(1)
			return parseHello(m.vector(3)), nil
		}
	}
	return hello{}, nil
}

// parseHello checks nothing, since the library does.
func parseHello(f fields) (h hello) {
	h.version = min(uint16(f.number(2)), tls.VersionTLS12)
	f.take(32)  // random
	f.vector(1) // session
	h.suites = f.vector(2).codes()
	f.vector(1) // compression
	for extensions := f.vector(2); len(extensions) > 0; {
		switch kind, body := extensions.number(2), extensions.vector(2); kind {
		case extensionCurves:
			h.curves = body.vector(2).codes()
		case extensionSignatures:
			h.signatures = body.vector(2).codes()
		case extensionVersions:
			h.version = slices.Max(append(body.vector(1).codes(), 0))
		case extensionFragmentLength: // RFC 6066
			if code := body.number(1); code >= 1 && code <= 4 {
				h.limitRecords(256 << code)
			}
		case extensionRecordSize: // RFC 8449, by which TLS 1.3 counts a byte for the record's type
			if size := body.number(2); size >= minRecordBytes && size < maxRecordBytes {
				h.limitRecords(size - 1)
			}
		}
	}
	return h
}

func (h *hello) limitRecords(size int) {
	if h.recordBytes == 0 || size < h.recordBytes {
		h.recordBytes = size
	}
}

// signsOnlyWithSHA1 is also true of a client that names no signatures, as TLS 1.2 has it.
func (h *hello) signsOnlyWithSHA1() bool {
	return h.version == tls.VersionTLS12 && !slices.ContainsFunc(h.signatures, func(s uint16) bool { return s >= uint16(tls.PKCS1WithSHA256) })
}

func hasRSAKeyExchange(suite uint16) bool {
	return strings.HasPrefix(tls.CipherSuiteName(suite), "TLS_RSA_")
}

// fit narrows a listener's config to what will work with this client. It allows nothing more.
func (h *hello) fit(config *tls.Config) *tls.Config {
	if h.recordBytes > 0 && config.ClientAuth != tls.NoClientCert {
		// A ticket holds the client's certificates, and is sent in one record.
		config = config.Clone()
		config.SessionTicketsDisabled = true
	}
	if h.signsOnlyWithSHA1() {
		// The library would prefer a suite in which the gateway signs, and then refuse to.
		unsigned := slices.DeleteFunc(slices.Clone(config.CipherSuites), func(s uint16) bool { return !hasRSAKeyExchange(s) || !slices.Contains(h.suites, s) })
		if len(unsigned) > 0 {
			config = config.Clone()
			config.CipherSuites = unsigned
		}
	}
	return config
}

// fields is the rest of a TLS message. Past its end, all that is read is empty or 0.
type fields []byte

func (f *fields) take(n int) (taken fields) {
	n = min(n, len(*f))
	taken, *f = (*f)[:n], (*f)[n:]
	return taken
}

func (f *fields) number(bytes int) (n int) {
	for _, b := range f.take(bytes) {
		n = n<<8 | int(b)
	}
	return n
}

func (f *fields) vector(lengthBytes int) fields { return f.take(f.number(lengthBytes)) }

// codes leaves out those that offer nothing: the decoys of RFC 8701, and the two suites that are only signals.
func (f fields) codes() (codes []uint16) {
	const secureRenegotiation = 0x00ff
	for len(f) >= 2 {
		if code := uint16(f.number(2)); code&0x0f0f != 0x0a0a && code != secureRenegotiation && code != tls.TLS_FALLBACK_SCSV {
			codes = append(codes, code)
		}
	}
	return codes
}

// smallRecords sends no more in a record than the client asked for. The library cannot agree to such
// a limit, but a client that is not told so carries on, with a buffer that holds no more.
//
// The handshake's own records stay whole, because mbedTLS 2 cannot join a message from several.
type smallRecords struct {
	*tls.Conn
	size int
}

func (s smallRecords) Write(b []byte) (written int, err error) {
	for written < len(b) && err == nil {
		var n int
		n, err = s.Conn.Write(b[written:min(len(b), written+s.size)])
		written += n
	}
	return written, err
}
