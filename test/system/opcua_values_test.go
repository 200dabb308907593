//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/uaserver"
)

// A uaStep is a value as a server is given it, and the reading that it must become.
type uaStep struct {
	text    []string
	status  uint32
	json    string // empty if the reading is bad
	quality string
	reason  string // a part of it
}

func uaGood(json string, text ...string) uaStep {
	return uaStep{text: text, json: json, quality: "good"}
}

func uaNumber(text string) uaStep { return uaGood(text, text) }
func uaText(text string) uaStep   { return uaGood(`"`+text+`"`, text) }

func uaBad(reason string, text ...string) uaStep {
	return uaStep{text: text, quality: "bad", reason: reason}
}

func (s uaStep) matches(r uaReading, at time.Time) bool {
	if r.Ms != at.UnixMilli() || r.Quality != s.quality || !strings.Contains(r.Reason, s.reason) {
		return false
	}
	if s.quality == "bad" {
		return r.isBad()
	}
	var got, want string // text may be escaped in several ways, but a number has one spelling
	if s.json[0] == '"' && json.Unmarshal(r.Value, &got) == nil && json.Unmarshal([]byte(s.json), &want) == nil {
		return got == want
	}
	return string(r.Value) == s.json
}

// uaVariables have one value when the gateway subscribes, and then another.
var uaVariables = []struct {
	name, typ string
	steps     [2]uaStep
}{
	{"bool", "Boolean", [2]uaStep{uaNumber("true"), uaNumber("false")}},
	{"sbyte", "SByte", [2]uaStep{uaNumber("-128"), uaNumber("127")}},
	{"byte", "Byte", [2]uaStep{uaNumber("0"), uaNumber("255")}},
	{"int16", "Int16", [2]uaStep{uaNumber("-32768"), uaNumber("32767")}},
	{"uint16", "UInt16", [2]uaStep{uaNumber("1"), uaNumber("65535")}},
	{"int32", "Int32", [2]uaStep{uaNumber("-2147483648"), uaNumber("2147483647")}},
	{"uint32", "UInt32", [2]uaStep{uaNumber("1"), uaNumber("4294967295")}},
	{"int64", "Int64", [2]uaStep{uaNumber("-9223372036854775808"), uaNumber("9007199254740993")}},
	{"uint64", "UInt64", [2]uaStep{uaNumber("1"), uaNumber("18446744073709551615")}},
	{"float", "Float", [2]uaStep{uaNumber("0.1"), uaNumber("-3.4028235e+38")}},
	{"double", "Double", [2]uaStep{uaNumber("0.30000000000000004"), uaNumber("5e-324")}},
	{"nan", "Float", [2]uaStep{uaNumber("1.5"), uaBad("NaN", "NaN")}},
	{"infinity", "Double", [2]uaStep{uaBad("Inf", "-Infinity"), uaNumber("2.5")}},
	{"string", "String", [2]uaStep{uaGood(`"Müller \"炉\" 🔥\n\u0000"`, "Müller \"炉\" 🔥\n\x00"), uaText("")}},
	{"long", "String", [2]uaStep{uaText("a"), uaText(strings.Repeat("0123456789", 15_000))}}, // several chunks
	{"time", "DateTime", [2]uaStep{uaGood(`"2023-11-14T22:13:20.123Z"`, "1700000000123"), uaGood(`"2300-01-01T00:00:00Z"`, "10413792000000")}},
	{"guid", "Guid", [2]uaStep{uaText("01020304-0506-0708-090a-0b0c0d0e0f10"), uaText("fffefdfc-fbfa-f9f8-f7f6-f5f4f3f2f1f0")}},
	{"bytes", "ByteString", [2]uaStep{uaGood(`"AP8Q"`, "00ff10"), uaGood(`""`, "")}},
	{"xml", "XmlElement", [2]uaStep{uaText("<a>1</a>"), uaText("<b/>")}},
	{"node", "NodeId", [2]uaStep{uaText("i=2253"), uaText("ns=2;s=x")}},
	{"expanded", "ExpandedNodeId", [2]uaStep{uaText("i=85"), uaText("i=70000")}},
	{"status", "StatusCode", [2]uaStep{uaGood(`"BadSensorFailure"`, "2156658688"), uaGood(`"Good"`, "0")}},
	{"qualified", "QualifiedName", [2]uaStep{uaText("2:Temp"), uaText("1:Other")}},
	{"localized", "LocalizedText", [2]uaStep{uaText("Door open"), uaText("Tür zu")}},
	{"structure", "ExtensionObject", [2]uaStep{uaBad("structure", "1"), uaBad("structure", "1")}},
	{"ints", "Int32[]", [2]uaStep{uaGood("[1,-2,3]", "1", "-2", "3"), uaGood("[]")}},
	{"octets", "Byte[]", [2]uaStep{uaGood("[0,255]", "0", "255"), uaGood("[7]", "7")}},
	{"floats", "Float[]", [2]uaStep{uaGood("[0.1,2]", "0.1", "2"), uaBad("NaN", "1", "NaN")}},
	{"strings", "String[]", [2]uaStep{uaGood(`["","b"]`, "", "b"), uaGood(`["c"]`, "c")}},
	{"matrix", "Int16[][]", [2]uaStep{uaGood("[[1,2,3],[4,5,6]]", "1", "2", "3", "4", "5", "6"), uaGood("[[7],[8]]", "7", "8")}},
	{"failed", "Double", [2]uaStep{uaNumber("20"), {text: []string{"21"}, status: 0x808C0000, quality: "bad", reason: "BadSensorFailure"}}},
	{"doubtful", "Double", [2]uaStep{
		{text: []string{"22"}, status: 0x40900000, json: "22", quality: "uncertain", reason: "UncertainLastUsableValue"}, uaNumber("22"),
	}},
	{"overridden", "Double", [2]uaStep{uaNumber("23"), {text: []string{"24"}, status: 0x00960000, json: "24", quality: "good"}}},
}

// Each server is read twice: by the config of the contract, and with the default security under a name that does not resolve.
func TestOPCUAValuesOfEveryTypeArriveInKafka(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	config := forwarding(broker.Addr, "exactly_once", "")
	var servers []*uaserver.Server
	var nodes []string
	for _, v := range uaVariables {
		nodes = append(nodes, v.name)
	}
	stepTime := func(step int) time.Time { return uaEpoch.Add(time.Duration(step) * time.Hour) }
	set := func(server *uaserver.Server, step int) {
		for _, v := range uaVariables {
			s := v.steps[step]
			must(t, server.Set(v.name, uaserver.Value{Type: v.typ, Text: s.text, Status: s.status, Time: stepTime(step)}))
		}
		must(t, server.Set("Oven.Temp", uaserver.Value{Type: "Double", Text: []string{fmt.Sprint(71.5 + float64(step))}, Time: stepTime(step)}))
	}
	want := map[string][2]uaStep{}
	for stack := range uaPeers {
		server := newUAServer(t, stack, uaserver.Options{Host: "plc.invalid"})
		set(server, 0)
		must(t, server.Listen())
		servers = append(servers, server)
		config += uaSource(string(stack), server, strings.Join(nodes, " "), uaPin(server.Identity), "topic = 'factory/{source}/{name}'")
		config += fmt.Sprintf(`
[opcua.oven-%s]
url = %q
security = "none"
interval = "1s"
topic = "factory/oven-%[1]s/{name}"
points = [{ name = "temp", node = "ns=2;s=Oven.Temp" }]
`, stack, server.URL)
		want[fmt.Sprintf("factory/oven-%s/temp", stack)] = [2]uaStep{uaNumber("71.5"), uaNumber("72.5")}
		for _, v := range uaVariables {
			want[fmt.Sprintf("factory/%s/%s", stack, v.name)] = v.steps
		}
	}
	daemon := startDaemon(t, sluice.Options{TOML: config})

	var all uaReadings
	for step := range 2 {
		for _, server := range servers[:step*len(servers)] {
			set(server, step)
		}
		must(t, daemon.Await("the values in Kafka", func() error {
			all = uaReadings{}
			if err := kafka.Read(broker.Addr, "telemetry", func(record *kgo.Record) {
				must(t, all.add(kafka.Header(record, "sluice-topic"), record.Value))
			}); err != nil {
				return err
			}
			for topic, steps := range want {
				isUnchanged := steps[0].quality == "bad" && steps[1].quality == "bad"
				if !isUnchanged && !slices.ContainsFunc(all[topic], func(r uaReading) bool { return r.Ms == stepTime(step).UnixMilli() }) {
					return fmt.Errorf("%s has %.200v", topic, all[topic])
				}
			}
			return nil
		}))
	}
	for topic, steps := range want {
		if len(all[topic]) == 0 {
			t.Errorf("%s has no reading", topic)
		}
		for _, r := range all[topic] {
			isTimeout := r.isBad() && r.Ms > stepTime(1).UnixMilli() // on a test machine that stalls
			if !isTimeout && !steps[0].matches(r, stepTime(0)) && !steps[1].matches(r, stepTime(1)) {
				t.Errorf("%s has %.200v; want one of %.200v", topic, r, steps)
			}
		}
	}
}

func TestOPCUAQueueOverflowIsACountedLoss(t *testing.T) {
	t.Parallel()
	server := startUAServer(t, uaserver.Milo, uaserver.Options{})
	daemon := startDaemon(t, sluice.Options{TOML: uaStream + uaSource("oven", server, "n", uaPin(server.Identity), uaPatient, "queue_size = 5")})
	awaitUACount(t, daemon, 1, "oven/n")

	must(t, server.Burst("n", uaEpoch, 2, 4))
	if got := awaitUACount(t, daemon, 5, "oven/n")["oven/n"]; len(got) != 5 || readLosses(t, daemon).count("lost") != 0 {
		t.Fatalf("values that fit the queue gave %v, and the losses %+v", got, readLosses(t, daemon))
	}

	const last = 5000
	must(t, server.Burst("n", uaEpoch, 6, last-5))
	got := awaitUACount(t, daemon, last, "oven/n")["oven/n"]
	wantUACounts(t, got)
	awaitStatus(t, daemon, "the loss", func(s sluice.Status) bool { return s.HasProblem("opcua oven", "lost") })
	// A server says only that it dropped some.
	if lost, missing := readLosses(t, daemon).count("lost"), last-len(got); lost < 1 || lost > missing {
		t.Errorf("%d values are missing, and %d are counted", missing, lost)
	}
}

func TestOPCUAUnknownNodeSpoilsOnlyItsOwnPoint(t *testing.T) {
	t.Parallel()
	eachUAStack(t, func(t *testing.T, stack uaserver.Stack) {
		server := newUAServer(t, stack, uaserver.Options{})
		var nodes, points []string
		for i := range 150 { // more than Milo takes in one request
			nodes, points = append(nodes, fmt.Sprint("n", i)), append(points, fmt.Sprint("oven/n", i))
			setUACount(t, server, nodes[i], 1)
		}
		must(t, server.Listen())
		daemon := startDaemon(t, sluice.Options{TOML: uaStream + uaSource("oven", server, "typo "+strings.Join(nodes, " "), uaPin(server.Identity), uaPatient)})
		all := awaitUACount(t, daemon, 1, points...)
		if got := all["oven/typo"]; len(got) != 1 || !got[0].isBad() || !strings.Contains(got[0].Reason, "BadNodeIdUnknown") {
			t.Errorf("the unknown node gave %v", got)
		}
		awaitStatus(t, daemon, "the problem", func(s sluice.Status) bool { return s.HasProblem("opcua oven", "typo", "BadNodeIdUnknown") })
		out, err := daemon.Run("doctor")
		wantExitCode(t, 1, err)
		if !strings.Contains(out, "typo") || !strings.Contains(out, "BadNodeIdUnknown") {
			t.Errorf("doctor does not name the point:\n%s", out)
		}
	})
}
