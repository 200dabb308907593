package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/lines"
	"github.com/sluice-mq/sluice/router/access/passwd"
	"github.com/sluice-mq/sluice/router/namespace"
)

// Auth is [auth].
type Auth struct {
	AllowAnonymous *bool `toml:"allow_anonymous"` // nil if not set; see AllowsAnonymous
	PasswordFile   Path  `toml:"password_file"`
	ACLFile        Path  `toml:"acl_file"`
	MaxRate        int   `toml:"max_rate" default:"0" min:"0"`

	passwords map[string]passwd.Hash
	acl       *acl.File
	fallback  bool // see IsFallback
}

// Account is [accounts.NAME].
type Account struct {
	Name      string
	Namespace string   `toml:"namespace" default:"default"`
	Admin     bool     `toml:"admin" default:"false"`
	MaxRate   int      `toml:"max_rate" default:"0" min:"0"`
	ClientIDs []string `toml:"client_ids"`
}

// AllowsAnonymous reports whether l admits clients that have no account.
func (a Auth) AllowsAnonymous(l Listener) bool { return *cmp.Or(a.AllowAnonymous, new(l.Loopback())) }

func (a *Auth) check(_ *Config, at place) {
	a.fallback = at.doc.copies != nil
	a.passwords = parseFile(at.child("password_file"), a.PasswordFile, passwd.Parse)
	a.acl = parseFile(at.child("acl_file"), a.ACLFile, acl.Parse)
}

// bearsOnAccess reports whether a last good config reads a key's file itself, in preference to its copy.
func bearsOnAccess(key string) bool {
	return strings.HasPrefix(key, "auth.") || strings.HasSuffix(key, ".client_ca_file") || strings.HasSuffix(key, ".crl_file")
}

// IsFallback reports whether the config stands in for a file that was refused.
func (c *Config) IsFallback() bool { return c.Auth.fallback }

// An accountParser reads a password or ACL file.
type accountParser[T any] func(text string, check func(line string) error) (T, error)

// parseFile reads the file that a key names, if it is set. A last good config
// takes the copy only if the file is bad, so that it brings back nothing revoked.
func parseFile[T any](at place, path Path, parse accountParser[T]) T {
	parsed, err := readParsed(path, parse, lines.Check)
	if err != nil && at.doc.copies != nil {
		// An earlier version may have accepted the copy, and the gateway must still start on it.
		parsed, err = readParsed(Path(at.doc.copies.copyOf(string(path))), parse, lines.Unchecked)
	}
	at.refuse(err)
	return parsed
}

func readParsed[T any](path Path, parse accountParser[T], check func(string) error) (none T, err error) {
	if path == "" {
		return none, nil
	}
	text, err := ReadText(string(path))
	if err != nil {
		return none, err
	}
	return parse(string(text), check)
}

// WithFreshAccounts returns a copy with the password, ACL, client CA and CRL
// files read again. One that is bad stays as it was.
func (c Config) WithFreshAccounts() *Config {
	c.Auth.fallback = true
	for _, t := range c.ListenerTables() {
		t.TLS.refreshClients()
	}
	if passwords, err := readParsed(c.Auth.PasswordFile, passwd.Parse, lines.Check); err == nil {
		c.Auth.passwords = passwords
	}
	if rights, err := readParsed(c.Auth.ACLFile, acl.Parse, lines.Check); err == nil {
		c.Auth.acl = rights
	}
	return &c
}

// addIfSound adds a password or ACL file's text under its path, unless the file is bad.
func addIfSound[T any](texts map[string][]byte, path Path, parse accountParser[T]) {
	text, unread := ReadText(string(path))
	if _, err := parse(string(text), lines.Check); unread == nil && err == nil {
		texts[string(path)] = text
	}
}

// TakesCertificates reports whether a client of any protocol can log in with a certificate alone.
func (c *Config) TakesCertificates() bool {
	return slices.ContainsFunc(c.ListenerTables(), func(t ListenerTable) bool { return t.TLS.ClientCAFile != "" })
}

// MayHaveAccount reports whether anyone could log in under a name.
func (c *Config) MayHaveAccount(name string) bool {
	_, hasPassword := c.Auth.passwords[name]
	return hasPassword || c.TakesCertificates()
}

// NamespaceOf is the namespace of an account.
func (c *Config) NamespaceOf(account string) string {
	for _, a := range c.Accounts {
		if a.Name == account {
			return a.Namespace
		}
	}
	return namespace.Default
}

func (a *Account) check(c *Config, at place) {
	c.checkNamespace(at, a.Namespace)
	for i, id := range a.ClientIDs {
		if strings.Contains(strings.TrimSuffix(id, "*"), "*") {
			at.child("client_ids").item(i).refuse(errors.New(`* stands only for the end of an id, as in "press-*"`))
		}
	}
	if !c.MayHaveAccount(a.Name) {
		at.warn("nobody can log in as this account; add it to auth.password_file with sluice passwd, or correct the name")
	}
}

// checkACL finds the lines that would silently do nothing.
func (c *Config) checkACL(at place) {
	if c.Auth.acl == nil {
		return
	}
	for _, doubt := range c.Auth.acl.Doubts() {
		at.warn("%s", doubt)
	}
	strangers := slices.DeleteFunc(c.Auth.acl.Users(), func(name string) bool { _, known := c.Auth.passwords[name]; return known })
	switch {
	case len(strangers) == 0 || c.TakesCertificates() || at.doc.root.child("auth").child("password_file").failed():
	case c.Auth.PasswordFile == "":
		at.warn("its user lines apply to nobody, since a name without a password counts as anonymous; set password_file")
	default:
		at.warn("it names accounts that the password file lacks: %s; add them, or correct the names", shorten(fmt.Sprintf("%q", strangers)))
	}
}

// Policy says who may log in and what they may do.
func (c *Config) Policy() *access.Policy {
	p := &access.Policy{
		Anonymous: c.Auth.AllowAnonymous, Passwords: c.Auth.passwords, ACL: c.Auth.acl,
		Rate: c.Auth.MaxRate, Accounts: map[string]access.Account{},
		Trusts: c.trusts(),
	}
	for _, a := range c.Accounts {
		p.Accounts[a.Name] = access.Account{Namespace: a.Namespace, Admin: a.Admin, Rate: a.MaxRate, ClientIDs: a.ClientIDs}
	}
	return p
}

// Namespace is [namespaces.NAME].
type Namespace struct {
	Name           string
	MaxConnections int `toml:"max_connections" default:"0" min:"0"`
}

// NamespaceNames lists the namespaces, with the default one first.
func (c *Config) NamespaceNames() []string {
	names := []string{namespace.Default}
	for _, n := range c.Namespaces {
		if n.Name != namespace.Default {
			names = append(names, n.Name)
		}
	}
	return names
}

// checkNamespace checks the namespace key of a table.
func (c *Config) checkNamespace(table place, name string) {
	names := c.NamespaceNames()
	if !slices.Contains(names, name) {
		table.child("namespace").refuse(noSuch("namespace", name, names, "declare it with a line [namespaces.NAME]"))
	}
}
