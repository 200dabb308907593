//go:build core

package daemon

import "encoding/json"

// The core build has neither kind of link, and passes on what another daemon says of them.
type (
	BridgeStatus   = json.RawMessage
	DownlinkStatus = json.RawMessage
)
