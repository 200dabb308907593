//go:build system

package system

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/disk"
	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A pythonLine is testdata/no_room.py at work.
type pythonLine struct {
	// read waits for its next line, and goOn ends the pause after that.
	read func() string
	goOn func()
}

func startPythonLine(t *testing.T, daemon *sluice.Daemon) pythonLine {
	t.Helper()
	must(t, install.Programs("mosquitto_pub", "mosquitto_sub"))
	_, port, _ := net.SplitHostPort(daemon.Addr)
	cmd := process.Command(pythonWithPaho(t), "-B", "testdata/no_room.py", port)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { in.Close(); _ = cmd.Wait() }) // it then runs to its end, and stops its own clients
	lines := bufio.NewReader(out)
	return pythonLine{
		read: func() string {
			line, err := lines.ReadString('\n')
			if err != nil {
				t.Fatalf("%v: %s", cmd.Wait(), &stderr)
			}
			return line
		},
		goOn: func() { fmt.Fprintln(in) },
	}
}

// wantLineToGoOn has the line meet a fault, and compares the Stream with its acks after a power cut.
func wantLineToGoOn(t *testing.T, volume *disk.Disk, daemon *sluice.Daemon, begin, mend func() error) {
	t.Helper()
	line := startPythonLine(t, daemon)
	line.read()
	must(t, begin())
	line.goOn()
	line.read()
	_, err := daemon.Run("status", "--check")
	wantExitCode(t, 1, err)
	must(t, mend())
	line.goOn()
	var acked map[string][]string
	must(t, json.Unmarshal([]byte(line.read()), &acked))

	cutPower(t, volume, daemon)
	stored := map[string][]string{}
	must(t, daemon.Export("telemetry", func(r sluice.Record) {
		device, _, _ := strings.Cut(r.Payload, ":")
		stored[device] = append(stored[device], r.Payload)
	}))
	for device, payloads := range acked {
		if !slices.Equal(stored[device], payloads) {
			t.Errorf("%s has %d acks, and the Stream has of it %d: %.300q", device, len(payloads), len(stored[device]), strings.Join(stored[device], " "))
		}
	}
}

func TestTheLineGoesOnWithAFullStream(t *testing.T) {
	t.Parallel()
	volume, broker := newDisk(t, 96<<20), startKafka(t)
	broker.Link.Cut()
	daemon := startDaemon(t, sluice.Options{
		DataDir: filepath.Join(volume.Dir, "data"), TOML: forwarding(broker.Link.Addr(), "at_least_once", `max_size = "8MiB"`),
	})
	fleet := load.NewFleet("factory", 1)
	for _, size := range []int{4000, load.MinSize} {
		run := startLoad(t, fleet, daemon, load.Options{InFlight: 16, Size: size, V5: true})
		awaitMore(t, daemon, 20, "refusals", fleet.Refused)
		must(t, run.Finish())
	}
	wantLineToGoOn(t, volume, daemon, func() error { return nil }, func() error { broker.Link.Restore(); return nil })
}

func TestTheLineGoesOnWithADiskThatTakesNothing(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"full", "read-only from the start", "read-only while running"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			volume := newDisk(t, 96<<20)
			daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: "[streams.telemetry]\nfilters = ['factory/#']"})
			begin, mend := volume.Protect, volume.Unprotect
			switch fault {
			case "full":
				begin, mend = func() error { return fillDisk(volume, daemon) }, volume.Free
			case "read-only from the start":
				must(t, daemon.Stop())
				must(t, volume.MountReadOnly())
				must(t, daemon.Start())
				begin, mend = func() error { return nil }, volume.MountWritable
			}
			wantLineToGoOn(t, volume, daemon, begin, mend)
		})
	}
}

// fillDisk waits until the daemon has noticed, since until then it may use what its segments have preallocated.
func fillDisk(volume *disk.Disk, daemon *sluice.Daemon) error {
	if err := volume.Fill(0); err != nil {
		return err
	}
	_, err := daemon.AwaitStatus("the disk to be full", func(s sluice.Status) bool { return !s.Healthy })
	return err
}
