//go:build system

package system

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/client"
	"github.com/sluice-mq/sluice/client/envelope"
	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestSealedMessageIsOpenedInKafkaByPython(t *testing.T) {
	t.Parallel()
	for _, pkg := range []string{"protobuf-compiler", "python3-protobuf", "python3-cryptography", "python3-confluent-kafka"} {
		must(t, install.Debian(pkg))
	}
	dir := scratchDir(t)
	keygen := filepath.Join(dir, "sluice-keygen")
	must(t, process.Run("env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-o", keygen, "../../client/envelope/cmd/sluice-keygen"))
	must(t, process.Run("protoc", "-I../../client/envelope", "--python_out="+dir, "envelope.proto"))
	// makeKey returns the files' path, less the extension.
	makeKey := func(a envelope.Address) string {
		out, err := process.Output(process.Command(keygen, "--dir", filepath.Join(dir, a.Application), a.System, a.Application))
		must(t, err)
		path, _, _ := strings.Cut(string(out), ".key ")
		return path
	}
	press := envelope.Address{System: "line-1", Application: "press"}
	robot := envelope.Address{System: "line-1", Application: "robot"}
	mes := envelope.Address{System: "cloud", Application: "mes"}
	makeKey(press) // the press is in mid-rotation, and the cloud knows only its new key
	pressKey, mesKey := makeKey(press), makeKey(mes)
	for _, peer := range []string{mesKey, makeKey(robot)} {
		must(t, process.Run("cp", peer+".pub", filepath.Dir(pressKey)))
	}
	keys, err := envelope.LoadKeys(filepath.Dir(pressKey))
	must(t, err)
	endpoint, err := envelope.New(envelope.Options{Address: press, Keys: keys})
	must(t, err)

	const secret = "force 41 kN at 80 °C"
	seal := func(to ...envelope.Address) []byte {
		data, err := endpoint.Seal(envelope.Message{Type: "recipe", Receivers: to, Body: []byte(secret)})
		must(t, err)
		return data
	}
	good := seal(robot, mes)
	payloads := [][]byte{good, good, bytes.Replace(seal(mes), []byte("recipe"), []byte("recall"), 1), seal(robot)}
	want := []string{"recipe from line-1/press: " + secret, "refused: replay", "refused: invalid", "skipped"}

	broker := startKafka(t)
	daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Link.Addr(), "exactly_once", "")})
	c, err := client.Open(t.Context(), "sluice://"+daemon.Addr, nil)
	must(t, err)
	defer c.Close()
	for _, payload := range payloads {
		must(t, c.Send(t.Context(), client.Message{Topic: "factory/press/recipe", Payload: payload}))
	}
	must(t, daemon.AwaitDrained())

	python := process.Command("/usr/bin/python3", "-B", "testdata/open_envelopes.py", broker.Addr, "telemetry", "4", mesKey+".key", pressKey+".pub")
	python.Env = append(os.Environ(), "PYTHONPATH="+dir, "PYTHONUTF8=1")
	out, err := process.Output(python)
	must(t, err)
	if got := strings.Split(strings.TrimSpace(string(out)), "\n"); !slices.Equal(got, want) {
		t.Errorf("Python said %q, want %q", got, want)
	}

	storedCopies := 0
	unread := func(where string, stored []byte) {
		storedCopies++
		if bytes.Contains(stored, []byte(secret)) {
			t.Errorf("%s has the plain text", where)
		}
	}
	must(t, kafka.Read(broker.Addr, "telemetry", func(r *kgo.Record) { unread("Kafka", r.Value) }))
	must(t, daemon.Stop())
	must(t, daemon.Export("telemetry", func(r sluice.Record) { unread("the gateway", r.Bytes()) }))
	if storedCopies != 2*len(payloads) {
		t.Errorf("the gateway and Kafka have %d records between them", storedCopies)
	}
}

// Sparkplug is read with protowire, which needs none of the runtime that generated code does.
func TestDaemonLinksNoProtobufRuntime(t *testing.T) {
	t.Parallel()
	out, err := process.Output(exec.Command("go", "list", "-deps", "github.com/sluice-mq/sluice/cmd/sluice"))
	must(t, err)
	linked := slices.DeleteFunc(strings.Fields(string(out)), func(name string) bool { return !strings.Contains(name, "protobuf") })
	const module = "google.golang.org/protobuf/"
	if want := []string{module + "internal/detrand", module + "internal/errors", module + "encoding/protowire"}; !slices.Equal(linked, want) {
		t.Errorf("the daemon links %q", linked)
	}
}
