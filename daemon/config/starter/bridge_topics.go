package starter

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/topic"
)

const (
	// ownReports starts the Topics of the ledger and the heartbeat, which Mosquitto never sent anywhere.
	ownReports = "$SYS/sluice/"
	// maxBridgeTopics is the config's limit on a bridge's subscriptions, and on a forward's remaps.
	maxBridgeTopics = 256
)

// topicLimits are the config's defaults.
var topicLimits = topic.Limits{MaxLength: 4096, MaxDepth: 201}

// A bridgeTopic is a topic line.
type bridgeTopic struct {
	line
	in, out                            bool
	qos                                int
	pattern, localPrefix, remotePrefix string
}

func (t bridgeTopic) local() string  { return t.localPrefix + t.pattern }
func (t bridgeTopic) remote() string { return t.remotePrefix + t.pattern }

// A remap is what a topic line does to the Topics that go one way.
type remap struct{ filter, strip, add string }

func (r remap) changes() bool           { return r.strip != "" || r.add != "" }
func (r remap) sameAs(other remap) bool { return r.strip == other.strip && r.add == other.add }

func (r remap) keys() string {
	return textSetting("strip_prefix", r.strip) + textSetting("add_prefix", r.add)
}

// parseTopic reads "PATTERN [DIRECTION [QOS [LOCAL-PREFIX [REMOTE-PREFIX]]]]" as Mosquitto does. oddity says
// where that is not what the line seems to mean.
func parseTopic(l line) (t bridgeTopic, oddity string, err error) {
	t = bridgeTopic{line: l, out: true}
	pattern, rest, _ := strings.Cut(l.value, " ")
	// Only 2.1 has quotes, and only around a pattern with a space.
	if inner, after, closed := strings.Cut(strings.TrimPrefix(l.value, `"`), `"`); pattern[0] == '"' && closed && len(inner) >= len(pattern) {
		pattern, rest = inner, after
	}
	words := strings.FieldsFunc(rest, func(r rune) bool { return r == ' ' })
	if i := slices.IndexFunc(words, func(word string) bool { return word[0] == '#' }); i > 0 {
		words = words[:i]
	}
	words = append(words, "", "", "", "")
	if strings.Contains(pattern+strings.Join(words[:4], ""), "\t") {
		return t, "", errors.New("Mosquitto takes a tab for part of a word; use spaces") //nolint:staticcheck // it is a name
	}
	switch strings.ToLower(words[0]) {
	case "", "out":
	case "in":
		t.in, t.out = true, false
	case "both":
		t.in = true
	default:
		return t, "", errors.New("write in, out or both after the pattern, and before any comment")
	}
	qos := words[1]
	digits := qos[:len(qos)-len(strings.TrimLeft(qos, "0123456789"))]
	if t.qos = (line{value: digits}).int(); t.qos > 2 || len(digits) > 2 || strings.HasPrefix(qos, "-") {
		return t, "", errors.New("write a QoS of 0, 1 or 2")
	}
	unlessEmpty := func(word string) string {
		if word == `""` {
			return ""
		}
		return word
	}
	t.pattern, t.localPrefix, t.remotePrefix = unlessEmpty(pattern), unlessEmpty(words[2]), unlessEmpty(words[3])
	switch {
	case t.pattern == "" && (t.localPrefix == "" || t.remotePrefix == ""):
		return t, "", errors.New(`the pattern "" needs both prefixes`)
	case strings.ContainsAny(t.localPrefix+t.remotePrefix, "+#"):
		return t, "", errors.New("a prefix may hold no wildcard")
	case digits != qos:
		oddity = "as in Mosquitto, the word after the direction is taken for the QoS, and not for a prefix"
	case strings.Contains(t.pattern+t.localPrefix+t.remotePrefix, `"`):
		oddity = "as in Mosquitto, the quotes are part of the Topics"
	}
	return t, oddity, nil
}

func (b *bridge) addTopic(l line) {
	t, oddity, err := parseTopic(l)
	if err != nil {
		b.fail(l, err.Error())
		return
	}
	if err := cmp.Or(topicLimits.CheckFilter(t.local()), topicLimits.CheckFilter(t.remote())); err != nil {
		b.drop(t, err.Error())
		return
	}
	if oddity != "" {
		b.notes = append(b.notes, remark{l, oddity})
	}
	if len(b.topics) == maxBridgeTopics {
		b.fail(l, fmt.Sprintf("a bridge may have %d such lines; join them with wildcards", maxBridgeTopics))
	}
	b.topics = append(b.topics, t)
}

func (b *bridge) drop(t bridgeTopic, why string) { b.dropped = append(b.dropped, remark{t.line, why}) }

// forwardTables gives one Stream and one forward for all that goes out, so that it stays in order and each message goes once.
func (b *bridge) forwardTables() string {
	var filters []string
	var remaps []remap
	var unbuffered, exactlyOnce line
	for _, t := range b.topics {
		if !t.out {
			continue
		}
		filter := b.outwardFilter(t)
		if filter == "" {
			continue
		}
		if !slices.Contains(filters, filter) {
			filters = append(filters, filter)
		}
		remaps = append(remaps, remap{filter, t.localPrefix, t.remotePrefix})
		switch t.qos {
		case 0:
			unbuffered = cmp.Or(unbuffered, t.line)
		case 2:
			exactlyOnce = cmp.Or(exactlyOnce, t.line)
		}
	}
	if len(filters) == 0 {
		return ""
	}
	if clean := cmp.Or(b.settings["local_cleansession"], b.settings["cleansession"]); clean.isTrue() {
		b.differ(clean, "what is published during an outage now reaches it afterwards, where it was dropped")
	}
	b.differ(unbuffered, "messages of lines with QoS 0 now reach it at QoS 1, and after an outage it gets those that it used to miss")
	b.differ(exactlyOnce, "messages of lines with QoS 2 now reach it at QoS 1, so after a broken link it may get some twice")

	stream, table := "bridge-"+b.name, "\n[[bridges."+b.name+".forward"
	text := table + "]]\n" + setting("stream", stream) + settingIf(b.isOff("bridge_outgoing_retain"), "retain", false)
	if !slices.ContainsFunc(remaps, func(r remap) bool { return !r.sameAs(remaps[0]) }) && (!remaps[0].changes() || remaps[0].filter != remaps[0].strip) {
		text += remaps[0].keys()
	} else {
		text += remapTables(table, remaps)
	}
	return text + "\n# What the bridge has yet to send. It may fill the free disk.\n[streams." + stream + "]\n" + setting("filters", filters) +
		"# Past that the oldest are lost, and counted. With \"reject\" none are, but devices are refused.\n" + setting("when_full", "drop_oldest")
}

// outwardFilter is empty for a line that is left out.
func (b *bridge) outwardFilter(t bridgeTopic) string {
	filter := t.local()
	if strings.HasPrefix(filter, "$share/") {
		b.drop(t, "a bridge cannot be a member of a local shared subscription")
		return ""
	}
	rest, system := strings.CutPrefix(filter, "$SYS/")
	if !system {
		return filter
	}
	switch second, below, deeper := strings.Cut(rest, "/"); {
	case second == "#":
		filter = "$SYS/broker/#"
	case second == "+" && deeper:
		filter = "$SYS/broker/" + below
	case second != "broker":
		b.drop(t, "Mosquitto published nothing there")
		return ""
	}
	if !topic.Covers("$SYS/broker/connection/#", filter) {
		b.differ(t.line, "it gets only those $SYS Topics that Sluice has, and not as retained messages")
	}
	return filter
}

// remapTables leaves out those with no prefix, which in Mosquitto do not stop a later line from applying.
func remapTables(table string, remaps []remap) (text string) {
	for _, r := range remaps {
		if r.changes() {
			text += table + ".remap]]\n" + setting("filter", r.filter) + r.keys()
		}
	}
	return text
}

func (b *bridge) subscribeTables(protocol string) (text string) {
	var lines []bridgeTopic
	var remaps []remap
	var exactlyOnce line
	for _, t := range b.topics {
		if !t.in || !b.maySubscribe(t, protocol) {
			continue
		}
		// No Topic matches a shared subscription's filter as it is written, so Mosquitto never applies its prefixes.
		if r := (remap{t.remote(), t.remotePrefix, t.localPrefix}); r.changes() && !strings.HasPrefix(r.filter, "$share/") {
			remaps = append(remaps, r)
		}
		if i := slices.IndexFunc(lines, func(other bridgeTopic) bool { return other.remote() == t.remote() }); i >= 0 {
			lines[i].qos = t.qos // the later SUBSCRIBE replaces the earlier
		} else {
			lines = append(lines, t)
		}
		if t.qos == 2 {
			exactlyOnce = cmp.Or(exactlyOnce, t.line)
		}
	}
	b.differ(exactlyOnce, "what it sends for lines with QoS 2 now comes at QoS 1, so after a broken link local subscribers may get some twice")
	table := "\n[[bridges." + b.name + ".subscribe"
	for _, t := range lines {
		own, earlier := remapsOf(t.remote(), remaps)
		text += table + "]]\n" + setting("filter", t.remote()) + own.keys() + settingIf(t.qos == 0, "qos", 0) + remapTables(table, earlier)
	}
	return text
}

func (b *bridge) maySubscribe(t bridgeTopic, protocol string) bool {
	kind, rest, _ := strings.Cut(t.remote(), "/")
	group, shared, _ := strings.Cut(rest, "/")
	named := kind == "$queue" || kind == "$stream" || kind == "$table"
	switch {
	case strings.HasPrefix(t.local(), "$SYS/"):
		b.drop(t, "only the gateway publishes under $SYS/; give the line a local prefix")
	case named && protocol != "5":
		b.drop(t, "Sluice subscribes to "+kind+"/ only with MQTT 5; use $share/GROUP/")
	case (named || kind == "$share") && (group == "" || strings.ContainsAny(group, "+#")), kind == "$share" && shared == "":
		b.drop(t, "write "+kind+"/NAME/FILTER")
	default:
		return true
	}
	return false
}

// remapsOf finds what applies to a subscription's Topics. In Mosquitto that is the first line
// with a prefix that matches a Topic, whichever subscription brought it.
func remapsOf(filter string, all []remap) (own remap, earlier []remap) {
	if rest, shared := strings.CutPrefix(filter, "$share/"); shared {
		_, filter, _ = strings.Cut(rest, "/")
	}
	for _, r := range all {
		if topic.Covers(r.filter, filter) {
			own = r
			break
		}
		if topic.Overlap(r.filter, filter) {
			earlier = append(earlier, r)
		}
	}
	if !slices.ContainsFunc(earlier, func(r remap) bool { return !r.sameAs(own) }) {
		earlier = nil
	}
	return own, earlier
}
