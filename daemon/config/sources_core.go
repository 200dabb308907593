//go:build core

package config

// coreBuild is a constant, so that the linker leaves out the checks of parts which that build refuses anyway.
const coreBuild = true

// The core build refuses a config that has any of these, so it need not read them.
type (
	Modbus    = unreadTable
	OPCUA     = unreadTable
	Sparkplug = unreadTable
)

func (*unreadTable) expiries() []Expiry { return nil }
