//go:build core

package cli

// importsMosquitto is a constant, so that the linker leaves out what it guards.
const importsMosquitto = false
