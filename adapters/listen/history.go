package listen

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
)

const (
	// maxDeparted bounds the clients that are remembered by their id. Those that were refused
	// before they gave one have a list of their own, so that a port scanner pushes out none of the others.
	maxDeparted, maxUnnamed = 256, 128
	// ExpiryWarning is how long before its end a certificate is pointed out.
	ExpiryWarning = 30 * 24 * time.Hour
)

// An adviser is an error that has more to say to an operator than the client may be told.
type adviser interface {
	error
	Advice() string
}

// reasonOf adds what to change to the causes that are worded for a client.
func reasonOf(cause error) string {
	if a, ok := errors.AsType[adviser](cause); ok {
		return cause.Error() + ": " + a.Advice()
	}
	switch {
	case errors.Is(cause, access.ErrBusy):
		return cause.Error() + ", and if it goes on, find the client that keeps trying a wrong password"
	case errors.Is(cause, budget.ErrNoMemory) && !errors.Is(cause, ErrStalled):
		return cause.Error() + ", and if it goes on, connect fewer clients or raise the memory limit that sluice status shows"
	}
	return cause.Error()
}

// Host is the Address without its port.
func (c *Client) Host() string { return c.Address[:max(strings.LastIndexByte(c.Address, ':'), 0)] }

// remember notes that a client has just gone. It keeps one entry for each, so
// that one that flaps does not push out the rest. The caller holds mu.
func (s *Server) remember(gone Client, reason string) {
	list, most, unnamed := &s.departed, maxDeparted, gone.ID == "" && gone.ConnectionRefused
	if unnamed {
		list, most = &s.unnamed, maxUnnamed
	}
	gone.Disconnected, gone.Reason = time.Now(), reason
	*list = append(slices.DeleteFunc(*list, func(c Client) bool {
		samePeer := c.Account == gone.Account && c.Host() == gone.Host()
		if unnamed {
			return samePeer && c.Certificate == gone.Certificate
		}
		return c.ID == gone.ID && c.Namespace == gone.Namespace && (samePeer || !s.protocol.SharedIDs)
	}), gone)
	if len(*list) > most {
		i := oldestOfBusiestHost(*list)
		*list = slices.Delete(*list, i, i+1)
	}
}

// oldestOfBusiestHost picks the entry to forget, so that a device with a new id at each try pushes out only its own.
func oldestOfBusiestHost(list []Client) (oldest int) {
	type source struct {
		host    string
		refused bool
	}
	sourceOf := func(i int) source { return source{list[i].Host(), list[i].ConnectionRefused} }
	entries := map[source]int{}
	for i := range list {
		entries[sourceOf(i)]++
	}
	most := 0
	for i := range list {
		if n := entries[sourceOf(i)]; n > most {
			oldest, most = i, n
		}
	}
	return oldest
}
