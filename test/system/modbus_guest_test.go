//go:build system

package system

import (
	"os"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/guest"
	"github.com/sluice-mq/sluice/test/rig/plc"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// QEMU's USB serial adapter leads to pymodbus. Its driver is not loaded when the unit starts.
func TestRelease_UnitReadsModbusThroughAnAdapterThatIsPluggedInLater(t *testing.T) {
	t.Parallel()
	server := startPLC(t, plc.Pymodbus, plc.RTUOverTCP, plc.Units{1: {{Table: "holding", Type: "float32", Value: 71.5}}})
	binary, err := sluice.CrossBuild(scratchDir(t), "arm64")
	must(t, err)
	program, err := os.ReadFile(binary)
	must(t, err)
	b := &board{t: t, Guest: newGuest(t, guest.Options{DataDisk: true, Flags: []string{
		"-device", "qemu-xhci", "-chardev", "socket,id=line,host=" + strings.Replace(server.Addr, ":", ",port=", 1),
	}})}
	must(t, b.Write("/usr/bin/sluice", string(program), 0o755))
	for path, text := range map[string]string{
		"/usr/lib/systemd/system/sluice.service": systemdFile(t, "sluice.service"),
		"/usr/lib/sysusers.d/sluice.conf":        systemdFile(t, "sluice.sysusers"),
		"/etc/sluice/sluice.toml": `
[streams.readings]
filters = ["modbus/#"]
max_size = "64MiB"

[modbus.press]
url = "rtu:///dev/ttyUSB0"
timeout = "10s"
points = [{ name = "temp", holding = 0, type = "float32" }]
`,
	} {
		must(t, b.Write(path, text, 0o644))
	}
	must(t, b.Enable("sluice.service"))
	must(t, b.Flash())
	must(t, b.Boot())
	const status = "sluice status --config /etc/sluice/sluice.toml"
	b.run("systemctl start sluice; ! grep ttyUSB /proc/devices")
	must(t, b.Until("a problem", status+" | grep 'modbus press is down'"))

	_, err = b.QMP("device_add", map[string]any{"driver": "usb-serial", "chardev": "line"})
	must(t, err)
	must(t, b.Until("a reading", `sluice tail --stream readings --no-follow --config /etc/sluice/sluice.toml | grep -F 71.5`))
	b.expect("systemctl show sluice -p NRestarts", "NRestarts=0")
}
