//go:build core

package daemon

// A SparkplugStatus is never set in the core build.
type SparkplugStatus struct{}
