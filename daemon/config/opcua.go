//go:build !core

package config

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/adapters/opcua"
)

// OPCUA is [opcua.NAME].
type OPCUA struct {
	Name string
	SourceKeys
	URL       string        `toml:"url" required:"\"opc.tcp://192.168.0.1:4840\""`
	Timeout   time.Duration `toml:"timeout" default:"5s" min:"100ms" max:"10m"`
	QueueSize int           `toml:"queue_size" min:"1" max:"100000"`

	Security       string `toml:"security" default:"sign_and_encrypt" oneof:"sign_and_encrypt sign none"`
	SecurityPolicy string `toml:"security_policy"`

	ServerFingerprint string `toml:"server_fingerprint"`
	ServerCertFile    Path   `toml:"server_cert_file"`
	CAFile            Path   `toml:"ca_file"`
	CRLFile           Path   `toml:"crl_file"`
	ServerURI         string `toml:"server_uri"`
	CertFile          Path   `toml:"cert_file"`
	KeyFile           Path   `toml:"key_file"`

	Username     string `toml:"username"`
	Password     Secret `toml:"password"` // also holds what PasswordFile did
	PasswordFile Path   `toml:"password_file"`
	UserCertFile Path   `toml:"user_cert_file"`
	UserKeyFile  Path   `toml:"user_key_file"`

	Points []OPCUAPoint `toml:"points"`

	// files has what they held, so that a reload which changes one restarts the source.
	files *opcuaFiles
}

// OPCUAPoint is an item of its points.
type OPCUAPoint struct {
	PointKeys
	Node string `toml:"node" required:"\"ns=2;s=Oven.Temp\""`
}

// PointKeys lists what each point has of those.
func (s *OPCUA) PointKeys() []*PointKeys {
	keys := make([]*PointKeys, len(s.Points))
	for i := range s.Points {
		keys[i] = &s.Points[i].PointKeys
	}
	return keys
}

func (s *OPCUA) check(c *Config, at place) {
	s.checkSource(c, at, "opcua", s.Name, s.PointKeys())
	for i, p := range s.Points {
		if _, err := opcua.ParseNode(p.Node); err != nil {
			at.child("points").item(i).child("node").refuse(err)
		}
	}
	_, err := opcua.Address(s.URL)
	at.child("url").refuse(err)
	s.SecurityPolicy, err = opcua.ParsePolicy(s.SecurityPolicy)
	at.child("security_policy").refuse(err)
	s.ServerFingerprint, err = parseFingerprint(s.ServerFingerprint)
	at.child("server_fingerprint").refuse(err)
	s.checkLogin(at)
	s.checkTrust(at)
	s.files, err = s.readFiles()
	refuseFiles(at, err)
	warnOfOutdated(at.child("crl_file"), s.files.authorities.lists)
}

func (s *OPCUA) checkLogin(at place) {
	hasPassword := at.child("password").isSet() || at.child("password_file").isSet()
	switch {
	case s.UserCertFile != "" && (s.Username != "" || hasPassword):
		at.child("user_cert_file").fail("a session has one login, and username or password is set too; keep one of the two")
	case s.UserCertFile != "" && s.Security == opcua.None:
		at.child("user_cert_file").fail(`with security "none" the server does not prove who it is, so it gets no user's signature; remove security, or set it to "sign"`)
	case hasPassword && s.Username == "":
		at.child("username").fail("missing, though a password is set; set both")
	case s.Username != "":
		s.Password.resolve(at, "password", s.PasswordFile)
	}
}

func (s *OPCUA) checkTrust(at place) {
	var set []string
	for _, key := range []string{"server_fingerprint", "server_cert_file", "ca_file"} {
		if at.child(key).isSet() {
			set = append(set, key)
		}
	}
	switch needsTrust := s.Security != opcua.None || s.Username != ""; {
	case len(set) > 1:
		at.child(set[1]).fail("%s is set too; keep one of the two", set[0])
	case len(set) == 0 && needsTrust:
		at.warn("no server is trusted, so the source stays down; add the server_fingerprint that sluice doctor shows, or set server_cert_file or ca_file")
	case len(set) == 1 && !needsTrust:
		at.child(set[0]).warn(`with security "none" the server does not prove that it owns its certificate, so another machine can pass for it; remove security`)
	}
	for _, key := range []string{"crl_file", "server_uri"} {
		if at.child(key).isSet() && !at.child("ca_file").isSet() {
			at.child(key).fail("it counts only with ca_file; set that, or remove this")
		}
	}
}

// parseFingerprint also takes one as openssl or Windows shows it, in either case and with colons or spaces.
func parseFingerprint(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	digits := strings.Map(func(r rune) rune {
		if r == ':' || r == ' ' || r == '-' || r == '\u00a0' || r == '\u200e' {
			return -1
		}
		return r
	}, strings.ToLower(text))
	digits = strings.TrimPrefix(strings.TrimPrefix(digits, "sha256"), "fingerprint=")
	const sha1Size = 20
	switch sum, err := hex.DecodeString(digits); {
	case err == nil && len(sum) == sha256.Size:
		return "sha256:" + digits, nil
	case err == nil && len(sum) == sha1Size:
		return "", errors.New("this is a SHA-1 thumbprint, which is too weak to pin; remove it, and take the line that sluice doctor then shows")
	}
	return "", errors.New(`this is not "sha256:" and 64 hexadecimal digits; remove it, and take the line that sluice doctor then shows`)
}

// Connection is how the source reaches its server. Its Application is nil unless the table names one.
func (s *OPCUA) Connection() (c opcua.Connection, err error) {
	files := s.files
	if files == nil { // a command has filled in the table
		if files, err = s.readFiles(); err != nil {
			return c, err
		}
	}
	c = opcua.Connection{
		URL: s.URL, Security: s.Security, Timeout: s.Timeout, Username: s.Username, Password: s.Password.Reveal(), User: files.user,
		Trust: files.trust(),
	}
	c.Trust.ServerURI = s.ServerURI
	if files.application != nil {
		c.Application = func() (*opcua.KeyPair, error) { return files.application, nil }
	}
	if c.Policy, err = opcua.ParsePolicy(s.SecurityPolicy); err != nil {
		return c, err
	}
	c.Trust.Fingerprint, err = parseFingerprint(s.ServerFingerprint)
	return c, err
}
