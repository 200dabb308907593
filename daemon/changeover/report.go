package changeover

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"
)

// A reason is why something does not carry over.
type reason struct {
	text string
	// isLoss is false if Mosquitto would not have delivered it either, or Sluice has something newer.
	isLoss bool
}

var (
	expired         = &reason{"expired", false}
	newerInSluice   = &reason{"Sluice has had a value of its own for the Topic since an earlier import brought this one", false}
	setAfterSave    = &reason{"Sluice got another value for the Topic after Mosquitto saved this one, going by the gateway's clock", true}
	listenerLeftOut = &reason{"its listener was left out", true}
	notAdmitted     = &reason{"no listener admits its user name, or the lack of one", true}
	idTooLong       = &reason{"its client id has over 1,024 bytes", true}
	noBridge        = &reason{"it is a bridge's, and no bridge in the config forwards in its place", true}
	otherAccount    = &reason{"in Sluice its client id belongs to another account", true}
	noRoom          = &reason{"over a limit of [mqtt.sessions], or of the gateway's memory", true}
	gone            = &reason{"it was over a limit at an earlier start, or has ended since", true}
	tooLarge        = &reason{"larger than mqtt.max_packet_size", true}
	beyondAnyLimit  = &reason{"over 16 MiB, or with over 1 MiB of properties", true}
	badTopic        = &reason{"longer or deeper than [limits] allows, or not valid", true}
	otherMeaning    = &reason{"in Sluice such a filter names a Queue, a Stream or a Table", true}
)

// A Report says what carries over, and what does not.
type Report struct {
	// Retained counts Topics. Owed counts a message once for each session, and Forwarded for each bridge.
	Retained, Sessions, Subscriptions, Owed, Forwarded int
	// Unreleased counts the messages that Mosquitto had taken at QoS 2 and not yet passed on.
	Unreleased int
	// Unowed counts the stored messages that were on their way to sessions which Mosquitto does not save.
	Unowed    int
	Omissions []*Omission
	Needs     Needs

	omitted map[omissionKey]*Omission
}

type omissionKey struct {
	// Client is empty for retained messages.
	Client string
	reason *reason
}

// An Omission is what one client loses for one reason.
type Omission struct {
	omissionKey
	session                 bool
	subscriptions, messages int
	// first is a Topic or a filter.
	first string
}

func (r *Report) omit(client string, why *reason, example string) *Omission {
	key := omissionKey{client, why}
	if r.omitted == nil {
		r.omitted = map[omissionKey]*Omission{}
	}
	if r.omitted[key] == nil {
		r.omitted[key] = &Omission{omissionKey: key, first: fmt.Sprintf("%.200s", example)}
		r.Omissions = append(r.Omissions, r.omitted[key])
	}
	return r.omitted[key]
}

func appendCount(list []string, n int, noun string) []string {
	if n == 0 {
		return list
	}
	return append(list, english.Plural(n, noun, ""))
}

// String names the client, what it loses, and why.
func (o *Omission) String() string {
	var parts []string
	who, noun, example := fmt.Sprintf("client %.200q: ", o.Client), "message", ""
	if o.Client == "" {
		who, noun = "", "retained message"
	}
	if o.session {
		parts = append(parts, "its session")
	} else {
		example = fmt.Sprintf(", such as %q", o.first)
	}
	parts = appendCount(appendCount(parts, o.subscriptions, "subscription"), o.messages, noun)
	return who + english.WordSeries(parts, "and") + example + ": " + o.reason.text
}

// Summary counts what carries over.
func (r *Report) Summary() string {
	parts := []string{english.Plural(r.Retained, "retained message", ""), english.Plural(r.Sessions, "session", "")}
	parts = appendCount(appendCount(parts, r.Subscriptions, "subscription"), r.Owed, "waiting message")
	if r.Forwarded > 0 {
		parts = append(parts, english.Plural(r.Forwarded, "message", "")+" for bridges")
	}
	return strings.Join(appendCount(parts, r.Unreleased, "unreleased QoS 2 message"), ", ")
}
