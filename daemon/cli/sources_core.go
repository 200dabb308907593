//go:build core

package cli

import "errors"

type (
	modbusCommands = leftOutCommand
	opcuaCommands  = leftOutCommand
)

type leftOutCommand struct {
	Arguments []string `arg:"" optional:"" passthrough:"all" hidden:""`
}

func (leftOutCommand) Run() error {
	return errors.New("this core build of Sluice leaves out Modbus and OPC UA; install the full build")
}
