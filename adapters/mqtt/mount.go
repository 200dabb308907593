package mqtt

import (
	"strings"
	"unsafe"

	"github.com/sluice-mq/sluice/router/session"
)

// A mount point confines a listener's clients to the Topics that start with it. They never see it, and
// everything behind the connection does. Queues, Streams and Tables are addressed by name, and so are out of reach.

var errMounted = refusal(codeDenied, "a listener with a mount_point does not reach Queues, Streams, Tables, batches or transactions; use another listener")

// mountPublish builds the whole Topic in the arrival, so that it allocates nothing. Like the packet's own, it lasts until the release.
func (c *conn) mountPublish(a *arrival) error {
	name := a.message.Topic
	switch {
	case c.mount == "" || name == "":
		return nil
	case isCommand(name) || strings.HasPrefix(name, queuePrefix):
		return errMounted
	}
	a.topic = append(append(a.topic[:0], c.mount...), name...)
	a.message.Topic = unsafe.String(&a.topic[0], len(a.topic))
	return nil
}

// mountFilter gives the name under which a client's subscription is stored. What is no filter stays none.
func (c *conn) mountFilter(name string) string {
	if c.mount == "" {
		return name
	}
	filter := name
	if rest, shared := strings.CutPrefix(name, sharePrefix); shared {
		_, filter, _ = strings.Cut(rest, "/")
	}
	if filter == "" {
		return name
	}
	return name[:len(name)-len(filter)] + c.mount + filter
}

// checkMountable refuses a filter that cannot follow the mount point.
func (c *conn) checkMountable(name string) error {
	switch {
	case c.mount == "":
	case kindOf(name) != "":
		return errMounted
	case !strings.HasSuffix(c.mount, "/") && strings.IndexAny(name, "+#") == 0:
		return refusal(codeBadFilter, "the filter starts with a wildcard, which cannot follow the listener's mount_point; end that with a /")
	}
	return nil
}

// inMount reports whether a Topic or a filter has a name for the client.
func (t *negotiated) inMount(name string) bool {
	return t.mount == "" || len(name) > len(t.mount) && name[:len(t.mount)] == t.mount
}

// isMountPoint reports whether a Topic is the mount point itself, which the client's # matches though it has no name for it.
func (t *negotiated) isMountPoint(name string) bool {
	return name == t.mount || name == strings.TrimSuffix(t.mount, "/")
}

// confineSession is for a resumed session, which may have been made on another listener or mount point.
func (c *conn) confineSession() {
	suspended := c.session.Confine(func(sub *session.Subscription) bool { return c.inMount(sub.Filter) })
	if suspended > 0 {
		c.socket.Complain("suspended a session's subscriptions", errOutsideMount, "subscriptions", suspended)
	}
}

var errOutsideMount = refusal(codeDenied, "they are outside the listener's mount_point; the client must subscribe again")
