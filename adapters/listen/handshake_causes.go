package listen

import (
	"cmp"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

// ErrSlowHandshake is the cause for a client that ran out of time in TLS. A protocol may add the key that gives more.
var ErrSlowHandshake = errors.New("the client did not finish its handshake in time; check its network")

// HungUp reports whether a read failed because the client closed or reset the connection.
func HungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// A failedHandshake has what is known of one, to say what to change. The library has types
// for few of its errors, so the others are told by their text, and a test provokes each.
type failedHandshake struct {
	err    error
	hello  hello
	config *tls.Config
	// table is where the listener's keys go, as in "[mqtt.tls]".
	table string
	// alert is the code of one that the client sent unencrypted, or 0.
	alert byte
}

func (f *failedHandshake) says(text string) bool { return strings.Contains(f.err.Error(), text) }

func (f *failedHandshake) cause() error {
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](f.err); ok {
		return f.badCertificate(unverified.UnverifiedCertificates)
	}
	// OpenSSL does not encrypt an early alert in TLS 1.3, so the library takes it for a damaged record.
	if f.alert != 0 {
		return f.clientGaveUp(tls.AlertError(f.alert))
	}
	if op, ok := errors.AsType[*net.OpError](f.err); ok && op.Op == "remote error" {
		return f.clientGaveUp(op.Err)
	}
	switch {
	case errors.Is(f.err, errLargeHandshake):
		return errLargeHandshake
	case os.IsTimeout(f.err):
		return ErrSlowHandshake
	case HungUp(f.err) && f.hello.version == 0:
		return errors.New("the client hung up before its first message was complete; check its network")
	case HungUp(f.err):
		return errors.New("the client hung up during the handshake, most likely because it does not accept the gateway's certificate; " + checkTheClient + f.smallBuffer())
	case f.says("SSLv2"):
		return errors.New("the client began in the format of SSL 2, which Sluice cannot read; turn SSLv2Hello off in the client, or update it")
	case f.hello.version != 0 && f.says("unsupported versions"):
		return f.noVersion()
	case f.hello.version != 0 && f.says("no cipher suite"):
		return f.noCipher()
	case f.says("no key exchanges"):
		return errNoCurve
	case f.says("signature algorithm"), f.says("signature_algorithms"):
		return f.noSignature()
	case f.says("didn't provide a certificate"):
		return errors.New("the client sent no certificate, and this listener needs one; give the client a certificate and key from an authority in client_ca_file")
	case f.says("failed to parse client certificate"):
		_, fault, _ := strings.Cut(f.err.Error(), "certificate: ")
		return fmt.Errorf("the gateway cannot read the client's certificate (%s); issue it again with a current OpenSSL, and an RSA or P-256 key", Clip(fault))
	case f.says("keys are insecure"):
		return errShortKey
	case f.says("unsupported public key"):
		return errors.New("the client's certificate has a kind of key that Sluice lacks; issue one with an RSA or P-256 key")
	case f.says("invalid signature by the client certificate"):
		return errors.New("the client's private key does not belong to its certificate; give it the pair that was issued together")
	}
	return fmt.Errorf("the handshake failed (%s); check the client's TLS settings and its network", Clip(f.err.Error()))
}

const checkTheClient = "check that the client has the authority that signed cert_file, that the certificate names the host that the client dials, and the client's clock"

var (
	errNoCurve  = errors.New("the client offers no elliptic curve that Sluice has; turn on P-256, P-384, P-521 or X25519 in the client")
	errShortKey = errors.New("an RSA key in the client's certificate or its authority's has fewer than 1024 bits, which can be broken; issue one with 2048")
)

func (f *failedHandshake) now() time.Time {
	if f.config.Time != nil {
		return f.config.Time()
	}
	return time.Now()
}

func minute(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }

// nameOf is a subject's or an issuer's name, to show.
func nameOf(name pkix.Name) string {
	if name.CommonName != "" {
		return Clip(name.CommonName)
	}
	return Clip(name.String())
}

func (f *failedHandshake) badCertificate(chain []*x509.Certificate) error {
	issuer := nameOf(chain[len(chain)-1].Issuer)
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](f.err)
	_, unknown := errors.AsType[x509.UnknownAuthorityError](f.err)
	switch {
	case isInvalid && invalid.Reason == x509.Expired:
		which := "the client's certificate"
		if invalid.Cert != chain[0] {
			which = fmt.Sprintf("the certificate of the client's authority %q", nameOf(invalid.Cert.Subject))
		}
		if f.now().Before(invalid.Cert.NotBefore) {
			return fmt.Errorf("%s is not valid until %s, and the gateway's clock reads %s; set that clock if it is wrong", which, minute(invalid.Cert.NotBefore), minute(f.now()))
		}
		return fmt.Errorf("%s expired on %s, and the gateway's clock reads %s; renew it, or set that clock if it is wrong", which, minute(invalid.Cert.NotAfter), minute(f.now()))
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		return errors.New("the client's certificate, or its authority's, has an extended key usage that leaves out clients; issue one with clientAuth")
	case isInvalid && invalid.Reason == x509.NotAuthorizedToSign, f.says(x509.ConstraintViolationError{}.Error()):
		return errors.New("the certificate that signed the client's is not marked as an authority; issue that one again with basicConstraints=CA:TRUE and keyCertSign")
	case f.says("insecure algorithm"):
		return errors.New("the client's certificate or an intermediate is signed with SHA-1 or MD5, which can be forged; have it signed again with SHA-256, for which the same key will do")
	case f.says("keys are insecure"):
		return errShortKey
	case unknown && f.says("verification"):
		return fmt.Errorf("the client's certificate is from %q, but the authority of that name has another key; add the one that signed it to client_ca_file, or give the client a new certificate", issuer)
	case unknown:
		return fmt.Errorf("the client's certificate is from %q, which is not in client_ca_file; add that authority to the file, or give the client a certificate from one that is in it", issuer)
	}
	return fmt.Errorf("the client's certificate is not accepted (%s); give the client a new one", Clip(errors.Unwrap(f.err).Error()))
}

// clientGaveUp words the client's alert.
func (f *failedHandshake) clientGaveUp(alert error) error {
	const recordOverflow, certificateExpired, unknownCA, protocolVersion = 22, 45, 48, 70
	is := func(code tls.AlertError) bool { return alert.Error() == code.Error() }
	own := cmp.Or(f.config.Certificates[0].Leaf, new(x509.Certificate))
	switch {
	case is(unknownCA):
		return fmt.Errorf("the client does not trust the gateway's certificate, which is from %q; give the client that authority's certificate, and put any intermediates in cert_file", nameOf(own.Issuer))
	case is(certificateExpired):
		return fmt.Errorf("the client takes the gateway's certificate, or its authority's, for expired; the gateway's is valid from %s to %s, so renew it or set the client's clock", minute(own.NotBefore), minute(own.NotAfter))
	case is(protocolVersion):
		return errors.New("the client does not accept the version of TLS that it offered; check its TLS settings")
	case is(recordOverflow):
		return errors.New("the gateway's certificates do not fit the client's buffer; put a shorter chain or a P-256 certificate in cert_file, or enlarge the buffer")
	}
	names := slices.Clone(own.DNSNames)
	for _, ip := range own.IPAddresses {
		names = append(names, ip.String())
	}
	return fmt.Errorf("the client broke off with the alert %q, most likely because it does not accept the gateway's certificate for %s; %s%s",
		strings.TrimPrefix(alert.Error(), "tls: "), Clip(cmp.Or(strings.Join(names, ", "), nameOf(own.Subject))), checkTheClient, f.smallBuffer())
}

// smallBuffer is a further cause, for a client that asked for records smaller than the gateway's certificates.
func (f *failedHandshake) smallBuffer() string {
	size := 0
	for _, certificate := range f.config.Certificates[0].Certificate {
		size += len(certificate)
	}
	if f.hello.recordBytes == 0 || size < f.hello.recordBytes {
		return ""
	}
	return fmt.Sprintf(". It also asked for a maximum fragment length of %d bytes, which Sluice cannot confirm, and cert_file takes %d in one record; use a shorter chain or a P-256 certificate, or enlarge the client's buffer", f.hello.recordBytes, size)
}

func (f *failedHandshake) noVersion() error {
	offered := tls.VersionName(f.hello.version)
	if f.hello.version < tls.VersionTLS10 || f.hello.version > tls.VersionTLS12 {
		return fmt.Errorf("the client offers %s, and Sluice has only TLS 1.0 to 1.3; update the client", offered)
	}
	return fmt.Errorf("the client offers %s at most, and this listener needs %s; set min_version = %q under %s, or update the client",
		offered, tls.VersionName(cmp.Or(f.config.MinVersion, tls.VersionTLS12)), strings.TrimPrefix(offered, "TLS "), f.table)
}

func (f *failedHandshake) hasRSAKey() bool {
	_, isRSA := f.config.Certificates[0].PrivateKey.(*rsa.PrivateKey)
	return isRSA
}

func isBroken(suite uint16) bool {
	name := tls.CipherSuiteName(suite)
	return strings.Contains(name, "_RC4_") || strings.Contains(name, "_3DES_")
}

// soundFirst gives the client's suites in its own order, with the broken ones last.
func (f *failedHandshake) soundFirst() []uint16 {
	return append(slices.DeleteFunc(slices.Clone(f.hello.suites), isBroken), f.hello.suites...)
}

// allow says which key admits a suite.
func (f *failedHandshake) allow(suite uint16) string {
	if isBroken(suite) {
		return fmt.Sprintf("RC4 and 3DES can be broken, so update the client, or give it a listener of its own with ciphers = [%q]", tls.CipherSuiteName(suite))
	}
	if f.config.CipherSuites == nil {
		return "set legacy_ciphers = true under " + f.table
	}
	return fmt.Sprintf("add %q to ciphers under %s", tls.CipherSuiteName(suite), f.table)
}

func (f *failedHandshake) noCipher() error {
	hasCurve := slices.ContainsFunc(f.hello.curves, func(c uint16) bool {
		return slices.Contains([]tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521}, tls.CurveID(c))
	})
	remedy := "Sluice has none of these, so turn on an ECDHE cipher with AES-GCM in the client"
	known := append(tls.CipherSuites(), tls.InsecureCipherSuites()...)
	for _, id := range f.soundFirst() {
		i := slices.IndexFunc(known, func(s *tls.CipherSuite) bool {
			return s.ID == id && slices.Contains(s.SupportedVersions, f.hello.version)
		})
		if i < 0 {
			continue
		}
		switch needsRSA := strings.Contains(known[i].Name, "_RSA_"); {
		case needsRSA && !f.hasRSAKey():
			remedy = "those need an RSA key, so give this listener a cert_file that has one"
		case !needsRSA && f.hasRSAKey():
			remedy = "those need an ECDSA key, so give this listener a cert_file that has one"
		case !hasCurve && !hasRSAKeyExchange(id):
			return errNoCurve
		default:
			return fmt.Errorf("the client offers no cipher that this listener allows, only %s; %s", listSuites(f.hello.suites), f.allow(id))
		}
	}
	return fmt.Errorf("the client offers no cipher that this listener can use, only %s; %s", listSuites(f.hello.suites), remedy)
}

func (f *failedHandshake) noSignature() error {
	if !f.hello.signsOnlyWithSHA1() && f.says("client certificate") {
		return errors.New("the client signed its handshake with SHA-1, or in another way that Sluice does not accept; turn on SHA-256 in the client, or update it")
	}
	if !f.hello.signsOnlyWithSHA1() {
		return errors.New("the client cannot check a signature by the kind of key in cert_file; give this listener a certificate of the other kind, RSA or P-256")
	}
	remedy := "turn on SHA-256 in the client, or update it"
	suites := f.soundFirst()
	if i := slices.IndexFunc(suites, hasRSAKeyExchange); i >= 0 && f.hasRSAKey() && f.config.ClientAuth == tls.NoClientCert {
		remedy = f.allow(suites[i]) + ", since RSA key exchange needs no signature"
	}
	return errors.New("the client knows only SHA-1 signatures, which Sluice does not use in TLS 1.2; " + remedy)
}

// suiteFamily names the kind of a suite that the library lacks, if devices are known to have it.
func suiteFamily(id uint16) string {
	switch {
	case slices.Contains([]uint16{0x16, 0x33, 0x39, 0x45, 0x67, 0x6b, 0x88, 0x9e, 0x9f, 0xc09e, 0xc09f, 0xc0a2, 0xc0a3, 0xccaa}, id):
		return "DHE"
	case id >= 0x8a && id <= 0x95, id >= 0xa8 && id <= 0xb9, id >= 0xc033 && id <= 0xc03b, id >= 0xc0a4 && id <= 0xc0ab, id >= 0xccab && id <= 0xccae:
		return "pre-shared key"
	case id >= 0xc09c && id <= 0xc0af, id == 0x1304, id == 0x1305:
		return "AES-CCM"
	case id == 0x3d, id == 0xc024, id == 0xc028:
		return "AES-256-CBC with SHA-2"
	}
	return ""
}

func listSuites(ids []uint16) string {
	const most = 4
	var names []string
	for _, id := range ids[:min(len(ids), most)] {
		name := tls.CipherSuiteName(id)
		if family := suiteFamily(id); family != "" {
			name += " (" + family + ")"
		}
		names = append(names, name)
	}
	if len(ids) > most {
		names = append(names, fmt.Sprintf("and %d more", len(ids)-most))
	}
	return cmp.Or(strings.Join(names, ", "), "an empty list")
}
