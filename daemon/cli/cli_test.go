package cli

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/daemon"
)

type outcome struct {
	code           int
	stdout, stderr string
}

func sluice(t *testing.T, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	code := Main(t.Context(), args, Process{Stdout: &stdout, Stderr: &stderr})
	return outcome{code, stdout.String(), stderr.String()}
}

// expect checks the exit code, and that each text is somewhere in the output.
func (o outcome) expect(t *testing.T, code int, texts ...string) outcome {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(o.stdout+o.stderr, text) {
			t.Errorf("the output lacks %q", text)
		}
	}
	if o.code != code || t.Failed() {
		t.Fatalf("exit code %d, want %d\n%s%s", o.code, code, o.stdout, o.stderr)
	}
	return o
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const testConfig = `
[gateway]
id = "line-1"
data_dir = "data"
[mqtt]
listen = ["tcp://127.0.0.1:0"]
[streams.telemetry]
filters = ["factory/#"]
max_size = "8MiB"
`

func writeConfig(t *testing.T, dir, text string) string {
	t.Helper()
	path := filepath.Join(dir, "sluice.toml")
	must(t, os.MkdirAll(dir, 0o750))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// start runs the daemon until stop, which returns how it ended.
func start(t *testing.T, config string) (status daemon.Status, stop func() outcome) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan outcome, 1)
	go func() {
		var log bytes.Buffer
		code := Main(ctx, []string{"run", "--config", config}, Process{Stderr: &log})
		ended <- outcome{code: code, stderr: log.String()}
	}()
	stop = sync.OnceValue(func() outcome { cancel(); return <-ended })
	t.Cleanup(func() { stop() })
	for {
		if s, err := askStatus(t, config); err == nil {
			return *s, stop
		}
		if len(ended) > 0 {
			t.Fatalf("it did not start: %s", stop().stderr)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// askStatus is for polling, where building the parser each time would take most of the tests' time.
func askStatus(t *testing.T, config string) (*daemon.Status, error) {
	return liveFlags{folderFlags: folderFlags{configFlag: configFlag{config}}}.status(t.Context())
}

func TestUsage(t *testing.T) {
	sluice(t).expect(t, 0, "run", "status", "export")
	sluice(t, "statsu").expect(t, exitUsage, `did you mean "status"`)
	sluice(t, "help", "pub").expect(t, 0, "--retain")
	sluice(t, "pub", "a", "-5.2").expect(t, exitUsage, "put -- before")
	sluice(t, "--config", "gone.toml", "check").expect(t, 1, "gone.toml: no such file")
	sluice(t, "--version").expect(t, 0, "storage format 2")
	sluice(t, "version").expect(t, 0, "commit", "storage format 2")
}

func TestCheckNamesFileLineKeyAndRemedy(t *testing.T) {
	dir := t.TempDir()
	sluice(t, "check", "--config", writeConfig(t, dir, "\ufeff"+strings.ReplaceAll(testConfig, "\n", "\r\n"))).expect(t, 0, "ok")
	bad := writeConfig(t, dir, strings.Replace(testConfig, "max_size", "max_sise", 1))
	for _, command := range []string{"check", "run"} {
		sluice(t, command, "--config", bad).expect(t, 1, "sluice.toml:9: streams.telemetry.max_sise: unknown key; did you mean max_size?")
	}
}

func TestDaemonRunsAloneAndRecordsItsLife(t *testing.T) {
	// A socket's path may not be as long as this.
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	config := writeConfig(t, dir, testConfig)
	sluice(t, "status", "--config", config).expect(t, 1, "not running")

	status, stop := start(t, config)
	if !status.Healthy || status.Gateway != "line-1" || status.Messages.Published != 0 {
		t.Errorf("the status is %+v", status)
	}
	sluice(t, "status", "--config", config).expect(t, 0, "line-1", "telemetry")
	sluice(t, "run", "--config", config).expect(t, 1, "another sluice is using it")
	sluice(t, "verify", "--config", config).expect(t, 1, "stop it first")
	stop().expect(t, 0)

	_, stop = start(t, writeConfig(t, dir, testConfig+"shards = 2\n"))
	stop().expect(t, 0)
	var kinds []string
	for _, e := range linesOf(t, sluice(t, "export", "--config", config, "--stream", "sluice.ledger").expect(t, 0)) {
		kinds = append(kinds, strings.TrimPrefix(e.Topic, "$SYS/sluice/events/"))
	}
	if got := strings.Join(kinds, " "); got != "start stop start config stop" {
		t.Errorf("the ledger has %s", got)
	}
}
