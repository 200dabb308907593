//go:build core

package daemon

import "github.com/sluice-mq/sluice/daemon/config"

// A SparkplugStatus is never set in the core build.
type SparkplugStatus struct{}

func decoderReached(*config.Config, string, string) []Reached { return nil }
