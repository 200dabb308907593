//go:build system

package system

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A wholeBroker has every kind of listener and of Destination.
type wholeBroker struct {
	*sluice.Daemon
	ca    string
	ports map[string]string // by scheme
}

func startWholeBroker(t *testing.T) *wholeBroker {
	t.Helper()
	set, err := certs.New(scratchDir(t))
	must(t, err)
	b := &wholeBroker{ca: set.CA, ports: map[string]string{}}
	b.Daemon = newDaemon(t, sluice.Options{TOML: fmt.Sprintf(`
[mqtt.tls]
cert_file = %q
key_file = %q

[streams.plant]
filters = ["plant/#"]

[tables.state]
filters = ["plant/+/state"]
`, set.Server.Cert, set.Server.Key)})
	_, b.ports["tcp"], _ = net.SplitHostPort(b.Addr)
	listen := "listen = ["
	for _, scheme := range []string{"tls", "ws", "wss"} {
		addr, err := loopback.Addr()
		must(t, err)
		_, b.ports[scheme], _ = net.SplitHostPort(addr)
		listen += fmt.Sprintf("%q, ", scheme+"://"+addr)
	}
	config, err := os.ReadFile(b.Config)
	must(t, err)
	must(t, os.WriteFile(b.Config, bytes.Replace(config, []byte("listen = ["), []byte(listen), 1), 0o600))
	must(t, b.Start())
	return b
}

func pythonWithPaho(t *testing.T) string {
	t.Helper()
	// Debian's Python is named in full, since another on the PATH would not see Debian's packages.
	const python = "/usr/bin/python3"
	if process.Run(python, "-c", "import paho.mqtt") != nil {
		must(t, install.Debian("python3-paho-mqtt"))
	}
	return python
}

func TestPythonPaho(t *testing.T) {
	t.Parallel()
	b := startWholeBroker(t)
	must(t, process.Run(pythonWithPaho(t), "-B", "testdata/mqtt_paho.py", b.ca, b.ports["tcp"], b.ports["tls"], b.ports["ws"], b.ports["wss"]))
}

func TestMosquittoClientsUseTheWholeBroker(t *testing.T) {
	t.Parallel()
	must(t, install.Programs("mosquitto_pub", "mosquitto_sub"))
	b := startWholeBroker(t)
	run := func(line, want string) {
		t.Helper()
		program, args, _ := strings.Cut(line, " ")
		argv := []string{"mosquitto_" + program, "-h", "127.0.0.1", "-p", b.ports["tcp"]}
		if strings.Contains(args, "--cafile") {
			argv[len(argv)-1] = b.ports["tls"]
		}
		if program == "sub" {
			argv = append(argv, "-W", "30")
		}
		out, err := process.Output(process.Command(append(argv, strings.Fields(args)...)...))
		if got := strings.Join(strings.Fields(string(out)), " "); err != nil || got != want {
			t.Fatalf("%s: got %q (%v), want %q", line, got, err, want)
		}
	}
	run("sub -c -i screen -q 2 -t plant/# -E", "")
	run("sub -q 1 -t $queue/subid/t/# -E", "")
	for i, version := range []string{"mqttv31", "mqttv311", "mqttv5"} {
		run(fmt.Sprintf("pub -V %s -q 2 -t plant/%d/state -m %[1]s", version, i), "")
	}
	run("pub --cafile "+b.ca+" -q 1 -r -t status -m up", "")
	run("pub -q 1 -t t/0 -m job", "")

	b.Kill()
	must(t, b.Start())
	run("sub -c -i screen -q 2 -t plant/# -C 3", "mqttv31 mqttv311 mqttv5")
	run("sub -t # -C 1 -F %t,%r,%p", "status,1,up")
	run("sub -V 5 -q 1 -t $queue/subid/t/# -D subscribe subscription-identifier 42 -C 1 -F %t,%S,%p", "t/0,42,job")
	run("sub -V 5 -t $stream/plant -D subscribe user-property stream-offset earliest -C 2", "mqttv31 mqttv311")
	run("sub -V 5 -t $stream/plant -D subscribe user-property sluice-offset 2 -C 1", "mqttv5")
	run("sub -t $table/state/plant/1/# -C 1 -v", "plant/1/state mqttv311")
	run("sub -t $SYS/broker/clients/maximum -C 1 -F %r", "1")
}
