package config

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/router/access"
)

// A revocationList is a CRL. The type that replaces this one refuses version 1,
// which is what openssl ca writes unless it is told to number its lists.
type revocationList = pkix.CertificateList

// clientCAs are the contents of a client_ca_file and its crl_file.
type clientCAs struct {
	certificates []*x509.Certificate
	// inline are the lists in the client_ca_file itself.
	inline, lists []*revocationList
	// stale says that the client_ca_file is bad, and its part comes from an older copy.
	stale bool
	// unreadable says why another certificate in the file is not among these.
	unreadable error
}

// PEMBlocks returns the contents of the blocks of a kind.
func PEMBlocks(text []byte, kind string) (blocks [][]byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind {
			blocks = append(blocks, block.Bytes)
		}
	}
	return blocks
}

// ParseAuthorities returns the certificates that can be read. Sluice does not trust the others.
func ParseAuthorities(blocks [][]byte) (certificates []*x509.Certificate) {
	for _, der := range blocks {
		if certificate, err := x509.ParseCertificate(der); err == nil {
			certificates = append(certificates, certificate)
		}
	}
	return certificates
}

// parsePEMLists returns the lists that are whole, even with an error.
func parsePEMLists(text []byte) (lists []*revocationList, err error) {
	for _, der := range PEMBlocks(text, "X509 CRL") {
		if list, err := x509.ParseDERCRL(der); err == nil { //nolint:staticcheck // see revocationList
			lists = append(lists, list)
		}
	}
	// The PEM decoder passes over a damaged block in silence.
	if len(lists) < max(bytes.Count(text, []byte("BEGIN X509 CRL")), bytes.Count(text, []byte("END X509 CRL"))) {
		return lists, errors.New("a revocation list in the file is damaged or cut short; copy it again")
	}
	return lists, nil
}

// readAuthorities sets what it could read, even with an error. It reports whether there was any certificate.
func (c *clientCAs) readAuthorities(path Path) (found bool, err error) {
	text, err := path.read("client_ca_file")
	if err != nil {
		return false, err
	}
	certificates := ParseAuthorities(PEMBlocks(text, "CERTIFICATE"))
	if len(certificates) == 0 {
		return false, noCertificate("client_ca_file", text)
	}
	c.certificates, c.unreadable = certificates, unreadableCertificate(text)
	c.inline, err = parsePEMLists(text)
	return true, c.checkLists("client_ca_file", c.inline, err)
}

// readLists adds those that it could read, even with an error.
func (c *clientCAs) readLists(path Path) error {
	if path == "" {
		return nil
	}
	text, err := path.read("crl_file")
	if err != nil {
		return err
	}
	lists, err := parsePEMLists(text)
	if len(lists) == 0 && err == nil {
		list, err := x509.ParseDERCRL(text) //nolint:staticcheck // see revocationList
		if err != nil {
			return &fileError{"crl_file", errors.New("the file holds no revocation list; give one in PEM or DER, as openssl ca -gencrl writes it")}
		}
		lists = append(lists, list)
	}
	c.lists = append(c.lists, lists...)
	return c.checkLists("crl_file", lists, err)
}

// checkLists gives a file's fault, or else looks for a list that would revoke nothing.
func (c *clientCAs) checkLists(key string, lists []*revocationList, fault error) error {
	if fault != nil {
		return &fileError{key, fault}
	}
	for _, list := range lists {
		if len(c.certificates) > 0 && len(c.signersOf(list)) == 0 {
			return &fileError{key, fmt.Errorf("no certificate in client_ca_file signed the revocation list of %q; add that authority's certificate, or remove its list", list.TBSCertList.Issuer)}
		}
	}
	return nil
}

func (c *clientCAs) signersOf(list *revocationList) (signers []access.KeyID) {
	for _, authority := range c.certificates {
		if authority.CheckCRLSignature(list) == nil { //nolint:staticcheck // see revocationList
			signers = append(signers, access.KeyOf(authority))
		}
	}
	return signers
}

// loadClientCAs reads the files. It returns nil if there is no client_ca_file.
func (t ListenerTLS) loadClientCAs() (*clientCAs, error) {
	switch {
	case t.ClientCAFile == "" && t.CRLFile != "":
		return nil, &fileError{"crl_file", errors.New("no client is asked for a certificate, so none can be revoked; set client_ca_file too")}
	case t.RequireCRL && t.CRLFile == "":
		return nil, &fileError{"require_crl", errors.New("with no revocation list every client would be refused; set crl_file too")}
	case t.ClientCAFile == "" && t.accountSource() != "":
		return nil, &fileError{"account_from", errors.New("no client is asked for a certificate; set client_ca_file too")}
	case t.ClientCAFile == "":
		return nil, nil
	}
	c := new(clientCAs)
	_, err := c.readAuthorities(t.ClientCAFile)
	return c, errors.Join(err, c.readLists(t.CRLFile))
}

// reloadClientCAs takes all that is sound in the files, and only the rest from an
// older reading. A fault in one place must not keep a revoked certificate alive.
func (t ListenerTLS) reloadClientCAs(old *clientCAs) *clientCAs {
	if old == nil {
		return nil
	}
	c := &clientCAs{certificates: old.certificates, inline: old.inline}
	found, _ := c.readAuthorities(t.ClientCAFile)
	c.stale = !found
	if c.readLists(t.CRLFile) != nil && len(c.lists) == 0 {
		c.lists = old.lists
	}
	return c
}

func (t ListenerTLS) accountSource() access.AccountSource {
	if t.AccountFrom == "either" {
		return ""
	}
	return access.AccountSource(t.AccountFrom)
}

// trusts are by access.TrustName. A list counts for every listener that has its
// authority, or a stolen certificate could still get in through another.
func (c *Config) trusts() map[string]*access.Trust {
	var lists []*revocationList
	for _, t := range c.ListenerTables() {
		if clients := t.TLS.clients; clients != nil {
			lists = slices.Concat(lists, clients.inline, clients.lists)
		}
	}
	trusts := map[string]*access.Trust{}
	for _, t := range c.ListenerTables() {
		trusts[access.TrustName(t.Protocol, t.Name)] = t.TLS.clients.trust(*t.TLS, lists)
	}
	return trusts
}

// trust pays no heed to a list's dates. A gateway's clock may be wrong, and nobody may be there to renew the list.
func (c *clientCAs) trust(settings ListenerTLS, lists []*revocationList) *access.Trust {
	if c == nil {
		return nil
	}
	t := &access.Trust{
		Authorities: map[access.KeyID]bool{}, RevokedAuthorities: map[access.KeyID]bool{},
		Revoked: map[access.CertificateID]bool{}, Stale: c.stale,
		NeedsList: settings.RequireCRL, Listed: map[access.KeyID]bool{}, AccountFrom: settings.accountSource(),
		Lists: map[access.KeyID]access.ListVersion{},
	}
	for _, list := range lists {
		for _, signer := range c.signersOf(list) {
			if version := versionOf(list); !t.Listed[signer] || t.Lists[signer].Before(version) {
				t.Lists[signer] = version
			}
			t.Listed[signer] = true
			for _, entry := range list.TBSCertList.RevokedCertificates {
				t.Revoked[access.IssuedBy(signer, entry.SerialNumber)] = true
			}
		}
	}
	for _, certificate := range c.certificates {
		t.Authorities[access.KeyOf(certificate)] = true
	}
	// TLS ends a chain at any certificate in the file, so what revokes those is worked out here.
	for again := len(t.Revoked) > 0; again; {
		again = false
		for _, certificate := range c.certificates {
			key := access.KeyOf(certificate)
			if !t.RevokedAuthorities[key] && c.isRevoked(certificate, t) {
				t.RevokedAuthorities[key], again = true, true
			}
		}
	}
	return t
}

var listNumberID = asn1.ObjectIdentifier{2, 5, 29, 20}

func versionOf(list *revocationList) access.ListVersion {
	v := access.ListVersion{Issuer: list.TBSCertList.Issuer.String(), Issued: list.TBSCertList.ThisUpdate.Unix()}
	for _, extension := range list.TBSCertList.Extensions {
		if extension.Id.Equal(listNumberID) {
			_, _ = asn1.Unmarshal(extension.Value, &v.Number) // without it the date alone counts
		}
	}
	return v
}

func (c *clientCAs) isRevoked(certificate *x509.Certificate, t *access.Trust) bool {
	return slices.ContainsFunc(c.certificates, func(issuer *x509.Certificate) bool {
		key := access.KeyOf(issuer)
		// A root picks its own serial number, which may be that of a device too.
		if !bytes.Equal(certificate.RawIssuer, issuer.RawSubject) || key == access.KeyOf(certificate) {
			return false
		}
		return (t.RevokedAuthorities[key] || t.Revoked[access.IssuedBy(key, certificate.SerialNumber)]) &&
			issuer.CheckSignature(certificate.SignatureAlgorithm, certificate.RawTBSCertificate, certificate.Signature) == nil
	})
}

func warnOfOutdated(at place, lists []*revocationList) {
	for _, list := range lists {
		if due := list.TBSCertList.NextUpdate; !due.IsZero() && due.Before(time.Now()) {
			at.warn("the revocation list of %q was due to be renewed on %s; it still applies, but fetch a newer one", list.TBSCertList.Issuer, due.Format(time.DateOnly))
		}
	}
}
