package listen

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/sorted"
)

const (
	// maxDeparted bounds the clients that are remembered, and maxNameBytes the names of each.
	maxDeparted  = 256
	maxNameBytes = 256
)

// Traffic is what has passed. Received and Sent count Messages, and a packet is
// whatever the protocol frames.
type Traffic struct {
	Received        uint64 `json:"received"`
	Sent            uint64 `json:"sent"`
	PacketsReceived uint64 `json:"packets_received"`
	PacketsSent     uint64 `json:"packets_sent"`
	BytesReceived   uint64 `json:"bytes_received"`
	BytesSent       uint64 `json:"bytes_sent"`
}

// Add adds other Traffic to this.
func (t *Traffic) Add(o Traffic) {
	t.Received += o.Received
	t.Sent += o.Sent
	t.PacketsReceived += o.PacketsReceived
	t.PacketsSent += o.PacketsSent
	t.BytesReceived += o.BytesReceived
	t.BytesSent += o.BytesSent
}

// A Client describes a connection, present or recent. Its ID and Account are
// the client's own text.
type Client struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	Account   string `json:"account"`
	Address   string `json:"address"`
	Listener  string `json:"listener"`
	// Protocol is as in "MQTT 3.1.1".
	Protocol  string    `json:"protocol"`
	Connected time.Time `json:"connected"`
	// Disconnected and Reason are zero while it is connected.
	Disconnected time.Time `json:"disconnected,omitzero"`
	Reason       string    `json:"reason,omitempty"`
	Traffic
	// Refused counts its publishes that were, and Dropped the deliveries that it missed while connected.
	Refused uint64 `json:"refused"`
	Dropped uint64 `json:"dropped"`
}

// Clip shortens a client's own text to what is worth keeping.
func Clip(name string) string {
	if len(name) <= maxNameBytes {
		return name
	}
	return strings.ToValidUTF8(name[:maxNameBytes], "") + "…"
}

// remember notes that a client has just gone. It keeps one entry for each, so
// that one that flaps does not push out the rest. The caller holds mu.
func (s *Server) remember(gone Client, reason string) {
	host := func(c Client) string { return c.Address[:max(strings.LastIndexByte(c.Address, ':'), 0)] }
	s.departed = slices.DeleteFunc(s.departed, func(c Client) bool {
		sameID := c.ID == gone.ID && c.Namespace == gone.Namespace
		return sameID && (!s.protocol.SharedIDs || c.Account == gone.Account && host(c) == host(gone))
	})
	if len(s.departed) == maxDeparted {
		s.departed = slices.Delete(s.departed, 0, 1)
	}
	gone.Disconnected, gone.Reason = time.Now(), reason
	s.departed = append(s.departed, gone)
}

// Sort joins lists into a new one: who is connected, by id, and then who has gone, latest first.
func Sort(lists ...[]Client) []Client {
	all := append([]Client{}, slices.Concat(lists...)...)
	sorted.InPlace(all, func(a, b Client) int {
		if a.Disconnected.IsZero() || b.Disconnected.IsZero() { // which sorts before any other time
			return cmp.Or(a.Disconnected.Compare(b.Disconnected), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.ID, b.ID))
		}
		return b.Disconnected.Compare(a.Disconnected)
	})
	return all
}
