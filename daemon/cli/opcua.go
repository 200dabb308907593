//go:build !core

package cli

type opcuaCommands struct{}
