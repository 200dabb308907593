package access

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"
)

// A KeyID names the public key of a certificate.
type KeyID string

// KeyOf returns the KeyID of a certificate.
func KeyOf(c *x509.Certificate) KeyID {
	sum := sha256.Sum256(c.RawSubjectPublicKeyInfo)
	return KeyID(base64.RawURLEncoding.EncodeToString(sum[:18]))
}

// A CertificateID names a certificate by its issuer's key and its serial number.
type CertificateID string

// IssuedBy returns the CertificateID of what an authority signed under a serial number.
func IssuedBy(issuer KeyID, serial *big.Int) CertificateID {
	return CertificateID(fmt.Sprintf("%s/%X", issuer, serial))
}

// A chainEntry is what is kept of one certificate of a client's chains. A Trust
// checks it with no clock and no signature, so that is cheap to do at each reload.
type chainEntry struct {
	Key KeyID `json:"key"`
	// ID is empty at the end of a chain, whose issuer TLS did not look for.
	ID CertificateID `json:"id,omitempty"`
}

// chainEntries begin with the client's own certificate.
func chainEntries(chains [][]*x509.Certificate) (entries []chainEntry) {
	for _, chain := range chains {
		for i, c := range chain {
			e := chainEntry{Key: KeyOf(c)}
			if i+1 < len(chain) {
				e.ID = IssuedBy(KeyOf(chain[i+1]), c.SerialNumber)
			}
			if !slices.Contains(entries, e) {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// A Trust says which client certificates a listener accepts.
type Trust struct {
	// Authorities are the keys of the certificates in client_ca_file, and
	// RevokedAuthorities those of them that another has revoked.
	Authorities        map[KeyID]bool         `json:"authorities"`
	RevokedAuthorities map[KeyID]bool         `json:"revoked_authorities"`
	Revoked            map[CertificateID]bool `json:"revoked"`
	// NeedsList refuses a certificate unless its issuer is one of Listed, the authorities that have a revocation list.
	NeedsList bool           `json:"-"`
	Listed    map[KeyID]bool `json:"listed"`
	// Lists has the newest revocation list of each of those.
	Lists       map[KeyID]ListVersion `json:"lists,omitempty"`
	AccountFrom AccountSource         `json:"-"`
	// Stale says that client_ca_file is bad, and Authorities come from an older copy.
	Stale bool `json:"-"`
}

// A ListVersion orders the revocation lists of one authority.
type ListVersion struct {
	Issuer string `json:"issuer"`
	// Issued is in Unix seconds. Number is nil if the list has none.
	Issued int64    `json:"issued"`
	Number *big.Int `json:"number,omitempty"`
}

// Before goes by the date first, as an authority that was restored or moved may start its numbers again.
func (v ListVersion) Before(other ListVersion) bool {
	if v.Issued != other.Issued || v.Number == nil || other.Number == nil {
		return v.Issued < other.Issued
	}
	return v.Number.Cmp(other.Number) < 0
}

// KeepNewerLists keeps in force what an earlier Trust had revoked, wherever its list
// was the newer one. It returns those lists if the older ones would have lifted anything.
func (t *Trust) KeepNewerLists(earlier *Trust) (kept []ListVersion) {
	for _, authority := range slices.Sorted(maps.Keys(t.Lists)) {
		newer, ok := earlier.Lists[authority]
		if !ok || !t.Lists[authority].Before(newer) {
			continue
		}
		before := len(t.Revoked)
		for id := range earlier.Revoked {
			if strings.HasPrefix(string(id), string(authority)+"/") {
				t.Revoked[id] = true
			}
		}
		t.Lists[authority] = newer
		if len(t.Revoked) > before {
			maps.Copy(t.RevokedAuthorities, earlier.RevokedAuthorities)
			kept = append(kept, newer)
		}
	}
	return kept
}

// Narrowed returns a Trust that also refuses what an earlier one had revoked,
// and, if this one is Stale, the authorities that the earlier one lacked.
func (t *Trust) Narrowed(earlier *Trust) *Trust {
	n := &Trust{
		Authorities: maps.Clone(t.Authorities), RevokedAuthorities: maps.Clone(t.RevokedAuthorities), Revoked: maps.Clone(t.Revoked),
		NeedsList: t.NeedsList, Listed: maps.Clone(t.Listed), AccountFrom: t.AccountFrom, Lists: map[KeyID]ListVersion{},
	}
	maps.Copy(n.Lists, earlier.Lists)
	maps.Copy(n.Lists, t.Lists)
	maps.Copy(n.Listed, earlier.Listed) // their lists still apply
	maps.Copy(n.RevokedAuthorities, earlier.RevokedAuthorities)
	maps.Copy(n.Revoked, earlier.Revoked)
	if t.Stale {
		maps.DeleteFunc(n.Authorities, func(key KeyID, _ bool) bool { return !earlier.Authorities[key] })
	}
	return n
}

// check reports why a client of a TLS listener is not accepted. A nil Trust asks for no certificate.
func (t *Trust) check(entries []chainEntry) error {
	switch {
	case t == nil && len(entries) == 0:
		return nil
	case t == nil:
		return errors.New("the listener no longer has a client_ca_file")
	case len(entries) == 0:
		return errors.New("the listener now needs a client certificate")
	}
	for _, e := range entries {
		_, serial, _ := strings.Cut(string(e.ID), "/")
		switch {
		case !t.Revoked[e.ID] && !t.RevokedAuthorities[e.Key]:
		case e.Key != entries[0].Key:
			return errors.New("the certificate's authority is revoked; give the device a certificate from another")
		case serial == "":
			return errors.New("the certificate is revoked; give the device a new one")
		default:
			return fmt.Errorf("the certificate with serial number %s is revoked; give the device a new one", serial)
		}
	}
	if !slices.ContainsFunc(entries, func(e chainEntry) bool { return t.Authorities[e.Key] }) {
		return errors.New("the certificate's authority is no longer in client_ca_file")
	}
	// A client's certificate that is itself in client_ca_file needs no list.
	listed := func(e chainEntry) bool {
		issuer, _, _ := strings.Cut(string(e.ID), "/")
		return e.Key == entries[0].Key && (e.ID == "" || t.Listed[KeyID(issuer)])
	}
	if t.NeedsList && !slices.ContainsFunc(entries, listed) {
		return errors.New("the certificate's issuer has no revocation list, which require_crl asks for; add its list to crl_file, and its certificate to client_ca_file")
	}
	return nil
}

func (t *Trust) accountSource() AccountSource {
	if t == nil {
		return ""
	}
	return t.AccountFrom
}
