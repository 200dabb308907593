//go:build system

package system

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func sparkplugPython(t *testing.T, script string) []string {
	t.Helper()
	python, err := install.Python("pysparkplug==0.6.1", "paho-mqtt==1.6.1", "protobuf==7.37.1")
	must(t, err)
	return []string{python, "testdata/sparkplug/" + script}
}

func sparkplugTahu(t *testing.T) []string {
	t.Helper()
	pom, err := os.ReadFile("testdata/sparkplug/pom.xml")
	must(t, err)
	jars, err := install.Jars("tahu", string(pom))
	must(t, err)
	return []string{"java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", jars, "testdata/sparkplug/Tahu.java"}
}

// sparkplugMessages runs a library's script, which gives two births, two data messages and a death.
func sparkplugMessages(t *testing.T, argv []string) (messages []paho.Publish) {
	t.Helper()
	out, err := process.Output(process.Command(argv...))
	must(t, err)
	for line := range strings.Lines(string(out)) {
		if words := strings.Fields(line); len(words) == 3 && words[0] == "message" {
			payload, err := hex.DecodeString(words[2])
			must(t, err)
			messages = append(messages, paho.Publish{Topic: words[1], Payload: payload})
		}
	}
	if len(messages) != 5 {
		t.Fatalf("the script printed:\n%s", out)
	}
	return messages
}

// sparkplugValues has each metric of the scripts, with its value in the birth and in the data.
func sparkplugValues() map[string][2]string {
	values := map[string][2]string{"uptime": {"1", "-2"}}
	for name, both := range map[string][2]string{
		"int8": {"127", "-128"}, "int16": {"32767", "-32768"}, "int32": {"2147483647", "-2147483648"}, "int64": {"9223372036854775807", "-9223372036854775808"},
		"uint8": {"0", "255"}, "uint16": {"0", "65535"}, "uint32": {"0", "4294967295"}, "uint64": {"0", "18446744073709551615"},
		"float": {"0.1", "-71.5"}, "double": {"0.1", "-1e+300"}, "boolean": {"true", "false"},
		"Line/string": {`""`, `"Müller"`}, "text": {`"a"`, `"b\n"`}, "uuid": {`"0-1"`, `"0-2"`}, "datetime": {"1000", "1798900000000"},
		"bytes": {`"AA=="`, `"AP8="`}, "file": {`"YQ=="`, `"YWJj"`}, "null": {"1", "null bad"},
		"int8s": {"[1]", "[-128,127]"}, "int16s": {"[1]", "[-32768,2]"}, "int32s": {"[1]", "[-2147483648,2]"}, "int64s": {"[1]", "[-9223372036854775808,2]"},
		"uint8s": {"[1]", "[255,2]"}, "uint16s": {"[1]", "[65535,2]"}, "uint32s": {"[1]", "[4294967295,2]"}, "uint64s": {"[1]", "[18446744073709551615,2]"},
		"floats": {"[1]", "[0.1,-2]"}, "doubles": {"[1]", "[0.1,-2]"}, "booleans": {"[true]", "[false,true,true,false,false,false,false,false,true]"},
		"strings": {`["a"]`, `["b","","ü"]`}, "datetimes": {"[1000]", "[1798900000000,2000]"},
	} {
		values["press/"+name] = both
	}
	return values
}

// sparkplugReading gives a reading's value, with its quality unless that is good.
func sparkplugReading(t *testing.T, payload []byte) (value string, ms int64) {
	t.Helper()
	var r struct {
		Value   json.RawMessage
		Quality string
		Ms      int64 `json:"timestamp_ms"`
	}
	must(t, json.Unmarshal(payload, &r))
	return strings.TrimSuffix(fmt.Sprintf("%s %s", r.Value, r.Quality), " good"), r.Ms
}

// sparkplugAwait takes readings until the named metric has this one.
func sparkplugAwait(t *testing.T, c *accessClient, name, want string) {
	t.Helper()
	for {
		p := c.next()
		if got, _ := sparkplugReading(t, p.Payload); p.Topic == "plant/hall/edge/"+name && got == want {
			return
		}
	}
}

func TestSparkplugLibrariesDecodeAcrossAPowerCut(t *testing.T) {
	t.Parallel()
	t.Run("Tahu", func(t *testing.T) {
		values := sparkplugValues()
		values["press/dataset"] = [2]string{`{"columns":["n","s"],"rows":[[1,"x"]]}`, `{"columns":["n","s"],"rows":[[-1,"y"]]}`}
		values["press/motor/rpm"], values["press/stale"] = [2]string{"1", "-900"}, [2]string{"1", "2 uncertain"}
		sparkplugAcrossCuts(t, sparkplugMessages(t, sparkplugTahu(t)), values)
	})
	t.Run("pysparkplug", func(t *testing.T) {
		sparkplugAcrossCuts(t, sparkplugMessages(t, sparkplugPython(t, "messages.py")), sparkplugValues())
	})
}

// sparkplugAcrossCuts cuts the power as soon as births at QoS 1 are acknowledged, and once births at QoS 0 are decoded and synced.
func sparkplugAcrossCuts(t *testing.T, messages []paho.Publish, values map[string][2]string) {
	volume := newDisk(t, 256<<20)
	for qos := range byte(2) {
		daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, fmt.Sprint("data", qos)), TOML: `
[sparkplug]
[streams.plant]
filters = ["plant/#"]
max_size = "16MiB"
[streams.originals]
filters = ["spBv1.0/#"]
max_size = "16MiB"
`})
		send := func(c *accessClient, qos byte, messages ...paho.Publish) {
			for _, m := range messages {
				m.QoS = qos
				_, err := c.Publish(context.Background(), &m)
				must(t, err)
			}
		}
		client := accessLogin{id: "before"}.connect(t, daemon).subscribe("plant/#")
		send(client, qos, messages[:2]...)
		if qos == 0 {
			sparkplugWant(t, client, values, 0)
			must(t, client.publish("spBv1.0/STATE/host", `{"online":true}`)) // its ack covers all before it, however slow the disk
		}
		cutPower(t, volume, daemon)
		must(t, daemon.Start())

		client = accessLogin{id: "after"}.connect(t, daemon).subscribe("plant/#")
		send(client, 1, messages[2:4]...)
		sparkplugWant(t, client, values, 1)
		send(client, 1, messages[4])
		for unseen := maps.Clone(values); len(unseen) > 0; {
			p := client.next()
			if got, _ := sparkplugReading(t, p.Payload); got != "null bad" {
				t.Fatalf("after the death, %s is %s", p.Topic, p.Payload)
			}
			delete(unseen, strings.TrimPrefix(p.Topic, "plant/hall/edge/"))
		}
		if status := awaitStatus(t, daemon, "a status", func(sluice.Status) bool { return true }); status.HasProblem("parkplug") {
			t.Errorf("%q", status.Problems)
		}
		must(t, daemon.Stop())

		var originals, stored []string
		must(t, daemon.Export("originals", func(r sluice.Record) { originals = append(originals, r.Topic+string(r.Bytes())) }))
		for _, m := range messages[2*(1-qos):] { // a power cut may take births at QoS 0
			if !slices.Contains(originals, m.Topic+string(m.Payload)) {
				t.Errorf("the Stream lacks the original on %s", m.Topic)
			}
		}
		must(t, daemon.Export("plant", func(r sluice.Record) {
			value, _ := sparkplugReading(t, r.Bytes())
			stored = append(stored, r.Topic+" "+value)
		}))
		for name, both := range values {
			if !slices.Contains(stored, "plant/hall/edge/"+name+" "+both[1]) {
				t.Errorf("the Stream lacks the reading of %s", name)
			}
		}
	}
}

// sparkplugWant takes a reading of each metric from the births (0) or the data (1), which the scripts give different times.
func sparkplugWant(t *testing.T, c *accessClient, values map[string][2]string, which int) {
	t.Helper()
	for unseen := maps.Clone(values); len(unseen) > 0; {
		p := c.next()
		name := strings.TrimPrefix(p.Topic, "plant/hall/edge/")
		got, ms := sparkplugReading(t, p.Payload)
		if name == "bdSeq" || ms != int64(1000*(1+which)) {
			continue
		}
		if want := unseen[name][which]; got != want {
			t.Fatalf("%s is %s; want %q", p.Topic, p.Payload, want)
		}
		delete(unseen, name)
	}
}

func TestSparkplugEdgeNodeWithAWillAnACLAndReloads(t *testing.T) {
	t.Parallel()
	argv := sparkplugPython(t, "edge_node.py")
	const rest = "[auth]\npassword_file = 'passwd'\nacl_file = 'acl'\n[streams.all]\nfilters = ['#']\n"
	daemon := newDaemon(t, sluice.Options{TOML: rest})
	accessAccounts(t, daemon, "edge", "host")
	accessWrite(t, daemon, "acl", "user edge\ntopic readwrite spBv1.0/#\nuser host\ntopic readwrite #\ntopic readwrite $sparkplug/certificates/#\n")
	must(t, daemon.Start())
	must(t, daemon.Configure(rest+"[sparkplug]\nretain = true\nrebirth = true\n"))
	accessRun(t, daemon, "reload")

	host := accessLogin{account: "host", id: "host"}.connect(t, daemon).subscribe("plant/#")
	start := func() *process.Process {
		node, err := process.Start(filepath.Join(scratchDir(t), "log"), append(argv, daemon.Addr)...)
		must(t, err)
		t.Cleanup(node.Kill)
		sparkplugAwait(t, host, "press/force", "-5")
		return node
	}
	start().Kill()
	sparkplugAwait(t, host, "press/force", "null bad")
	start()

	const certificate = "$sparkplug/certificates/spBv1.0/hall/DBIRTH/edge/press"
	late := accessLogin{account: "host", id: "late"}.connect(t, daemon).subscribe(certificate)
	if got := late.next(); !got.Retain || !strings.Contains(string(got.Payload), "force") {
		t.Errorf("the certificate is %v", got)
	}
	if late.publish(certificate, "forged") == nil {
		t.Error("a client has published a certificate")
	}

	commands := accessLogin{account: "host", id: "commands"}.connect(t, daemon).subscribe("spBv1.0/+/NCMD/+")
	must(t, host.publish("spBv1.0/hall/NDATA/unborn", "\x12\x04\x10\x09\x50\x01")) // alias 9 is 1
	if got := commands.next(); got.Topic != "spBv1.0/hall/NCMD/unborn" || !strings.Contains(string(got.Payload), "Node Control/Rebirth") {
		t.Errorf("the command is %v", got)
	}
	awaitStatus(t, daemon, "the problem", func(s sluice.Status) bool { return s.HasProblem("without a new birth", "hall/unborn") })
	accessAwaitOutput(t, daemon, "the last dead letter, in stream routes.dead: alias 9 is unknown", "status")
	accessAwaitOutput(t, daemon, "alias 9 is unknown", "tail", "--stream", "routes.dead", "--no-follow")

	must(t, daemon.Configure(rest))
	accessRun(t, daemon, "reload")
	sparkplugAwait(t, host, "press/force", "null bad")
	for len(late.next().Payload) > 0 { // until the certificate is cleared
		continue
	}
	must(t, daemon.Stop())
	must(t, daemon.Export("all", func(r sluice.Record) {
		if strings.HasPrefix(r.Topic, "$") {
			t.Errorf("a Stream of # has %s", r.Topic)
		}
	}))
}
