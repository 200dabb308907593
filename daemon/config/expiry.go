package config

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"
)

// maxOwnAuthorities is the most that a plant's own CA file has. One with more is a public
// bundle, in which some authority that nobody here uses is always about to expire.
const maxOwnAuthorities = 10

// An Expiry is the end of a certificate that the gateway relies on.
type Expiry struct {
	// Key names the file's key, as in mqtt.tls.cert_file.
	Key, Subject string
	At           time.Time
	// Replaceable says that another authority in the file outlasts this one, and may have taken its place.
	Replaceable bool
}

func (e Expiry) isOfSameCertificate(other Expiry) bool {
	return e.Subject == other.Subject && e.At.Equal(other.At)
}

// Expiries lists those of the listeners' certificates that are in use, and reads the links' afresh, as each dial does.
func (c *Config) Expiries() (all []Expiry) {
	var protocol ListenerTable
	for _, t := range c.ListenerTables() {
		if t.Name == "" {
			protocol = t
		}
		if !slices.ContainsFunc(t.Listen, Listener.TLS) || t.TLS.config == nil {
			continue
		}
		// A file that a named listener takes from its protocol's table is known by the key there.
		keyOf := func(key string, own, shared Path) string {
			if own == shared {
				return protocol.Key() + ".tls." + key
			}
			return t.Key() + ".tls." + key
		}
		own := chainExpiries(keyOf("cert_file", t.TLS.CertFile, protocol.TLS.CertFile), t.TLS.config.Certificates)
		for _, authority := range t.TLS.chained {
			e := expiryOf(keyOf("chain_file", t.TLS.ChainFile, protocol.TLS.ChainFile), authority)
			own = append(slices.DeleteFunc(own, e.isOfSameCertificate), e)
		}
		if t.TLS.clients != nil {
			// Devices that an expired authority has locked out show nowhere else.
			for _, e := range authorityExpiries(keyOf("client_ca_file", t.TLS.ClientCAFile, protocol.TLS.ClientCAFile), t.TLS.clients.certificates, false) {
				if t.TLS.ClientCAFile == t.TLS.ChainFile {
					own = slices.DeleteFunc(own, e.isOfSameCertificate)
				}
				own = append(own, e)
			}
		}
		all = append(all, slices.DeleteFunc(own, func(e Expiry) bool { return slices.Contains(all, e) })...)
	}
	if slices.ContainsFunc(c.Admin.Listen, Listener.TLS) && c.Admin.certificates != nil {
		all = append(all, chainExpiries("admin.tls.cert_file", c.Admin.certificates.Certificates)...)
	}
	for _, u := range c.Uplinks {
		if u.TLS != nil {
			all = append(all, u.TLS.expiries(joinKey("uplinks", u.Name, "tls"))...)
		}
		if s := u.SASL; s != nil && s.TokenCAFile != "" {
			text, _ := s.TokenCAFile.read("token_ca_file")
			all = append(all, authorityExpiries(joinKey("uplinks", u.Name, "sasl", "token_ca_file"), ParseAuthorities(PEMBlocks(text, "CERTIFICATE")), true)...)
		}
	}
	for _, b := range c.Bridges {
		all = append(all, b.TLS.expiries(joinKey("bridges", b.Name, "tls"))...)
	}
	for i := range c.OPCUA {
		all = append(all, c.OPCUA[i].expiries()...)
	}
	if m := c.Storage.MySQL; m != nil && m.TLS != nil {
		all = append(all, m.TLS.expiries("storage.mysql.tls")...)
	}
	return all
}

// chainExpiries follows a certificate to its issuers in the same file. It stops before a
// root, and ignores the rest, since the peer goes by its own copy of that.
func chainExpiries(key string, pair []tls.Certificate) (all []Expiry) {
	if len(pair) == 0 {
		return nil
	}
	chain := ParseAuthorities(pair[0].Certificate)
	if len(chain) == 0 {
		return nil
	}
	for link, issuers := chain[0], newestOfEach(chain[1:]); ; {
		all = append(all, expiryOf(key, link))
		i := slices.IndexFunc(issuers, func(c *x509.Certificate) bool {
			return bytes.Equal(c.RawSubject, link.RawIssuer) && !bytes.Equal(c.RawSubject, c.RawIssuer)
		})
		if i < 0 {
			return all
		}
		link = issuers[i]
		issuers = slices.Delete(issuers, i, i+1)
	}
}

// authorityExpiries gives each authority of a CA file, or of a public bundle only the last to expire.
func authorityExpiries(key string, certificates []*x509.Certificate, replaceable bool) (all []Expiry) {
	authorities := newestOfEach(certificates)
	if len(authorities) > maxOwnAuthorities {
		authorities = authorities[:1]
	}
	for _, c := range authorities {
		e := expiryOf(key, c)
		e.Replaceable = replaceable && c.NotAfter.Before(authorities[0].NotAfter)
		all = append(all, e)
	}
	return all
}

// newestOfEach leaves out the certificates that were renewed under the same name, and puts the last to expire first.
func newestOfEach(certificates []*x509.Certificate) []*x509.Certificate {
	seen := map[string]bool{}
	sorted := slices.SortedFunc(slices.Values(certificates), func(a, b *x509.Certificate) int { return b.NotAfter.Compare(a.NotAfter) })
	return slices.DeleteFunc(sorted, func(c *x509.Certificate) bool {
		renewed := seen[string(c.RawSubject)]
		seen[string(c.RawSubject)] = true
		return renewed
	})
}

func expiryOf(key string, c *x509.Certificate) Expiry {
	subject := c.Subject.CommonName
	if subject == "" && len(c.DNSNames) > 0 {
		subject = c.DNSNames[0]
	} else if subject == "" {
		subject = c.Subject.String()
	}
	return Expiry{Key: key, Subject: subject, At: c.NotAfter}
}
