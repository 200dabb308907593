package sparkplug

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice-mq/sluice/router/topic"
)

// Prefix starts Sparkplug B's Topics.
const Prefix = "spBv1.0/"

// Filters match what a Decoder takes. Commands and a host's STATE are not among it.
func Filters() []string {
	return []string{
		Prefix + "+/NBIRTH/+", Prefix + "+/NDATA/+", Prefix + "+/NDEATH/+",
		Prefix + "+/DBIRTH/+/+", Prefix + "+/DDATA/+/+", Prefix + "+/DDEATH/+/+",
	}
}

// An address names an edge node or, with a device, one of that node's.
type address struct{ group, node, device string }

// A kind is a message's type, without the letter that tells a node's from a device's.
type kind string

const (
	birth kind = "BIRTH"
	data  kind = "DATA"
	death kind = "DEATH"
)

// parseTopic takes one that matches the Filters. It reports whether no id is empty.
func parseTopic(name string) (a address, k kind, ok bool) {
	a.group, name, _ = strings.Cut(strings.TrimPrefix(name, Prefix), "/")
	messageType, name, _ := strings.Cut(name, "/")
	var ofDevice bool
	a.node, a.device, ofDevice = strings.Cut(name, "/")
	return a, kind(messageType[min(1, len(messageType)):]), a.group != "" && a.node != "" && ofDevice == (a.device != "")
}

func (a address) ofNode() address { return address{group: a.group, node: a.node} }

func (a address) String() string {
	return strings.TrimSuffix(a.group+"/"+a.node+"/"+a.device, "/")
}

func (a address) birthTopic() string {
	if a.device == "" {
		return Prefix + a.group + "/NBIRTH/" + a.node
	}
	return Prefix + a.group + "/DBIRTH/" + a.node + "/" + a.device
}

// A Template makes the Topics of readings. It has {name} once, and may have {group}, {node} and {device}.
type Template string

// Check reports what is wrong with the Template.
func (t Template) Check(limits topic.Limits) error {
	example := strings.NewReplacer("{group}", "x", "{node}", "x", "{device}", "x", "{name}", "x").Replace(string(t))
	first, _, _ := strings.Cut(string(t), "/")
	switch {
	case strings.ContainsAny(example, "{}"):
		return errors.New("unknown placeholder or stray brace; use {group}, {node}, {device}, {name} or {gateway}")
	case strings.Count(string(t), "{name}") != 1:
		return errors.New("each metric needs a Topic of its own; have {name} in it once")
	case strings.Contains(first, "{"):
		return errors.New(`a node could choose where its readings go; start with a fixed level, such as "plant/"`)
	case first+"/" == Prefix || strings.HasPrefix(first, "$"):
		return fmt.Errorf(`readings cannot go under %s or a level that starts with $; start with another, such as "plant/"`, Prefix)
	}
	return limits.Check(example)
}

// Filter matches all that the Template makes.
func (t Template) Filter() string {
	var levels []string
	for level := range strings.SplitSeq(string(t), "/") {
		if level == "{device}" || strings.Contains(level, "{name}") {
			break
		} else if strings.Contains(level, "{") {
			level = "+"
		}
		levels = append(levels, level)
	}
	return strings.Join(append(levels, "#"), "/")
}

// A namer is a Template with all but {name} filled in.
type namer struct{ before, after string }

func (t Template) namer(a address) namer {
	text := string(t)
	for a.device == "" && strings.Contains(text+"/", "/{device}/") {
		text = strings.TrimSuffix(strings.Replace(text+"/", "/{device}/", "/", 1), "/")
	}
	before, after, _ := strings.Cut(text, "{name}")
	ids := strings.NewReplacer("{group}", escape(a.group), "{node}", escape(a.node), "{device}", escape(a.device))
	return namer{ids.Replace(before), ids.Replace(after)}
}

// maxPortableDepth is the most levels that libmosquitto takes.
const maxPortableDepth = 201

// topicOf gives different names different Topics, all within the limits.
func (n namer) topicOf(name string, limits topic.Limits) string {
	name = escape(name)
	depth := min(cmp.Or(limits.MaxDepth, maxPortableDepth), maxPortableDepth)
	if room := max(1, depth-strings.Count(n.before, "/")-strings.Count(n.after, "/")); strings.Count(name, "/") >= room {
		levels := strings.SplitN(name, "/", room)
		levels[room-1] = strings.ReplaceAll(levels[room-1], "/", "%2F")
		name = strings.Join(levels, "/")
	}
	whole := n.before + name + n.after
	if limits.MaxLength == 0 || len(whole) <= limits.MaxLength {
		return whole
	}
	digest := sha256.Sum256([]byte(whole))
	mark := fmt.Sprintf("~%x", digest[:8])
	if keep := limits.MaxLength - len(n.before) - len(mark) - len(n.after); keep >= 0 {
		return n.before + strings.ToValidUTF8(name[:keep], "") + mark + n.after
	}
	return strings.ToValidUTF8(whole[:max(0, limits.MaxLength-len(mark))], "") + mark
}

// escape percent-encodes wildcards and what clients refuse. A % is encoded only where it would read as such a code.
func escape(name string) string {
	if !strings.ContainsAny(name, "+#%") {
		return topic.Escape(name)
	}
	var out []byte
	for i, c := range []byte(name) {
		if c == '+' || c == '#' || c == '%' && i+2 < len(name) && isHex(name[i+1]) && isHex(name[i+2]) {
			out = fmt.Appendf(out, "%%%02X", c)
		} else {
			out = append(out, c)
		}
	}
	return topic.Escape(string(out))
}

func isHex(c byte) bool { return strings.IndexByte("0123456789ABCDEFabcdef", c) >= 0 }
