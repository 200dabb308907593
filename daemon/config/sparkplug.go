//go:build !core

package config

// Sparkplug is [sparkplug].
type Sparkplug struct{}
