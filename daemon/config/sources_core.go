//go:build core

package config

// The core build refuses a config that has any of these, so it need not read them.
type (
	Modbus    = unreadTable
	OPCUA     = unreadTable
	Sparkplug = unreadTable
)

func (*unreadTable) expiries() []Expiry { return nil }
