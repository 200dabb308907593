package starter

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
)

// clientTrust is what a listener checks its clients' certificates by.
type clientTrust struct {
	authorities []*x509.Certificate
	lists       [][]byte // revocation lists, in DER
	// unusable counts the certificates that only OpenSSL can read.
	unusable int
}

func (c *conf) addTLS(l *listener) {
	s := l.settings
	required, identity := s["require_certificate"], l.namedByCertificate()
	if !s["certfile"].isSet() || !s["keyfile"].isSet() {
		stray := cmp.Or(s["certfile"], s["keyfile"], s["cafile"], s["capath"], s["crlfile"])
		if required.isTrue() {
			stray = required
		}
		if stray.isSet() {
			l.fail(stray, "TLS needs both certfile and keyfile, after the listener line and in its file")
		}
		return
	}
	store := c.readStore(l)
	server := textSetting("cert_file", c.file(l, "certfile", nil)) + textSetting("key_file", c.file(l, "keyfile", nil)) +
		textSetting("chain_file", c.chainFile(l, store))
	clients := ""
	switch {
	case required.isTrue():
		accountFrom := map[string]string{"use_identity_as_username": "common_name", "use_subject_as_username": "subject", "": "password"}
		clients = c.clientLines(l, store) + setting("account_from", accountFrom[identity.key])
	case identity.isSet():
		l.fail(identity, "without require_certificate true, Mosquitto refuses every client")
		l.refusedAll = true
	default:
		c.note(s["crlfile"], "no client is asked for a certificate")
	}
	l.tls = [...]string{server, clients, l.cipherLines()}
}

// A certStore is what OpenSSL has from cafile and capath.
type certStore struct {
	caFile           string
	inFile, inFolder clientTrust
	// read is false if a file is missing, which is for the new config's check to report.
	read bool
}

func (s certStore) authorities() []*x509.Certificate {
	return slices.Concat(s.inFile.authorities, s.inFolder.authorities)
}

func (c *conf) readStore(l *listener) (store certStore) {
	store.read = true
	store.caFile = c.file(l, "cafile", func(path string) (err error) {
		store.inFile, err = readTrust(path)
		store.read = err == nil
		return err
	})
	c.file(l, "capath", func(path string) (err error) {
		store.inFolder, err = readHashedFolder(path)
		return err
	})
	return store
}

func readTrust(path string) (t clientTrust, err error) {
	blocks, err := readPEM(path, "CERTIFICATE")
	if err != nil {
		return t, err
	}
	t.authorities = config.ParseAuthorities(blocks)
	withRules, _ := readPEM(path, "TRUSTED CERTIFICATE") // a damaged one is of use to neither broker
	t.unusable = len(blocks) - len(t.authorities) + len(withRules)
	t.lists, err = readPEM(path, "X509 CRL")
	return t, err
}

func readPEM(path, kind string) ([][]byte, error) {
	text, err := config.ReadText(path)
	found := config.PEMBlocks(text, kind)
	if err == nil && len(found) != bytes.Count(text, []byte("-----BEGIN "+kind+"-----")) {
		err = errors.New("a PEM block is damaged, or its lines end in a bare CR; save the file again")
	}
	return found, err
}

func (t clientTrust) pem() string {
	var text []byte
	for _, ca := range t.authorities {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw})...)
	}
	for _, list := range t.lists {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list})...)
	}
	return string(text)
}

func isRoot(ca *x509.Certificate) bool { return bytes.Equal(ca.RawSubject, ca.RawIssuer) }

// chainFile names the intermediates, of which OpenSSL sends those that the gateway's certificate needs.
// A cafile with only a root is named too, unless it becomes client_ca_file, so that the root's expiry is watched.
func (c *conf) chainFile(l *listener, store certStore) string {
	intermediates := slices.DeleteFunc(store.authorities(), isRoot)
	switch {
	case len(intermediates) == 0 && (len(store.inFile.authorities) == 0 || l.settings["require_certificate"].isTrue()):
		return ""
	case !slices.ContainsFunc(store.inFolder.authorities, func(ca *x509.Certificate) bool { return !isRoot(ca) }):
		return store.caFile
	}
	name := c.addFile(l, File{Name: "mosquitto-intermediates.pem", Text: clientTrust{authorities: intermediates}.pem()})
	c.note(l.settings["capath"], "Sluice has its intermediates in "+name+", beside the config; add new ones there")
	return name
}

// clientLines carries over the clients' authorities and revocation lists.
func (c *conf) clientLines(l *listener, store certStore) string {
	s := l.settings
	l.trust = clientTrust{authorities: rooted(store.authorities()), lists: store.inFile.lists}
	if s["crlfile"].isSet() {
		l.trust.lists = slices.Concat(l.trust.lists, store.inFolder.lists)
	} else if len(l.trust.lists) > 0 {
		l.differ(s["cafile"], "A device that a revocation list in this file names is refused. Without crlfile, Mosquitto ignored the list")
	}
	caFile, at := store.caFile, cmp.Or(s["cafile"], s["capath"], s["require_certificate"])
	const unusableAdvice = "is malformed, or is a TRUSTED CERTIFICATE; issue it again, or convert it with openssl x509 -clrtrust"
	unusable := store.inFile.unusable+store.inFolder.unusable > 0
	if unusable {
		l.differ(at, "The devices of an authority that Sluice cannot read are refused. Its certificate "+unusableAdvice)
	}
	switch {
	case !store.read:
	case len(l.trust.authorities) == 0 && unusable:
		l.fail(at, "the root certificate "+unusableAdvice)
	case len(l.trust.authorities) == 0:
		l.fail(at, "neither cafile nor capath gives Mosquitto a root certificate, so it refuses every client; add the root, and run openssl rehash on a capath")
		l.refusedAll = true
	case l.trust.pem() != store.inFile.pem():
		caFile = c.addFile(l, File{Name: "mosquitto-client-ca.pem", Text: l.trust.pem()})
		c.note(at, "Sluice has the authorities that Mosquitto trusted in "+caFile+", beside the config; change them there")
	}
	crlFile := c.file(l, "crlfile", func(path string) error {
		lists, err := readPEM(path, "X509 CRL")
		if err != nil || !store.read {
			return err
		}
		l.trust.lists = slices.Concat(l.trust.lists, lists)
		return l.trust.checkLists()
	})
	c.note(s["crlfile"], "once the list is outdated Mosquitto would refuse every device, and Sluice will still refuse only those listed")
	return textSetting("client_ca_file", caFile) + textSetting("crl_file", crlFile) + settingIf(crlFile != "", "require_crl", true)
}

// rooted returns, once each, the authorities that lead to a root among them. Mosquitto
// trusts only a chain that ends at a root, and Sluice one that ends anywhere in its file.
func rooted(all []*x509.Certificate) (trusted []*x509.Certificate) {
	good := map[string]bool{}
	for more := true; more; {
		more = false
		for _, ca := range all {
			issued := func(by *x509.Certificate) bool {
				return good[string(by.Raw)] && time.Now().Before(by.NotAfter) && config.Issued(by, ca)
			}
			if !good[string(ca.Raw)] && (isRoot(ca) || slices.ContainsFunc(all, issued)) {
				good[string(ca.Raw)], more = true, true
			}
		}
	}
	for _, ca := range all {
		if good[string(ca.Raw)] {
			trusted = append(trusted, ca)
			delete(good, string(ca.Raw))
		}
	}
	return trusted
}

// checkLists wants an authority that has lists to have a current one. Mosquitto
// refuses all its devices otherwise, and Sluice would admit them by an outdated one.
func (t clientTrust) checkLists() error {
	for _, list := range t.lists {
		if !slices.ContainsFunc(t.authorities, func(ca *x509.Certificate) bool { signed, _ := checkList(list, ca); return signed }) {
			return errors.New("no authority in cafile signed one of its lists, so Sluice could not check it; add that authority's certificate to cafile, or remove the list")
		}
	}
	for _, ca := range t.authorities {
		lists := t.listsOf(ca)
		if len(lists) > 0 && !slices.ContainsFunc(lists, func(list []byte) bool { _, current := checkList(list, ca); return current }) {
			return fmt.Errorf("it has no current list signed by %q, so Mosquitto refuses all the devices that this authority signed; issue a new list", ca.Subject)
		}
	}
	return nil
}

func (t clientTrust) listsOf(ca *x509.Certificate) [][]byte {
	return slices.DeleteFunc(slices.Clone(t.lists), func(list []byte) bool { signed, _ := checkList(list, ca); return !signed })
}

//nolint:staticcheck // the newer functions refuse version 1 lists, which openssl ca writes by default
func checkList(der []byte, ca *x509.Certificate) (signed, current bool) {
	list, err := x509.ParseDERCRL(der)
	if err != nil || ca.CheckCRLSignature(list) != nil {
		return false, false
	}
	now, from, until := time.Now(), list.TBSCertList.ThisUpdate, list.TBSCertList.NextUpdate
	return true, !now.Before(from) && (until.IsZero() || now.Before(until))
}

// compareRevocations finds what follows from a list counting on every listener that has its authority, as it does in Sluice.
func (c *conf) compareRevocations() {
	for _, l := range c.listeners {
		for _, other := range c.listeners {
			if other == l || !other.isKept() || len(other.trust.lists) == 0 {
				continue
			}
			for _, ca := range l.trust.authorities {
				ours, theirs := l.trust.listsOf(ca), other.trust.listsOf(ca)
				isNew := func(list []byte) bool {
					return !slices.ContainsFunc(ours, func(own []byte) bool { return bytes.Equal(own, list) })
				}
				switch crl := l.settings["crlfile"]; {
				case !slices.ContainsFunc(theirs, isNew):
				case crl.isSet() && len(ours) == 0:
					l.fail(crl, fmt.Sprintf("it has no list signed by %q, so Mosquitto refuses the devices of this authority, and Sluice would admit them by the list of port %s; add that list, or remove the authority", ca.Subject, other.port))
				default:
					l.differ(cmp.Or(other.settings["crlfile"], other.settings["cafile"]), "A device whose certificate is revoked for port "+other.port+" is refused here too")
				}
			}
		}
	}
}
