package access

import (
	"fmt"
	"strings"

	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/router/topic"
)

// The heartbeat and the ledger's events are in the default Namespace, and tell of all
// Namespaces. So on a gateway that has another, they are for admins only.
const (
	heartbeatTopic = SystemPrefix + "sluice/heartbeat"
	eventsFilter   = SystemPrefix + "sluice/events/#"
	ledgerStream   = "sluice.ledger"
)

var errReports = fmt.Errorf("%w: the heartbeat and the ledger are for admin accounts, since they tell of the whole gateway", ErrDenied)

// keepsOthers reports whether the data folder has records of a Namespace besides the default
// one. The heartbeat names those even once their Namespace has left the config.
func (n *Namespace) keepsOthers() bool {
	for _, l := range n.storage.Store.Logs() {
		namespace, _, _, ok := stream.ParseLogName(l.Name())
		if !ok {
			namespace, _, ok = table.ParseLogName(l.Name())
		}
		if b := l.Bounds(); ok && namespace != DefaultNamespace && b.First < b.Next {
			return true
		}
	}
	return false
}

func (h *Handle) deniedReports() bool {
	g := h.namespace.gate
	return g != nil && g.shared.Load() && h.namespace.name == DefaultNamespace && !h.system && !h.trusted && !h.Admin()
}

// deniedReportsIn reports whether a Topic or a filter takes in reports that the account may not have.
func (h *Handle) deniedReportsIn(filter string) bool {
	return strings.HasPrefix(filter, SystemPrefix) &&
		(topic.Overlap(filter, heartbeatTopic) || topic.Overlap(filter, eventsFilter)) && h.deniedReports()
}
