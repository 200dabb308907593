//go:build core

package daemon

import "encoding/json"

// The core build has none of these, and passes on what another daemon says of them.
type (
	BridgeStatus   = json.RawMessage
	DownlinkStatus = json.RawMessage
	SourceStatus   = json.RawMessage
)
