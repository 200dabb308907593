package mqttwire

import (
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/topic"
)

// SetProperties gives a Message those of a PUBLISH or a will, other than its expiry.
func SetProperties(m *router.Message, p *packets.Properties) {
	m.Text, m.ContentType, m.ReplyTo, m.Correlation = p.PayloadFormat == 1, p.ContentType, p.ResponseTopic, p.CorrelationData
	if strings.ContainsAny(m.ReplyTo, "+#") { // which is no Topic, so no protocol should pass it on
		m.ReplyTo = ""
	}
	for _, u := range p.User {
		m.AddHeader(u.Key, u.Val)
	}
}

// Text is a property's as a peer gets it: percent-encoded where others would hang up, unless the peer takes
// it verbatim. Ask [IsText] of the result, since it may have grown too long, or have been no text at all.
func Text(s string, verbatim bool) string {
	if verbatim || !IsText(s) {
		return s
	}
	return topic.EscapeProperty(s)
}
