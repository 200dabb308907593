//go:build !core

package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/adapters/modbus"
)

func TestModbusDefaultsAndWhatAPointTakesFromItsSource(t *testing.T) {
	t.Chdir(t.TempDir())
	c := mustLoad(t, sourceGateway+`[modbus.press]
url = "rtu:///none/tty"
word_order = "low_first"
points = [
  { name = "a", holding = 0 },
  { name = "b", input = 65534, type = "float32", word_order = "high_first", byte_order = "low_first", scale = -0.1, offset = -40 },
  { name = "c", holding = 0, bit = 0 },
  { name = "d", discrete = 0 },
  { name = "e", holding = 1, type = "string", length = 125 },
]`)
	want := modbus.Options{
		Endpoint: modbus.Endpoint{Scheme: modbus.RTU, Address: "/none/tty", Baud: 19200, Parity: "even", StopBits: 1},
		Unit:     1, Timeout: time.Second, Interval: time.Second,
		Points: []modbus.Point{
			{Table: modbus.Holding, Type: modbus.Uint16, Scale: 1, LowWordFirst: true},
			{Table: modbus.Input, Address: 65534, Type: modbus.Float32, Scale: -0.1, Offset: -40, LowByteFirst: true},
			{Table: modbus.Holding, Type: modbus.Bool, Mask: 1, Scale: 1, LowWordFirst: true},
			{Table: modbus.Discrete, Type: modbus.Bool, Scale: 1, LowWordFirst: true},
			{Table: modbus.Holding, Address: 1, Type: modbus.String, Length: 125, Scale: 1, LowWordFirst: true},
		},
	}
	if got := c.Modbus[0].Options(); !reflect.DeepEqual(got, want) || len(c.Warnings()) > 0 {
		t.Errorf("got %+v\nwant %+v\nwith the warnings %q", got, want, c.Warnings())
	}
	if got := mustLoad(t, sourceGateway+"[modbus.press]\nurl = 'TCP://PLC-1/'\n"+twoPoints).Modbus[0].Endpoint().String(); got != "tcp://plc-1:502" {
		t.Errorf("got %s", got)
	}
}

func expectOneProblem(t *testing.T, text, want string) {
	t.Helper()
	if _, err := load(t, sourceGateway+text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("%q gave %v; want only %q", text, err, want)
	}
}

func TestBadModbusPointsAreExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	for keys, want := range map[string]string{
		"type = 'int16'":                                      "exactly one of holding",
		"holding = 0, input = 0":                              "exactly one of holding",
		"holding = '0'":                                       "without quotes",
		"holding = -1":                                        "from 0 to 65535",
		"coil = 65536":                                        "from 0 to 65535",
		"holding = 400101":                                    "write 100",
		"holding = 65535, type = 'float32'":                   "runs past the last",
		"coil = 0, type = 'int16'":                            "can only be a bool",
		"coil = 0, bit = 1":                                   "remove bit",
		"holding = 0, bit = 16":                               "to 15",
		"holding = 0, bit = -1":                               "to 15",
		"holding = 0, bit = 1, type = 'int16'":                "remove type or bit",
		"holding = 0, bit = 1, scale = 2":                     "remove scale",
		"holding = 0, type = 'REAL'":                          "write float32",
		"holding = 0, type = 'flaot32'":                       "did you mean float32",
		"holding = 0, type = 'string'":                        "needs its length",
		"holding = 0, type = 'string', length = 126":          "at most 125",
		"input = 0, type = 'string', length = 2, deadband= 1": "remove deadband",
		"holding = 0, length = 10":                            "a point is one value",
		"holding = 0, scale = 0":                              "every value would be the same",
		"holding = 0, scale = nan":                            "finite",
		"holding = 0, offset = '1'":                           "without quotes",
		"holding = 0, word_order = 'CDAB'":                    "low_first",
	} {
		expectOneProblem(t, press+"points = [{name = 'a', "+keys+"}]", want)
	}
}

func TestBadModbusLinesAreExplained(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	port, link := filepath.Join(dir, "tty"), filepath.Join(dir, "by-id")
	write(t, port, "")
	if err := os.Symlink(port, link); err != nil {
		t.Fatal(err)
	}
	second := "\n" + twoPoints + "[modbus.second]\n"
	for keys, want := range map[string]string{
		"":                                       "url: missing",
		"url = 'plc:502'":                        "not a Modbus URL",
		"url = '/dev/ttyUSB0'":                   "put rtu:// before",
		"url = 'COM3'":                           "Windows",
		"url = 'rtu://COM3'":                     "Windows",
		"url = 'rtu://dev/ttyUSB0'":              "three slashes",
		"url = 'rtu://plc:4001'":                 "use rtuovertcp://",
		"url = 'rtu:///dev/ttyS0?baud=9600'":     "as keys",
		"url = 'tcp:///dev/ttyS0'":               "use rtu://",
		"url = 'rtuovertcp://plc'":               "the port is missing",
		"url = 'tcp://10.0.0.256'":               "bad host",
		"url = 'tcp://plc:502/3'":                "bad port",
		"url = 'tcp://plc'\nbaud = 9600":         "only a serial port",
		"url = 'tcp://plc'\nunit = 256":          "at most 255",
		"url = 'rtuovertcp://plc:1'\nunit = 0":   "broadcast",
		"url = 'rtu:///dev/ttyS0'\nparity = 'N'": "even, odd, none",

		"url = 'tcp://plc'" + second + "url = 'rtuovertcp://PLC:502'":                     "modbus.press reads this port with tcp://",
		"url = 'rtu://" + port + "'" + second + "url = 'rtu://" + link + "'\nbaud = 9600": "same serial port with baud = 19200",
	} {
		expectOneProblem(t, "[modbus.press]\n"+keys+"\n"+twoPoints, want)
	}
}

func TestDoubtfulModbusSourcesGetOneWarning(t *testing.T) {
	t.Chdir(t.TempDir())
	for keys, want := range map[string]string{
		"unit = 0\n" + twoPoints:   "broadcast",
		"unit = 255\n" + twoPoints: "",
		"points = [{name = 'a', holding = 40001}, {name = 'b', holding = 40002}]":                         "write 0 for 40001",
		"points = [{name = 'a', input = 30010}]":                                                          "write 9 for 30010",
		"points = [{name = 'a', holding = 30010}, {name = 'b', coil = 1}]":                                "",
		"points = [{name = 'a', input = 0, type = 'float32'}, {name = 'b', input = 1, type = 'float32'}]": `starts inside "a"`,
		"points = [{name = 'a', input = 0, type = 'uint32'}, {name = 'b', input = 1, bit = 0}]":           "",
		"points = [{name = 'a', holding = 0}, {name = 'b', holding = 0}, {name = 'c', holding = 0}]":      `same value as "a"`,
	} {
		warnings := mustLoad(t, sourceGateway+press+keys).Warnings()
		if len(warnings) != min(len(want), 1) || !strings.Contains(strings.Join(warnings, ""), want) {
			t.Errorf("%q gave %q; want %q", keys, warnings, want)
		}
	}
}

func TestPointsDoNotCountTowardsTheLimitOnKeys(t *testing.T) {
	t.Chdir(t.TempDir())
	each := func(count int, format string) string {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, format, i)
		}
		return text.String()
	}
	for _, points := range []string{
		"points = [" + each(5000, "{name = 'p%d', holding = %[1]d},\n") + "]",
		each(5000, "[[modbus.press.points]]\nname = 'p%d'\nholding = %[1]d\n"),
	} {
		if got := len(mustLoad(t, sourceGateway+press+points).Modbus[0].Points); got != 5000 {
			t.Errorf("got %d points", got)
		}
	}
	expectOneProblem(t, press+"points = ["+each(maxListedPoints+1, "{name = 'p%d'},")+"]", "move them to a points_file")
	expectOneProblem(t, press+"points = [{"+each(2*maxEntries, "k%d = 1,")+"name = 'a'}]", "over 10000 keys")
}
