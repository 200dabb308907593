package access

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"testing"
)

func TestASubjectIsSpelledAsOpenSSLSpellsIt(t *testing.T) {
	is := func(value string, oid ...int) pkix.AttributeTypeAndValue {
		return pkix.AttributeTypeAndValue{Type: oid, Value: value}
	}
	for want, subject := range map[string]pkix.RDNSequence{
		`emailAddress=a@example.com,CN=press-1,O=M\C3\BCller\, Inc.,C=DE`: {
			{is("DE", 2, 5, 4, 6)}, {is("Müller, Inc.", 2, 5, 4, 10)}, {is("press-1", 2, 5, 4, 3)}, {is("a@example.com", 1, 2, 840, 113549, 1, 9, 1)},
		},
		`serialNumber=7+CN=a,OU=\#1 a=b\ `: {{is("#1 a=b ", 2, 5, 4, 11)}, {is("a", 2, 5, 4, 3), is("7", 2, 5, 4, 5)}},
		`1.2.3.4=#130178`:                  {{is("x", 1, 2, 3, 4)}},
	} {
		raw, err := asn1.Marshal(subject)
		if err != nil {
			t.Fatal(err)
		}
		if got := subjectOf(&x509.Certificate{RawSubject: raw}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
