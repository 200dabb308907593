package starter

import (
	"fmt"
	"slices"
	"strings"
)

// tomlLines are a listener's settings in Sluice. Those that can be shared are in groups that only make sense together.
type tomlLines struct {
	own  string
	auth [4]string // anonymous clients, passwords, ACL, names
	tls  [3]string // the gateway's certificate, the clients' certificates, versions and ciphers
}

const anonymousRule = 0 // the index in auth

// nameListeners returns the listeners that get a table, or all that are kept if they are alike and need none.
func (c *conf) nameListeners() (kept []*listener) {
	twins := c.joinFamilies()
	for _, l := range c.listeners {
		if l.isKept() && twins[l] == nil {
			kept = append(kept, l)
		}
	}
	shared := sharedBy(kept)
	if !slices.ContainsFunc(kept, func(l *listener) bool { return l.beyond(shared) != tomlLines{} }) {
		return kept
	}
	onPort := map[string]int{}
	for _, l := range kept {
		l.name = "port-" + l.port
		onPort[l.port]++
		if n := onPort[l.port]; n > 1 {
			l.name += fmt.Sprint("-", n)
		}
	}
	for l, twin := range twins {
		l.name = twin.name
	}
	return kept
}

// joinFamilies has a listener for IPv4 serve for its twin for IPv6 too. It maps each such twin to that listener.
func (c *conf) joinFamilies() map[*listener]*listener {
	twins := map[*listener]*listener{}
	for _, l := range c.listeners {
		if !l.onlyIPv6 {
			continue
		}
		i := slices.IndexFunc(c.listeners, func(other *listener) bool {
			return other.isKept() && other.urls[0] == l.url(onlyIPv4) && other.tomlLines == l.tomlLines
		})
		if i < 0 {
			l.fail(l.start, "Sluice would listen on both IPv4 and IPv6; give one address of the gateway, or none if both will do")
		} else if l.isKept() {
			twins[l] = c.listeners[i]
			twins[l].urls[0] = l.url(bothFamilies)
		}
	}
	return twins
}

// sharedBy returns the groups that are the same for all listeners. No other is made a
// default, so a listener inherits nothing that it lacked, and neither does one that is added later.
func sharedBy(listeners []*listener) (shared tomlLines) {
	var auths, tlss [][]string
	for _, l := range listeners {
		auths = append(auths, l.auth[:])
		if l.settings["certfile"].isSet() {
			tlss = append(tlss, l.tls[:])
		}
	}
	keepCommon(shared.auth[:], auths)
	keepCommon(shared.tls[:], tlss)
	if len(listeners) > 0 && shared.auth[anonymousRule] == "" && listeners[0].auth[anonymousRule] != "" {
		shared.auth[anonymousRule] = setting("allow_anonymous", false)
	}
	return shared
}

func keepCommon(common []string, all [][]string) {
	for i := range common {
		if len(all) > 0 && !slices.ContainsFunc(all, func(groups []string) bool { return groups[i] != all[0][i] }) {
			common[i] = all[0][i]
		}
	}
}

// beyond returns the lines that are not shared.
func (t tomlLines) beyond(shared tomlLines) tomlLines {
	drop := func(groups, shared []string) {
		for i := range groups {
			if groups[i] == shared[i] {
				groups[i] = ""
			}
		}
	}
	drop(t.auth[:], shared.auth[:])
	drop(t.tls[:], shared.tls[:])
	return t
}

// listenerTables writes [mqtt], the tables under it, and [auth].
func (s Settings) listenerTables() string {
	var out strings.Builder
	table := func(name string, lines ...string) {
		if body := strings.Join(lines, ""); body != "" {
			out.WriteString("\n[" + name + "]\n" + body)
		}
	}
	var unnamed []string
	for _, l := range s.listeners {
		if l.name == "" {
			unnamed = append(unnamed, l.urls...)
		}
	}
	shared := sharedBy(s.listeners)
	table("mqtt", listenSetting(unnamed), s.mqttLines())
	table("mqtt.sessions", s.sessionLines())
	table("mqtt.tls", shared.tls[:]...)
	table("auth", shared.auth[:]...)
	for _, l := range s.listeners {
		if l.name != "" {
			own := l.beyond(shared)
			table("mqtt.listeners."+l.name, listenSetting(l.urls), strings.Join(own.auth[:], ""), own.own)
			table("mqtt.listeners."+l.name+".tls", own.tls[:]...)
		}
	}
	return strings.TrimPrefix(out.String(), "\n")
}

func listenSetting(urls []string) string {
	line := settingIf(len(urls) > 0, "listen", urls)
	if strings.Contains(line, onlyIPv4) {
		return "# [" + onlyIPv4 + "] is every IPv4 address. 0.0.0.0 would take IPv6 clients too.\n" + line
	}
	return line
}
