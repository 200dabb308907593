//go:build system

package system

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/plc"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A registerMap is what a unit holds, the points that read it, and the readings that they must give.
type registerMap struct {
	values []plc.Value
	points []map[string]string // each key's value, as TOML spells it
	want   map[string]string
	next   map[string]int // each table's first free address
}

// hold puts a value, given as JSON, after the table's last. The function that it returns adds a point for it.
func (m *registerMap) hold(v plc.Value, value string, size int) func(want string, keys ...string) {
	v.Address, v.Value = m.next[v.Table], json.RawMessage(value)
	m.next[v.Table] += size
	m.values = append(m.values, v)
	return func(want string, keys ...string) {
		name := fmt.Sprintf("%s-%d-%d", v.Table, v.Address, len(m.points))
		point := map[string]string{"name": `"` + name + `"`, v.Table: fmt.Sprint(v.Address), "type": `"` + v.Type + `"`}
		if v.LowWordFirst {
			point["word_order"] = `"low_first"`
		}
		if v.LowByteFirst {
			point["byte_order"] = `"low_first"`
		}
		for _, key := range keys {
			key, value, _ := strings.Cut(key, " = ")
			point[key] = value
		}
		m.points, m.want[name] = append(m.points, point), want
	}
}

// everyModbusType has more registers than one request can carry.
func everyModbusType() *registerMap {
	m := &registerMap{want: map[string]string{}, next: map[string]int{}}
	for _, table := range []string{"holding", "input"} {
		for _, kind := range []struct {
			name   string
			size   int
			values string
		}{
			{"int16", 1, "-32768 -2 4660"},
			{"uint16", 1, "0 65535 43981"},
			{"int32", 2, "-2147483648 -19088744"},
			{"uint32", 2, "4294967295 2309737967"},
			{"int64", 4, "-9223372036854775808 -81985529216486896"},
			{"uint64", 4, "18446744073709551615 9007199254740993 12379813738877118345"},
			{"float32", 2, "71.3 -0.001234 3.4028235e+38"},
			{"float64", 4, "3.141592653589793 -2.5e-300"},
		} {
			for _, value := range strings.Fields(kind.values) {
				for order := range 4 {
					m.hold(plc.Value{Table: table, Type: kind.name, LowWordFirst: order&1 != 0, LowByteFirst: order&2 != 0}, value, kind.size)(value)
				}
			}
		}
		m.hold(plc.Value{Table: table, Type: "float32"}, `"nan"`, 2)("bad")
		m.hold(plc.Value{Table: table, Type: "float64"}, `"-inf"`, 4)("bad")

		text := plc.Value{Table: table, Type: "string"}
		m.hold(text, `"Lot 42-B"`, 4)(`"Lot 42-B"`, "length = 4")
		m.hold(text, `"Öl \"7\"\u0000\u0000\u0000"`, 5)(`"Öl \"7\""`, "length = 5")
		text.LowByteFirst = true
		m.hold(text, `"PRESS"`, 3)(`"PRESS"`, "length = 3")

		m.hold(plc.Value{Table: table, Type: "int16"}, "-123", 1)("-12.3", "scale = 0.1")
		m.hold(plc.Value{Table: table, Type: "uint16"}, "713", 1)("31.3", "scale = 0.1", "offset = -40")
		m.hold(plc.Value{Table: table, Type: "uint32"}, "100000", 2)("-199993", "scale = -2", "offset = 7")
		m.hold(plc.Value{Table: table, Type: "float32"}, "20.5", 2)("68.9", "scale = 1.8", "offset = 32")

		const flags = 0b1000_0110_0001_0011
		flag := m.hold(plc.Value{Table: table, Type: "uint16"}, fmt.Sprint(flags), 1)
		for bit := range 16 {
			flag(fmt.Sprint(flags>>bit&1 == 1), `type = "bool"`, fmt.Sprint("bit = ", bit))
		}
	}
	for table, states := range map[string]string{"coil": "1011000111010000101", "discrete": "0100111000101101100"} {
		for _, state := range states {
			on := fmt.Sprint(state == '1')
			m.hold(plc.Value{Table: table, Type: "bool"}, on, 1)(on)
		}
	}
	return m
}

func (m *registerMap) toml() string {
	var text strings.Builder
	for _, point := range m.points {
		var keys []string
		for _, key := range slices.Sorted(maps.Keys(point)) {
			keys = append(keys, key+" = "+point[key])
		}
		fmt.Fprintf(&text, "  { %s },\n", strings.Join(keys, ", "))
	}
	return "points = [\n" + text.String() + "]"
}

// csv is as Excel saves it in Germany.
func (m *registerMap) csv() string {
	columns := strings.Fields("name holding input coil discrete type bit length word_order byte_order scale offset")
	text := "\ufeff" + strings.Join(columns, ";") + "\r\n"
	for _, point := range m.points {
		var cells []string
		for _, column := range columns {
			cells = append(cells, strings.ReplaceAll(strings.Trim(point[column], `"`), ".", ","))
		}
		text += strings.Join(cells, ";") + "\r\n"
	}
	return text
}

// contractSource relies on every default that it can.
const contractSource = `
[modbus.press-1]
url = %q
unit = 1
interval = "1s"
topic = "factory/press-1/{name}"
points = [
  { name = "temp", holding = 0, type = "float32" },
  { name = "count", input = 4, type = "uint16" },
]
`

func TestModbusValuesOfEveryTypeReachKafkaAsTheyWereSet(t *testing.T) {
	t.Parallel()
	m := everyModbusType()
	pointsFile := filepath.Join(scratchDir(t), "points.csv")
	must(t, os.WriteFile(pointsFile, []byte(m.csv()), 0o644))

	press := startPLC(t, plc.Libmodbus, plc.TCP, plc.Units{1: {
		{Table: "holding", Address: 0, Type: "float32", Value: 71.5}, {Table: "input", Address: 4, Type: "uint16", Value: 40001},
	}})
	sources := fmt.Sprintf(contractSource, press.URL)
	want := map[string]string{"factory/press-1/temp": "71.5", "factory/press-1/count": "40001"}
	for i, peer := range modbusPeers {
		name, points := string(peer.library)+"-"+peer.scheme, m.toml()
		if i%2 == 1 {
			points = fmt.Sprintf("points_file = %q", pointsFile)
		}
		server := startPLC(t, peer.library, peer.scheme, plc.Units{17: m.values})
		// No timeout is to make a reading bad, however loaded the machine is.
		sources += modbusSource(name, server.URL, "unit = 17", `timeout = "1m"`, points)
		for point, value := range m.want {
			want["factory/"+name+"/"+point] = value
		}
	}

	broker := startKafka(t)
	daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Addr, "exactly_once", "") + sources})
	awaitStatus(t, daemon, "two rounds to be sent", func(s sluice.Status) bool {
		return len(s.Uplinks) > 0 && s.Uplinks[0].Forwards[0].Sent >= 2*len(want)
	})
	must(t, daemon.Await("a reading of each point in Kafka", func() error {
		missing := maps.Clone(want)
		err := kafka.Read(broker.Addr, "telemetry", func(record *kgo.Record) {
			topic, got := kafka.Header(record, "sluice-topic"), showModbusReading(record.Value)
			if got == "bad" && strings.Contains(topic, "press-1") { // it has the default timeout
				return
			}
			if got != want[topic] {
				t.Errorf("%s is %s, want %s", topic, record.Value, cmp.Or(want[topic], "no such Topic"))
			}
			delete(missing, topic)
		})
		if err == nil && len(missing) > 0 {
			err = fmt.Errorf("%d are missing, such as %s", len(missing), slices.Min(slices.Collect(maps.Keys(missing))))
		}
		return err
	}))
	t.Logf("%d points", len(want))
}

func TestModbusSendsOnlyReads(t *testing.T) {
	t.Parallel()
	m := everyModbusType()
	for _, scheme := range []string{plc.TCP, plc.RTU} {
		relay := startRelayedPLC(t, scheme, plc.Units{1: m.values})
		screen := watchModbus(t, modbusSource("press", relay.URL, `timeout = "1m"`, m.toml()))
		for point, value := range m.want {
			screen.await("press/"+point, value)
		}
		_, _ = screen.daemon.Run("doctor") // it fails for the points that are NaN
		must(t, screen.daemon.Stop())
		if got := relay.Functions(); !slices.Equal(got, []byte{1, 2, 3, 4}) {
			t.Errorf("over %s the function codes were %v", scheme, got)
		}
	}
}
