//go:build !linux || core

package config

// writers knows of none, so only the quiet ends a change.
type writers struct{}

func (writers) watch(map[string]bool)  {}
func (writers) update(map[string]bool) {}
func (writers) busy() bool             { return false }
func (writers) close()                 {}
