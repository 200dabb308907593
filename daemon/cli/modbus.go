//go:build !core

package cli

type modbusCommands struct{}
