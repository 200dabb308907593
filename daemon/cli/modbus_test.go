//go:build !core

package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/adapters/modbus"
	"github.com/sluice-mq/sluice/test/rig/machine"
)

// startPress has 71.5 in both word orders, -2, and text with an escape in it.
func startPress(t *testing.T) string {
	t.Helper()
	registers := []uint16{0x428F, 0, 0, 0x428F, 0xFFFF, 0xFFFE, 'O'<<8 | 'K', 0x1B<<8 | '"', '\n'<<8 | '$', 10}
	m, err := machine.Start(len(registers), func(address, _ int) uint16 { return registers[address] })
	must(t, err)
	t.Cleanup(m.Close)
	return m.URL()
}

// readModbus has a timeout that no pause of the test reaches. It leaves single spaces between columns.
func readModbus(t *testing.T, args ...string) outcome {
	o := sluice(t, slices.Concat([]string{"modbus", "read", "--timeout", "1m"}, args)...)
	lines := strings.Split(o.stdout, "\n")
	for i, line := range lines {
		lines[i] = strings.Join(strings.Fields(line), " ")
	}
	o.stdout = strings.Join(lines, "\n")
	return o
}

const modbusStream = "[streams.readings]\nfilters = ['modbus/#']\nmax_size = '8MiB'\n"

func TestModbusReadShowsARangeInEachWayAndPastItsEnd(t *testing.T) {
	readModbus(t, startPress(t)).expect(t, 0,
		"HOLDING HEX 16-BIT TEXT 32-BIT FLOAT32 32-BIT low_first FLOAT32 low_first\n",
		"\n0 0x428F 17039 - 1116667904 71.5 17039 -\n",
		"\n2 0x0000 0 - 17039 - 1116667904 71.5\n",
		"\n4 0xFFFF 65535/-1 - 4294967294/-2 - 4294901759/-65537 -\n",
		"\n6 0x4F4B 20299 \"OK\" ",
		"\n9 0x000A 10 - - - - -\n10 refused ", "\n11 refused ", "the unit refuses holding 10 with exception 2",
		`{ name = "holding-9", holding = 9, type = "uint16" }, # 10`+"\n]")
}

func TestModbusReadPrintsConfigLinesThatGiveTheSameValues(t *testing.T) {
	url := startPress(t)
	for flags, want := range map[string]string{
		"--holding 0 --type float32 -n 4":                       "holding-0 71.5 good",
		"--input 02 --type float32 --word-order low_first -n 2": "input-2 71.5 good",
		"--holding 0x4 --type int32 --unit 7":                   "holding-4 -2 good",
		"--holding 6 --type string -n 3":                        `holding-6 "OK\u001b\"\n$" good`,
		"--holding 9 --byte-order low_first":                    "holding-9 2560 good",
		"--holding 0 --type uint64 --word-order high_first":     "holding-0 4796052128172884623 good",
		"--holding 6 --type string -n 1 --byte-order low_first": `holding-6 "KO" good`,
	} {
		shown := readModbus(t, append([]string{url}, strings.Fields(flags)...)...).expect(t, 0).stdout
		if strings.Contains(shown, "\x1b") {
			t.Errorf("%s lets an escape reach the terminal", flags)
		}
		_, lines, _ := strings.Cut(shown, "\n#")
		file := writeConfig(t, t.TempDir(), testConfig+modbusStream+"#"+lines)
		if o := sluice(t, "check", "-c", file).expect(t, 0); strings.Contains(o.stdout+o.stderr, "modbus.machine") {
			t.Errorf("%s gives a warning: %s%s", flags, o.stdout, o.stderr)
		}
		readModbus(t, "machine", "-c", file).expect(t, 0, want)
	}
}

func TestModbusReadTakesASourcesKeysWithOrWithoutTheDaemon(t *testing.T) {
	url := startPress(t)
	file := writeConfig(t, t.TempDir(), testConfig+modbusStream+fmt.Sprintf(`
[modbus.press]
url = %q
word_order = "low_first"
points = [{ name = "temp", holding = 2, type = "float32", scale = 2 }, { name = "absent", input = 50, type = "int16" }]
`, url))
	check := func() {
		readModbus(t, "press", "-c", file).expect(t, 1, "temp 143 good", "absent null bad the unit refuses input 50", "bad points: 1 of 2")
		readModbus(t, "press", "-c", file, "--holding", "2", "-n", "2", "--type", "float32").expect(t, 0,
			"modbus.press", `{ name = "holding-2", holding = 2, type = "float32" }, # 71.5`)
		readModbus(t, "press", "-c", file, "--holding", "0", "--unit", "3", "--type", "float32").expect(t, 0, "[modbus.machine]", "unit = 3", "# 71.5")
		readModbus(t, url, "-c", file, "--json").expect(t, 0, `"value": "17039"`)
		readModbus(t, startPress(t), "-c", file).expect(t, 0, "[modbus.machine]")
		readModbus(t, "oven", "-c", file).expect(t, 1, "no [modbus.oven]")
	}
	check()
	start(t, file)
	check()
}

func TestModbusReadNamesEachMistake(t *testing.T) {
	url := startPress(t)
	for args, want := range map[string]string{
		"127.0.0.1":                          `write "tcp://HOST:502"`,
		"press":                              "add --config",
		"COM3":                               "Windows name",
		url + " --baud 9600":                 "only a serial port",
		url + " --holding 0-9":               `--holding "0-9" is not an address`,
		url + " --holding 40001":             "what a manual calls 40001 is holding = 0",
		url + " --holding 400001":            "what a manual calls 400001 is holding 0",
		url + " --holding 65536":             "give 0 to 65535",
		url + " --holding 65535":             "nothing in the range can be read",
		url + " --coil 0":                    "no such table",
		url + " --coil 0 --type int16":       "a bit has no type",
		url + " -n 0":                        "give 1 to 2000",
		url + " -n 2001":                     "give 1 to 2000",
		url + " -n 1 --type float32":         "takes 2 registers",
		url + " -n 126 --type string":        "at most 125",
		url + " --unit 256":                  "the unit is out of range",
		"rtu:///dev/null/none --unit 0":      "the unit is out of range",
		"rtu:///dev/null/none --parity mark": "parity",
		"press -c none --baud 9600":          "give its URL",
		"press -c none --type int16":         "add --holding",
	} {
		if o := readModbus(t, strings.Fields(args)...); o.code != 1 || !strings.Contains(o.stderr, want) || strings.Contains(o.stderr, "flags:") {
			t.Errorf("%s: exit code %d and %q, want %q", args, o.code, o.stderr, want)
		}
	}
}

func TestModbusReadOffersEveryTypeOfARegister(t *testing.T) {
	url := startPress(t)
	for _, kind := range modbus.Types {
		if kind != modbus.Bool {
			readModbus(t, url, "-n", "8", "--type", string(kind)).expect(t, 0, fmt.Sprintf("type = %q", kind))
		}
	}
}
