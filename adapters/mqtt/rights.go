package mqtt

import (
	"maps"

	"github.com/sluice-mq/sluice/router/stream"
)

// RightsChanged has the writer look again at what the client could not be given.
func (c *conn) RightsChanged() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.newRights = true
	if c.session != nil && (c.session.Persistent() || c.due.len() > 0) {
		c.wakeWriter()
	}
}

// useNewRights offers again what the session withheld, and resumes the
// subscriptions that could not be. The caller holds mu, which it lets go of meanwhile.
func (c *conn) useNewRights() {
	if !c.newRights || c.holds > 0 || c.ended {
		return
	}
	c.newRights, c.storedDue = false, true
	c.mu.Unlock()
	defer c.mu.Lock()
	c.session.Reconsider()
	c.feedSubsMu.Lock()
	defer c.feedSubsMu.Unlock()
	for _, sub := range maps.Clone(c.unresumed) {
		_ = c.resumeFeedSub(sub) // the first failure was logged
	}
}

// awaitsRights reports whether a source is of a Stream whose records would all be passed over.
func (s *source) awaitsRights() bool {
	return s.stream != nil && stream.MayReadAny(s.conn.handle, s.stream) != nil
}
