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
	Logins
	MaxRate int `toml:"max_rate" default:"0" min:"0"`

	fallback bool // see IsFallback
}

// Logins are the keys of [auth] that a named listener may set for itself.
type Logins struct {
	AllowAnonymous *bool `toml:"allow_anonymous"` // nil if not set; see allowsAnonymous
	PasswordFile   Path  `toml:"password_file" off:"true"`
	ACLFile        Path  `toml:"acl_file" off:"true"`
	TrustUserNames bool  `toml:"trust_user_names" default:"false"`

	passwords map[string]passwd.Hash
	acl       *acl.File
}

// Account is [accounts.NAME].
type Account struct {
	Name      string
	Namespace string   `toml:"namespace" default:"default"`
	Admin     bool     `toml:"admin" default:"false"`
	MaxRate   int      `toml:"max_rate" default:"0" min:"0"`
	ClientIDs []string `toml:"client_ids"`

	// hasNamespace says that the file sets it, so that no listener's takes its place.
	hasNamespace bool
}

func (l *Logins) allowsAnonymous(loopback bool) bool { return *cmp.Or(l.AllowAnonymous, &loopback) }

func (a *Auth) check(_ *Config, at place) {
	a.fallback = at.doc.copies != nil
	a.load(at, new(Logins))
}

// load reads the files, other than those that the defaults have read.
func (l *Logins) load(at place, defaults *Logins) {
	l.passwords, l.acl = defaults.passwords, defaults.acl
	if l.PasswordFile != defaults.PasswordFile {
		l.passwords = parseFile(at.child("password_file"), l.PasswordFile, passwd.Parse)
	}
	if l.ACLFile != defaults.ACLFile {
		l.acl = parseFile(at.child("acl_file"), l.ACLFile, acl.Parse)
	}
	if trust := at.child("trust_user_names"); l.TrustUserNames && trust.isSet() && l.PasswordFile != "" {
		trust.warn(`it does nothing beside a password file, where a client that gives a name must prove it; remove it, or set password_file = "off"`)
	}
}

func (c *Config) loginsOf(t ListenerTable) *Logins { return cmp.Or(t.logins, &c.Auth.Logins) }

// allLogins lists those of [auth], and of each named listener.
func (c *Config) allLogins() []*Logins {
	all := []*Logins{&c.Auth.Logins}
	for _, t := range c.ListenerTables() {
		if t.logins != nil {
			all = append(all, t.logins)
		}
	}
	return all
}

// bearsOnAccess reports whether a last good config reads a key's file itself, in preference to its copy.
func bearsOnAccess(key string) bool {
	ofListeners := strings.HasPrefix(key, "auth.") || strings.HasPrefix(key, "mqtt.listeners.")
	return ofListeners && (strings.HasSuffix(key, ".password_file") || strings.HasSuffix(key, ".acl_file")) ||
		strings.HasSuffix(key, ".client_ca_file") || strings.HasSuffix(key, ".crl_file")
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
	c.MQTT.Listeners = slices.Clone(c.MQTT.Listeners)
	for _, t := range c.ListenerTables() {
		t.TLS.refreshClients()
	}
	shared := &c.Auth.Logins
	for _, l := range c.allLogins() { // the shared ones come first
		if l != shared && l.PasswordFile == shared.PasswordFile {
			l.passwords = shared.passwords
		} else if passwords, err := readParsed(l.PasswordFile, passwd.Parse, lines.Check); err == nil {
			l.passwords = passwords
		}
		if l != shared && l.ACLFile == shared.ACLFile {
			l.acl = shared.acl
		} else if rights, err := readParsed(l.ACLFile, acl.Parse, lines.Check); err == nil {
			l.acl = rights
		}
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

// TablesAdmitting lists the tables through which anyone could log in as an account, which may be the anonymous one.
func (c *Config) TablesAdmitting(account string) []ListenerTable {
	return slices.DeleteFunc(c.ListenerTables(), func(t ListenerTable) bool {
		logins := c.loginsOf(t)
		if account == "" {
			return !slices.ContainsFunc(t.Listen, func(l Listener) bool { return logins.allowsAnonymous(t.IsLoopback(l)) })
		}
		_, hasPassword := logins.passwords[account]
		return len(t.Listen) == 0 || !hasPassword && !t.namesByCertificate()
	})
}

// MayHaveAccount reports whether anyone could log in under a name, if only to the admin's listeners.
func (c *Config) MayHaveAccount(name string) bool {
	_, hasPassword := c.Auth.passwords[name]
	return hasPassword || len(c.TablesAdmitting(name)) > 0
}

// NamespacesOf lists those that an account reaches through some listener. It has at least one.
func (c *Config) NamespacesOf(account string) (names []string) {
	for _, a := range c.Accounts {
		if a.Name == account && a.hasNamespace {
			return []string{a.Namespace}
		}
	}
	for _, t := range c.TablesAdmitting(account) {
		if name := cmp.Or(t.Namespace, namespace.Default); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if names == nil {
		return []string{namespace.Default}
	}
	return names
}

func (a *Account) check(c *Config, at place) {
	c.checkNamespace(at, a.Namespace)
	a.hasNamespace = at.child("namespace").isSet()
	for i, id := range a.ClientIDs {
		if strings.Contains(strings.TrimSuffix(id, "*"), "*") {
			at.child("client_ids").item(i).refuse(errors.New(`* stands only for the end of an id, as in "press-*"`))
		}
	}
	if !c.MayHaveAccount(a.Name) {
		at.warn("nobody can log in as this account; add it to auth.password_file with sluice passwd, or correct the name")
	}
}

// checkACLs finds the lines that would silently do nothing. It reports on each file once.
func (c *Config) checkACLs(root place) {
	c.checkACL(root.child("auth"), &c.Auth.Logins)
	seen := map[Path]bool{c.Auth.ACLFile: true}
	for _, t := range c.ListenerTables() {
		if t.logins != nil && !seen[t.logins.ACLFile] {
			seen[t.logins.ACLFile] = true
			c.checkACL(t.in(root), t.logins)
		}
	}
}

func (c *Config) checkACL(table place, own *Logins) {
	if own.acl == nil {
		return
	}
	at := table.child("acl_file")
	for _, doubt := range own.acl.Doubts() {
		at.warn("%s", doubt)
	}
	strangers, hasPasswords := own.acl.Users(), false
	for _, t := range c.ListenerTables() {
		l := c.loginsOf(t)
		if l.ACLFile != own.ACLFile {
			continue
		}
		hasPasswords = hasPasswords || l.PasswordFile != ""
		// A password file that could not be read has been reported.
		takesAnyName := t.namesByCertificate() || l.passwords == nil && (l.TrustUserNames || l.PasswordFile != "")
		strangers = slices.DeleteFunc(strangers, func(name string) bool { _, known := l.passwords[name]; return known || takesAnyName })
	}
	switch {
	case len(strangers) == 0:
	case !hasPasswords:
		at.warn("its user lines apply to nobody, since a name without a password counts as anonymous; set password_file")
	default:
		at.warn("it names accounts that the password file lacks: %s; add them, or correct the names", shorten(fmt.Sprintf("%q", strangers)))
	}
}

// Policy says who may log in and what they may do.
func (c *Config) Policy() *access.Policy {
	p := &access.Policy{
		Anonymous: c.Auth.AllowAnonymous, Passwords: c.Auth.passwords, ACL: c.Auth.acl, TrustsNames: c.Auth.TrustUserNames,
		Rate: c.Auth.MaxRate, Accounts: map[string]access.Account{}, Listeners: map[string]access.Rules{},
		Trusts: c.trusts(),
	}
	for _, t := range c.ListenerTables() {
		if l := t.logins; l != nil {
			p.Listeners[t.Name] = access.Rules{
				Table: t.Key(), Anonymous: l.AllowAnonymous, Passwords: l.passwords, ACL: l.acl, TrustsNames: l.TrustUserNames, Namespace: t.Namespace,
			}
		}
	}
	for _, a := range c.Accounts {
		account := access.Account{Admin: a.Admin, Rate: a.MaxRate, ClientIDs: a.ClientIDs}
		if a.hasNamespace {
			account.Namespace = a.Namespace
		}
		p.Accounts[a.Name] = account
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
