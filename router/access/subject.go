package access

import (
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// An AccountSource says what names a client that has shown a certificate. The zero value
// takes a password if the client gives one, and otherwise the last common name.
type AccountSource string

// The other AccountSources. Under the first two, a client's user name and password are ignored.
const (
	FromCommonName AccountSource = "common_name"
	FromSubject    AccountSource = "subject"
	// FromPassword has the client log in as if it had no certificate.
	FromPassword AccountSource = "password"
)

func (s AccountSource) ignoresPasswords() bool { return s == FromCommonName || s == FromSubject }

// accountOf is empty if there is no certificate, or if it does not name the client.
func (s AccountSource) accountOf(c *x509.Certificate) (account string, err error) {
	switch {
	case c == nil || s == FromPassword:
		return "", nil
	case s == FromSubject:
		account = subjectOf(c)
	case s == FromCommonName:
		account = firstCommonName(c)
	default:
		return c.Subject.CommonName, nil
	}
	if account == "" || strings.Contains(account, "\x00") {
		return "", errors.New("the certificate has no name that could be its account; give the device one with a common name, or change account_from")
	}
	return account, nil
}

func firstCommonName(c *x509.Certificate) string {
	for _, attribute := range c.Subject.Names {
		if attributeNames[attribute.Type.String()] == "CN" {
			name, _ := attribute.Value.(string)
			return name
		}
	}
	return ""
}

// attributeNames are OpenSSL's. Package pkix spells several otherwise, so an ACL from Mosquitto would not match.
var attributeNames = map[string]string{
	"2.5.4.3": "CN", "2.5.4.4": "SN", "2.5.4.5": "serialNumber", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST",
	"2.5.4.9": "street", "2.5.4.10": "O", "2.5.4.11": "OU", "2.5.4.12": "title", "2.5.4.13": "description",
	"2.5.4.15": "businessCategory", "2.5.4.17": "postalCode", "2.5.4.41": "name", "2.5.4.42": "GN", "2.5.4.43": "initials",
	"2.5.4.44": "generationQualifier", "2.5.4.46": "dnQualifier", "2.5.4.65": "pseudonym", "2.5.4.72": "role",
	"2.5.4.97": "organizationIdentifier", "0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
	"1.2.840.113549.1.9.1": "emailAddress", "1.2.840.113549.1.9.2": "unstructuredName", "1.2.840.113549.1.9.8": "unstructuredAddress",
}

// An attributeSET is one part of a subject. Package asn1 goes by the end of the type's name.
type attributeSET []struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// subjectOf spells a subject as openssl x509 -nameopt RFC2253 does, which is from its last attribute to its first.
func subjectOf(c *x509.Certificate) string {
	var sets []attributeSET
	if _, err := asn1.Unmarshal(c.RawSubject, &sets); err != nil {
		return ""
	}
	var parts []string
	for _, set := range slices.Backward(sets) {
		var attributes []string
		for _, a := range slices.Backward(set) {
			var text string
			_, notText := asn1.Unmarshal(a.Value.FullBytes, &text)
			if name, known := attributeNames[a.Type.String()]; known && notText == nil {
				attributes = append(attributes, name+"="+escapeAttribute(text))
			} else {
				attributes = append(attributes, fmt.Sprintf("%s=#%X", a.Type, a.Value.FullBytes))
			}
		}
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return strings.Join(parts, ",")
}

func escapeAttribute(text string) string {
	var escaped []byte
	for i, b := range []byte(text) {
		switch {
		case b < ' ' || b > '~':
			escaped = fmt.Appendf(escaped, `\%02X`, b)
		case strings.IndexByte(`,+"\<>;`, b) >= 0, b == '#' && i == 0, b == ' ' && (i == 0 || i == len(text)-1):
			escaped = append(escaped, '\\', b)
		default:
			escaped = append(escaped, b)
		}
	}
	return string(escaped)
}
