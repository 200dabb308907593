package listen

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/sorted"
)

// maxNameBytes bounds each name of a client that is kept.
const maxNameBytes = 256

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

// A Client describes a connection, present or recent. Its ID, Account and Certificate are
// the client's own text. One that was refused before it gave an ID has none.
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
	// ConnectionRefused says that it never got in.
	ConnectionRefused bool `json:"connection_refused,omitempty"`
	// Certificate is the name in the one that it showed, whether or not that was accepted.
	Certificate        string    `json:"certificate,omitempty"`
	CertificateExpires time.Time `json:"certificate_expires,omitzero"`
	// CertificateDue says that it has expired, or will within 30 days, by the gateway's clock.
	CertificateDue bool `json:"certificate_due,omitempty"`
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
