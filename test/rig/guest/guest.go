// Package guest boots an emulated arm64 machine with 256 MiB, systemd and a read-only root.
//
// A test calls New, adds its files to Root, then calls Flash and Boot. The guest's network is
// closed, except for the loopback ports named in Options.
package guest

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"

	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
)

// Options describe a machine.
type Options struct {
	// Reach lists servers of the test, each as 127.0.0.1:port. The guest finds them at the same
	// address, so a Kafka broker's advertised one holds there too.
	Reach []string
	// DataDisk adds an ext4 disk, mounted on /var/lib/sluice. Otherwise all of /var is in memory.
	DataDisk bool
	// Writable lets the root be changed, in memory, as a package manager needs.
	Writable bool
	// Flags are added to QEMU's.
	Flags []string
	// DeviceTree holds edits to the machine's device tree, each the arguments of one fdtput
	// without the file: {"-t", "s", "/", "serial-number", "1234"}.
	DeviceTree [][]string
}

// Guest is one machine, whose disks and addresses outlast its boots.
type Guest struct {
	*process.Process // QEMU, of the latest boot; Kill is a power cut

	Root string // the folder that Flash makes the root of
	MQTT string // host:port on the host that leads to port 1883 of the guest
	Log  string // path of the console, with the journal and QEMU's own output, of all boots

	dir, base   string
	options     Options
	shell, qemu *channel
}

// New prepares a machine in dir, whose path must be short enough for Unix sockets.
func New(dir string, options Options) (*Guest, error) {
	g := &Guest{dir: dir, options: options, Root: filepath.Join(dir, "root"), Log: filepath.Join(dir, "console.log")}
	var err error
	if g.base, err = base(); err != nil {
		return nil, err
	}
	if g.MQTT, err = loopback.Addr(); err != nil {
		return nil, err
	}
	steps := [][]string{
		{"cp", "-a", filepath.Join(g.base, "root"), g.Root},
		slices.Concat(machine, []string{"-machine", "dumpdtb=" + g.path("dumped"), "-nic", "none"}),
		// The dump is padded, and QEMU doubles it on loading, past the 2 MiB that the kernel takes.
		{"dtc", "--quiet", "-I", "dtb", "-O", "dtb", "-o", g.path("dtb"), g.path("dumped")},
	}
	for _, edit := range options.DeviceTree {
		steps = append(steps, slices.Concat([]string{"fdtput", g.path("dtb")}, edit))
	}
	if options.DataDisk {
		steps = append(steps, []string{"mkfs.ext4", "-q", "-b", "4096", g.path("data"), "512M"})
	}
	if err := runAll(steps...); err != nil {
		return nil, err
	}
	for _, addr := range options.Reach {
		if err := g.relay(addr); err != nil {
			return nil, err
		}
	}
	return g, nil
}

var machine = []string{"qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a53", "-m", "256", "-nodefaults", "-display", "none"}

// hostAlias is where QEMU offers the servers of Options.Reach.
const hostAlias = "10.0.2.100"

// relay has the guest's own loopback lead on to hostAlias.
func (g *Guest) relay(addr string) error {
	host, port, err := net.SplitHostPort(addr)
	if err != nil || host != "127.0.0.1" {
		return fmt.Errorf("a guest may reach only 127.0.0.1:port, not %q", addr)
	}
	unit := "rig-relay-" + port
	for name, content := range map[string]string{
		unit + ".socket":  fmt.Sprintf("[Socket]\nListenStream=%s\n[Install]\nWantedBy=sockets.target\n", addr),
		unit + ".service": fmt.Sprintf("[Service]\nExecStart=/usr/lib/systemd/systemd-socket-proxyd %s:%s\n", hostAlias, port),
	} {
		if err := g.Write("/etc/systemd/system/"+name, content, 0o644); err != nil {
			return err
		}
	}
	return g.Enable(unit + ".socket")
}

// Boot powers the machine on and waits until it takes commands. Its services may still be starting.
func (g *Guest) Boot() (err error) {
	g.Close()
	if g.Process, err = process.Start(g.Log, g.argv()...); err != nil {
		return err
	}
	if g.shell, err = g.dial("shell"); err != nil {
		return err
	}
	if g.qemu, err = g.dial("qmp"); err != nil {
		return err
	}
	if _, err := g.QMP("qmp_capabilities", nil); err != nil {
		return err
	}
	if _, err := g.shell.until("ready\n"); err != nil {
		return fmt.Errorf("waiting for the guest to boot: %w\n%s", err, process.LogTail(g.Log))
	}
	return nil
}

func (g *Guest) argv() []string {
	network := "user,id=net,restrict=on,hostfwd=tcp:" + g.MQTT + "-:1883"
	for _, addr := range g.options.Reach {
		host, port, _ := net.SplitHostPort(addr) // checked by relay
		// Only a command gives each connection of the guest one of its own on the host. Its
		// complaints would go to the guest as data.
		network += fmt.Sprintf(",guestfwd=tcp:%s:%s-cmd:sh -c 'exec busybox nc %s %[2]s 2>/dev/null'", hostAlias, port, host)
	}
	kernel := "console=ttyAMA0 quiet panic=-1 cryptomgr.notests systemd.show_status=false systemd.journald.forward_to_console=1"
	if g.options.Writable {
		kernel += " writable=1"
	}
	argv := slices.Concat(machine, []string{
		"-kernel", filepath.Join(g.base, "kernel"), "-initrd", filepath.Join(g.base, "initramfs"),
		"-dtb", g.path("dtb"), "-append", kernel, "-no-reboot", "-serial", "stdio",
		"-qmp", "unix:" + g.path("qmp") + ",server=on,wait=off",
		"-chardev", "socket,id=shell,server=on,wait=off,path=" + g.path("shell"),
		"-device", "virtio-serial-device", "-device", "virtserialport,chardev=shell",
		"-netdev", network, "-device", "virtio-net-device,netdev=net",
	})
	// The kernel names these in reverse order, so the card comes last to be vda.
	disks := []string{"card"}
	if g.options.DataDisk {
		disks = []string{"data", "card"}
	}
	for _, disk := range disks {
		argv = append(argv, "-drive", fmt.Sprintf("if=none,format=raw,id=%s,file=%s", disk, g.path(disk)), "-device", "virtio-blk-device,drive="+disk)
	}
	return append(argv, g.options.Flags...)
}

// Close cuts the power if it is on. Whatever the guest has not synced is lost.
func (g *Guest) Close() {
	g.Kill()
	for _, c := range []*channel{g.shell, g.qemu} {
		if c != nil {
			c.conn.Close()
		}
	}
}

func (g *Guest) path(name string) string { return filepath.Join(g.dir, name) }
