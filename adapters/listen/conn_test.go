package listen

import (
	"crypto/x509"
	"encoding/json"
	"testing"
	"time"
)

// A certificate may give its dates in any zone, and one that is refused is listed too.
func TestAnyCertificateCanBeListed(t *testing.T) {
	const generalizedTime = "20060102150405Z0700"
	for text, want := range map[string]string{
		"20300102000000+2400": "2030-01-01T00:00:00Z",
		"99991231235959Z":     "9999-12-31T23:59:59Z",
		"99991231235959-0100": "9999-12-31T23:59:59Z",
		"00000101000000+0100": "1970-01-01T00:00:00Z",
	} {
		end, err := time.Parse(generalizedTime, text)
		must(t, err)
		c := &Conn{server: new(Server)}
		c.noteCertificate(&x509.Certificate{NotAfter: end})
		if listed, err := json.Marshal(c.certificateEnd); err != nil || string(listed) != `"`+want+`"` {
			t.Errorf("%s is listed as %s: %v", text, listed, err)
		}
	}
}
