package starter

import (
	"fmt"
	"slices"
	"strings"
)

// mostNamed keeps a sentence readable in a plant with hundreds of accounts.
const mostNamed = 20

// listenerDifferences says who is cut off, and then what changes on the listeners that are kept. It says each thing once, with its ports.
func (c *conf) listenerDifferences() (sentences []string) {
	var all []remark
	ports := map[string][]string{}
	for _, l := range c.listeners {
		if !l.isKept() {
			if !l.refusedAll {
				sentences = append(sentences, c.cutOff(l))
			}
			continue
		}
		for _, r := range l.differences {
			if ports[r.text] == nil {
				all = append(all, r)
			}
			if !slices.Contains(ports[r.text], l.port) {
				ports[r.text] = append(ports[r.text], l.port)
			}
		}
	}
	sortRemarks(all)
	for _, r := range all {
		sentences = append(sentences, fmt.Sprintf("On %s: %s. (%s)", listOf("port", ports[r.text]), r.text, remark{line: r.line}))
	}
	return sentences
}

func (c *conf) cutOff(l *listener) string {
	where := "port " + l.port
	if l.port == "0" {
		where = "the socket " + l.host
	}
	text := "No device can connect to " + where + ", as its listener is left out."
	elsewhere := map[string]bool{}
	for _, other := range c.listeners {
		for _, name := range other.accounts {
			elsewhere[name] = elsewhere[name] || other.isKept()
		}
	}
	only := slices.DeleteFunc(slices.Clone(l.accounts), func(name string) bool { return elsewhere[name] })
	if len(only) > 0 {
		text += " No other port has " + listOf("the account", quoteAll(only)) + "."
	}
	return text
}

// listOf gives, for example, "ports 1883 and 8883".
func listOf(noun string, items []string) string {
	if len(items) == 1 {
		return noun + " " + items[0]
	}
	if len(items) > mostNamed {
		items = append(items[:mostNamed:mostNamed], fmt.Sprint(len(items)-mostNamed, " more"))
	}
	last := len(items) - 1
	return noun + "s " + strings.Join(items[:last], ", ") + " and " + items[last]
}

func quoteAll(names []string) (quoted []string) {
	for _, name := range names {
		quoted = append(quoted, "'"+name+"'")
	}
	return quoted
}
