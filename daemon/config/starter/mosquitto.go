package starter

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/router/sorted"
)

// An ImportedListener says what became of one of Mosquitto's.
type ImportedListener struct {
	Port int // 0 for a Unix socket
	// Name is that of its [mqtt.listeners.NAME], or empty if its address is in mqtt.listen.
	Name    string
	LeftOut bool
}

// importedBridges is what the connection blocks become.
type importedBridges struct {
	toml  string // whole tables, for the end of the config
	files []File
	// notes are for settings that were left and change nothing for any device.
	notes       []remark
	differences []string
}

// FromMosquitto takes listeners, certificates, limits and the password and ACL files from a
// mosquitto.conf. It leaves out a listener that would admit more than it did.
func FromMosquitto(path string) (Settings, error) {
	c, err := readConf(path)
	if err != nil {
		return Settings{}, err
	}
	var s Settings
	if s.Database, err = c.database(); err != nil {
		return Settings{}, err
	}
	var kept []*listener
	for _, l := range c.listeners {
		c.translate(l)
		if len(l.faults) == 0 {
			l.compare(kept)
		}
		port, _ := strconv.Atoi(l.port)
		s.Imported = append(s.Imported, ImportedListener{Port: port, LeftOut: len(l.faults) > 0})
		if len(l.faults) > 0 {
			s.LeftOut = append(s.LeftOut, c.explain(l)...)
			continue
		}
		kept = append(kept, l)
		s.Listen = append(s.Listen, l.url)
		s.TLS, s.Limits = cmp.Or(s.TLS, l.tls), l.limits
		s.PasswordFile, s.ACLFile = l.passwordFile, l.aclFile
	}
	if len(kept) == 0 {
		return Settings{}, fmt.Errorf("%s has no listener that Sluice could run as safely; change these lines in a copy, and import that:\n%s",
			path, strings.Join(s.LeftOut, "\n"))
	}
	s.AllowAnonymous = anonymousRule(kept)
	for _, l := range kept {
		if len(kept) > 1 && s.MaxConnections > 0 {
			l.note(l.settings["max_connections"], "it became max_connections under [mqtt], which counts all listeners together")
		}
		c.notes = append(c.notes, l.notes...)
	}
	b := c.bridges()
	s.Bridges, s.Files, s.Differences = b.toml, b.files, b.differences
	s.Left = inOrder(append(c.notes, b.notes...))
	return s, nil
}

// compare adds a fault for each setting that Sluice's listeners share and an earlier one needs otherwise.
func (l *listener) compare(earlier []*listener) {
	for _, other := range earlier {
		differs := func(key, why string) {
			l.fail(cmp.Or(l.settings[key], l.start), fmt.Sprintf("%s the listener at %s:%d", why, other.start.file, other.start.number))
		}
		switch {
		case l.passwordFile != other.passwordFile && l.settings["password_file"] == other.settings["password_file"]:
			differs("use_identity_as_username", "a password would override the name in a certificate, as Sluice would share the password file with")
		case l.passwordFile != other.passwordFile:
			differs("password_file", "Sluice has one password file for all listeners, and this one needs other accounts than")
		case l.aclFile != other.aclFile:
			differs("acl_file", "Sluice has one ACL file for all listeners, and this one needs other rights than")
		case l.tls != other.tls && l.tls != TLS{} && other.tls != TLS{}:
			differs("certfile", "Sluice has one [mqtt.tls] for all listeners, and this one needs other certificates or checks than")
		case l.limits != other.limits:
			differs("max_connections", "Sluice has one max_connections for all listeners, and this one has another limit than")
		default:
			continue
		}
		return
	}
}

// anonymousRule picks the widest allow_anonymous that opens no listener. Nil admits on loopback only.
func anonymousRule(kept []*listener) *bool {
	if !kept[0].start.isSet() && !kept[0].settings["allow_anonymous"].isSet() {
		return nil
	}
	refusing := slices.IndexFunc(kept, func(l *listener) bool { return !l.anonymous })
	if refusing < 0 {
		return new(true)
	}
	onLoopback := slices.ContainsFunc(kept, func(l *listener) bool { return l.loopback }) &&
		!slices.ContainsFunc(kept, func(l *listener) bool { return l.loopback && !l.anonymous })
	for _, l := range kept {
		if l.anonymous && (!onLoopback || !l.loopback) {
			at := kept[refusing].start
			l.note(l.settings["allow_anonymous"], fmt.Sprintf("anonymous clients of port %s will be refused, as the listener at %s:%d needs an account and [auth] holds for all", l.port, at.file, at.number))
		}
	}
	if onLoopback {
		return nil
	}
	return new(false)
}

// explain names a listener that is left out, and under it each line that is a reason.
func (c *conf) explain(l *listener) []string {
	text := []string{c.path + ": the default listener, on port " + l.port}
	if l.start.isSet() {
		text[0] = remark{l.start, "port " + l.port}.String()
	}
	for _, fault := range inOrder(l.faults) {
		text = append(text, "  "+fault)
	}
	return text
}

func inOrder(remarks []remark) (text []string) {
	sorted.InPlace(remarks, func(a, b remark) int {
		return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.number, b.number), cmp.Compare(a.text, b.text))
	})
	for _, r := range slices.Compact(remarks) {
		text = append(text, r.String())
	}
	return text
}
