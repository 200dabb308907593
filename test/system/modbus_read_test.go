//go:build system

package system

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/plc"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestModbusReadFindsPointsOnASerialLineAndThenSharesItWithTheDaemon(t *testing.T) {
	t.Parallel()
	server := startPLC(t, plc.Pymodbus, plc.RTU, plc.Units{
		5: {
			{Table: "holding", Address: 101, Type: "float32", Value: 71.5, LowWordFirst: true},
			{Table: "holding", Address: 106, Type: "float32", Value: -3.25, LowWordFirst: true},
			{Table: "coil", Address: 1, Type: "bool", Value: true},
		},
		6: {{Table: "input", Address: 0, Type: "uint16", Value: 606}},
	})
	screen := watchModbus(t, "")
	daemon := screen.daemon
	withNoConfig := func(flags string) (string, error) {
		out, err := process.Output(daemon.CLI(strings.Fields("modbus read " + server.URL + " --baud 9600 --parity none " + flags)...))
		return string(out), err
	}

	var lines string
	must(t, server.Await("config lines", func() error { // a loaded machine can miss the default timeout
		out, err := withNoConfig("--unit 5 --holding 100 --type float32 --word-order low_first")
		_, lines, _ = strings.Cut(out, "\n#")
		if err == nil && strings.Count(lines, "float32") != 2 {
			return errors.New(out)
		}
		return err
	}))
	edit(t, daemon, "#"+lines+"topic = 'factory/{source}/{name}'\ninterval = '50ms'\n")
	screen.await("machine/holding-101", "71.5")
	screen.await("machine/holding-106", "-3.25")

	if _, err := withNoConfig("--unit 5"); err == nil || !strings.Contains(err.Error(), "is in use") || !strings.Contains(err.Error(), "--config") {
		t.Errorf("a second master on the line gets %v", err)
	}
	wantModbusOutput(t, daemon, "modbus read machine", "holding-101 71.5 good")
	wantModbusOutput(t, daemon, "modbus read machine --coil 0 -n 3", "0 false 1 true 2 false", `{ name = "coil-1", coil = 1 }, # true`)
	wantModbusOutput(t, daemon, "modbus read "+server.URL+" --unit 6 --input 0", "0x025E 606", `unit = 6 baud = 9600 parity = "none"`)
	wantModbusOutput(t, daemon, "doctor", "modbus machine", "2 of 2 read")
	screen.awaitGood("machine/holding-101", 2)
	screen.wantOnly("machine/holding-101", "71.5")
	screen.wantOnly("machine/holding-106", "-3.25")
}

// wantModbusOutput repeats a command that has missed a timeout. It takes any run of white space for one space.
func wantModbusOutput(t *testing.T, daemon *sluice.Daemon, command string, texts ...string) {
	t.Helper()
	must(t, daemon.Await(fmt.Sprintf("%s to print %q", command, texts), func() error {
		out, err := daemon.Run(strings.Fields(command)...)
		words := strings.Join(strings.Fields(out), " ")
		if err == nil && slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(words, text) }) {
			return errors.New(out)
		}
		return err
	}))
}
