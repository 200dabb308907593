package access

import (
	"cmp"
	"fmt"

	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/passwd"
	"github.com/sluice-mq/sluice/router/namespace"
)

// A Policy says who may log in and what they may do. It is never changed once in use.
type Policy struct {
	// Anonymous admits or refuses clients with no account. If nil, loopback listeners admit them.
	Anonymous *bool
	// Passwords is nil if there is no password file, and ACL if everyone has every right.
	Passwords map[string]passwd.Hash
	ACL       *acl.File
	// TrustsNames has the ACL go by the name that an anonymous client gives, where there is no password file.
	TrustsNames bool
	// Listeners has those with a name, whose rules replace the four above.
	Listeners map[string]Rules

	// Accounts holds those that differ from the zero Account.
	Accounts map[string]Account
	// Rate caps the Messages a second of each client. 0 is no cap.
	Rate int
	// Trusts has those of the listeners that ask for certificates, by TrustName. If it is nil, what TLS verified stands.
	Trusts map[string]*Trust
}

// Rules are the part of a Policy that each listener may have for itself.
type Rules struct {
	// Table is the one of the config that has them, as in "auth".
	Table       string
	Anonymous   *bool
	Passwords   map[string]passwd.Hash
	ACL         *acl.File
	TrustsNames bool
	// Namespace, if set, is the only one that the listener's clients reach.
	Namespace string
}

// An Account's settings.
type Account struct {
	Namespace string // the listener's, or else the default one, if empty
	Rate      int    // the Policy's if 0
	Admin     bool
	// ClientIDs are those whose Sessions it takes over from other accounts. One may end in *.
	ClientIDs []string
}

// TrustName is a key of [Policy.Trusts]. The listener's name may be empty.
func TrustName(protocol, listener string) string {
	if listener == "" {
		return protocol
	}
	return protocol + "/" + listener
}

// RulesOf gives those of a named listener, or for an empty name those of all the others.
func (p *Policy) RulesOf(listener string) (r Rules, found bool) {
	if listener == "" {
		return Rules{Table: "auth", Anonymous: p.Anonymous, Passwords: p.Passwords, ACL: p.ACL, TrustsNames: p.TrustsNames}, true
	}
	r, found = p.Listeners[listener]
	return r, found
}

// NamespaceOf gives the one that an account reaches under a listener's Rules, or why it reaches none.
func (p *Policy) NamespaceOf(account string, r Rules) (string, error) {
	own := p.Accounts[account].Namespace
	if own != "" && r.Namespace != "" && own != r.Namespace {
		return "", fmt.Errorf("the account belongs to the namespace %s, and this listener serves only %s; use another listener, or change the namespace of one of them", own, r.Namespace)
	}
	return cmp.Or(own, r.Namespace, namespace.Default), nil
}

func (r Rules) admitsAnonymous(loopback bool) bool { return *cmp.Or(r.Anonymous, &loopback) }

// trustsNames is false beside a password file, where a client that gives a name must prove it.
func (r Rules) trustsNames() bool { return r.TrustsNames && r.Passwords == nil }
