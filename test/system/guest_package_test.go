//go:build system

package system

import (
	"testing"

	"github.com/sluice-mq/sluice/test/rig/guest"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// The .deb and then the .ipk share a guest, and a backlog that must outlast them both.
func TestRelease_PackagesKeepConfigAndBacklog(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	broker.Link.Cut()
	machine := newGuest(t, guest.Options{Reach: []string{broker.Link.Addr()}, DataDisk: true, Writable: true})
	newer := t.TempDir()
	must(t, makePackages(newer, "VERSION=v1.2.4", "ARCHES=arm64"))
	// There is no opkg to be had, so the .ipk is unpacked here and its scripts are called as opkg does.
	shell(t, machine.Root, `
		mkdir -p srv/ipk/data
		cp "$1.deb" srv/old.deb
		cp "$2"/*.deb srv/new.deb
		tar -xzOf "$1.ipk" ./data.tar.gz | tar -xz -C srv/ipk/data
		tar -xzOf "$1.ipk" ./control.tar.gz | tar -xz -C srv/ipk`, released(t, "sluice_1.2.3_arm64"), newer)
	config := "[gateway]\nid = \"${GATEWAY}\"\n" + openToDevices + forwarding(broker.Link.Addr(), "at_least_once", "")
	must(t, machine.Write("/srv/sluice.toml", config, 0o644))
	must(t, machine.Write("/srv/sluice.env", "# Who this is.\r\nGATEWAY = \"line-7\" \r\nUNUSED=$(touch /tmp/ran)\r\n", 0o644))
	must(t, machine.Flash())
	must(t, machine.Boot())

	fleet := load.NewFleet("factory", 4)
	publish := func() { must(t, fleet.Publish(machine.MQTT, load.Options{Each: 100, InFlight: 20})) }
	holdsAll := func(s sluice.Status) bool { return s.Backlog() == fleet.Acked() }
	const (
		configure = "cp /srv/sluice.toml /srv/sluice.env /etc/sluice\n"
		version   = `/proc/$(pidof sluice)/exe version; `
	)

	// Installed, it runs on the config that it came with, as its own user.
	wantText(t, inGuest(t, machine, `
		mkdir -p /var/lib/dpkg /var/log
		dpkg --install /srv/old.deb
		systemctl is-enabled sluice
		stat -c 'user %U' /proc/$(pidof sluice)
		stat -c 'config %a %G' /etc/sluice
		id -Gn sluice | grep -w dialout
		`+version+configure+"systemctl restart sluice"), "enabled\n", "user sluice\n", "config 750 sluice\n", "v1.2.3")
	publish()

	wantText(t, inGuest(t, machine, "dpkg --install /srv/new.deb; cmp /srv/sluice.toml /etc/sluice/sluice.toml; "+version), "v1.2.4")
	awaitGuest(t, machine, "the backlog to outlast an upgrade", holdsAll)
	publish()

	inGuest(t, machine, "dpkg --remove sluice; test ! -e /usr/bin/sluice; ! pidof sluice")
	inGuest(t, machine, "dpkg --install /srv/new.deb")
	awaitGuest(t, machine, "the backlog to outlast a removal", holdsAll)
	broker.Link.Restore()
	guestDelivers(t, machine, broker, fleet, "line-7")
	broker.Link.Cut()
	publish()
	inGuest(t, machine, `
		dpkg --purge sluice
		test ! -e /etc/sluice/sluice.toml
		test ! -L /etc/systemd/system/multi-user.target.wants/sluice.service
		! pidof sluice`)

	// From here on the guest passes for a system with BusyBox's init and tools.
	inGuest(t, machine, `
		userdel sluice
		mount -t tmpfs none /run/systemd
		rm /usr/bin/systemctl /usr/bin/systemd-sysusers
		for tool in start-stop-daemon setsid logger; do ln -sf /usr/bin/busybox "$(command -v $tool)"; done
		ln -s /run /var/run 2>/dev/null || true
		cp -a /srv/ipk/data/* /
		`+configure+"/srv/ipk/postinst configure")
	healthy := func(s sluice.Status) bool { return s.Healthy }
	awaitGuest(t, machine, "the init script to start the daemon", healthy)
	publish()
	wantText(t, inGuest(t, machine, `
		test ! -e /tmp/ran
		id -Gn sluice | grep -w gpio | grep -w dialout
		mknod -m 600 /dev/ttyUSB7 c 188 7
		pid=$(cat /var/run/sluice.pid)
		stat -c 'user %U' /proc/$pid
		/etc/init.d/sluice start
		/etc/init.d/sluice reload
		kill -KILL $pid`), "user sluice\n")
	awaitGuest(t, machine, "a killed daemon to be started again", healthy)
	must(t, machine.Until("a new serial port to be opened up", "stat -c '%a %G' /dev/ttyUSB7 | grep -x '660 dialout'"))
	broker.Link.Restore()
	guestDelivers(t, machine, broker, fleet, "line-7")
	inGuest(t, machine, `
		/srv/ipk/prerm remove
		/srv/ipk/postrm remove
		flock -n /var/run/sluice.lock true
		test -s /var/lib/sluice/state.db
		! pidof sluice`)
}
