// Package acl owns Mosquitto's ACL file: what each account may read and write.
package acl

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice-mq/sluice/router/access/lines"
	"github.com/sluice-mq/sluice/router/topic"
)

// A Right is what a line grants. Deny overrides every grant.
type Right uint8

// The Rights.
const (
	Read Right = 1 << iota
	Write
	Deny
)

var rightNames = map[string]Right{"read": Read, "write": Write, "readwrite": Read | Write, "deny": Deny}

type rule struct {
	filter string
	right  Right
}

// A File is a parsed ACL file.
type File struct {
	users    map[string][]rule // "" is the anonymous account
	patterns []rule
	doubts   []string
}

// Parse reads a file's text, and checks each line's characters with check. Its error starts with the line's number.
func Parse(text string, check func(line string) error) (*File, error) {
	f := &File{users: map[string][]rule{}}
	user, number := "", 0
	for line := range strings.Lines(lines.Clean(text)) {
		number++
		err := check(line)
		switch word, rest := cutWord(line); {
		case err != nil || word == "" || word[0] == '#':
		case word == "user" && rest != "":
			user = rest
		case word == "user":
			err = errors.New("the name is missing; write it after user")
		case word == "topic":
			f.users[user], err = appendRule(f.users[user], rest)
		case word == "pattern":
			f.patterns, err = appendRule(f.patterns, rest)
		default:
			err = errors.New("a line must start with user, topic, pattern or #, in lower case")
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		if why := doubt(line); why != "" && len(f.doubts) < maxDoubts {
			f.doubts = append(f.doubts, fmt.Sprintf("line %d: %s", number, why))
		}
	}
	return f, nil
}

const maxDoubts = 20

// doubt says why a legal line is unlikely to do what its writer meant.
func doubt(line string) string {
	words := strings.Fields(line)
	switch {
	case len(words) < 2 || words[0][0] == '#':
	case slices.ContainsFunc(words[2:], func(w string) bool { return w == "//" || w == ";" || words[0] == "user" && w[0] == '#' }):
		return "what looks like a comment is part of the name or filter; put it on a line of its own, after #"
	case strings.ContainsAny(line, `"“”`):
		return "quotes are part of the name or filter; leave them out, even round spaces"
	case words[0] == "user":
	case strings.Contains(line, "*"):
		return "* is no wildcard, and matches only itself; use + for one level, or # for the rest"
	case len(words) > 3 && rightNames[words[2]] != 0:
		return "the second access is part of the filter; write readwrite as one word"
	case words[0] == "topic" && (strings.Contains(line, "%u") || strings.Contains(line, "%c")):
		return "%u and %c are filled in only in a line that starts with pattern"
	}
	return ""
}

// Doubts lists, by number, lines that are legal but probably mistakes.
func (f *File) Doubts() []string { return f.doubts }

func cutWord(s string) (word, rest string) {
	s = strings.TrimSpace(s)
	if i := strings.IndexFunc(s, unicode.IsSpace); i >= 0 {
		return s[:i], strings.TrimSpace(s[i:])
	}
	return s, ""
}

func appendRule(rules []rule, text string) ([]rule, error) {
	word, filter := cutWord(text)
	right, named := rightNames[word]
	switch {
	case named && filter == "":
		// Mosquitto would grant everything on a Topic called "deny".
		return nil, fmt.Errorf("the filter is missing; write it after %s", word)
	case !named && filter != "":
		return nil, errors.New("unknown access; put read, write, readwrite or deny before the filter")
	case !named:
		filter, right = word, Read|Write
	}
	return append(rules, rule{filter, right}), topic.CheckFilter(filter)
}

// Users lists the accounts that have lines of their own.
func (f *File) Users() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.users)), func(name string) bool { return name == "" })
}

// Rights are those of one client.
type Rights struct{ own, patterns []rule }

// For returns the Rights of a client of an account.
func (f *File) For(account, client string) Rights {
	r := Rights{own: f.users[account]}
	fill := strings.NewReplacer("%u", account, "%c", client)
	// Such a name could act as a wildcard. As in Mosquitto, no pattern grants it anything.
	wild := strings.ContainsAny(account+client, "+#")
	for _, p := range f.patterns {
		usesAccount, usesClient := strings.Contains(p.filter, "%u"), strings.Contains(p.filter, "%c")
		switch {
		case usesAccount && account == "" || usesClient && client == "":
		case wild && p.right != Deny:
		case usesAccount && strings.ContainsAny(account, "+#") || usesClient && strings.ContainsAny(client, "+#"):
			// No Topic can hold the name, so there is nothing to deny.
		default:
			r.patterns = append(r.patterns, rule{fill.Replace(p.filter), p.right})
		}
	}
	return r
}

// On adds up the grants that cover a Topic, or a whole filter, and the denials that touch it.
func (r Rights) On(filter string) (sum Right) {
	for _, rules := range [][]rule{r.own, r.patterns} {
		for _, rule := range rules {
			switch {
			case rule.right == Deny && topic.Overlap(rule.filter, filter):
				return Deny
			case sum&rule.right != rule.right && topic.Covers(rule.filter, filter):
				sum |= rule.right
			}
		}
	}
	return sum
}

// Denies reports whether one deny line covers all that a filter matches.
func (r Rights) Denies(filter string) bool {
	covers := func(rule rule) bool { return rule.right == Deny && topic.Covers(rule.filter, filter) }
	return slices.ContainsFunc(r.own, covers) || slices.ContainsFunc(r.patterns, covers)
}

// Allow reports whether all of want is granted on a Topic or a whole filter, and not denied.
func (r Rights) Allow(want Right, filter string) bool { return r.On(filter)&(want|Deny) == want }

// ReadsAny reports whether some Topic that a filter matches may be read. It errs towards yes.
func (r Rights) ReadsAny(filter string) bool {
	grants := func(rule rule) bool {
		return rule.right&Read != 0 && topic.Overlap(rule.filter, filter) && !r.Denies(rule.filter)
	}
	return !r.Denies(filter) && (slices.ContainsFunc(r.own, grants) || slices.ContainsFunc(r.patterns, grants))
}
