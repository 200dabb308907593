package access

import (
	"fmt"
	"strings"

	"github.com/sluice-mq/sluice/router/namespace"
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

// HideReports says that the gateway has a Namespace besides the default one, if only in the
// data folder: the heartbeat names what is left of one that has left the config.
func (g *Gate) HideReports() { g.shared.Store(true) }

func (h *Handle) deniedReports() bool {
	g := h.realm.gate
	return g != nil && g.shared.Load() && h.realm.namespace.Name() == namespace.Default && !h.system && !h.trusted && !h.Admin()
}

// deniedReportsIn reports whether a Topic or a filter takes in reports that the account may not have.
func (h *Handle) deniedReportsIn(filter string) bool {
	return strings.HasPrefix(filter, SystemPrefix) &&
		(topic.Overlap(filter, heartbeatTopic) || topic.Overlap(filter, eventsFilter)) && h.deniedReports()
}
