//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/guest"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// dataStartMiB is where every card in the field has its data, so no image may move it.
const dataStartMiB = 640

// openToDevices is the start of a config that admits the host's clients to a guest.
const openToDevices = `
[mqtt]
listen = ["tcp://0.0.0.0:1883"]

[auth]
allow_anonymous = true
`

// fromNotepad is text as Windows saves it.
func fromNotepad(text string) []byte {
	return []byte("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))
}

// awaitGuest waits until the daemon in a guest has a status that satisfies ok.
func awaitGuest(t *testing.T, machine *guest.Guest, what string, ok func(sluice.Status) bool) {
	t.Helper()
	must(t, machine.Await(what, func() error {
		out, err := machine.Run("sluice status --json --config /etc/sluice/sluice.toml")
		if err != nil {
			return err
		}
		var status sluice.Status
		if err := json.Unmarshal([]byte(out), &status); err != nil || !ok(status) {
			return fmt.Errorf("the status is %s", out)
		}
		return nil
	}))
}

// guestDelivers waits for a guest's backlog to go, and wants all that the fleet was told in Kafka.
func guestDelivers(t *testing.T, machine *guest.Guest, broker *kafka.Broker, fleet *load.Fleet, gateway string) {
	t.Helper()
	awaitGuest(t, machine, "the backlog to drain", func(s sluice.Status) bool { return len(s.Uplinks) > 0 && s.Backlog() == 0 })
	tally := fleet.Tally()
	must(t, kafka.Read(broker.Addr, "telemetry", func(record *kgo.Record) {
		tally.Add(record.Value)
		if id := kafka.Header(record, "sluice-id"); !strings.HasPrefix(id, gateway+"/") {
			t.Fatalf("the id %q is not of the gateway %s", id, gateway)
		}
	}))
	t.Logf("in Kafka: %+v", tally.Counts())
	must(t, tally.Counts().AtLeastOnce())
}

// applianceImage adds the Buildroot tree's package and overlay to a guest's system, and has the
// tree's own script make a card's image of it.
func applianceImage(t *testing.T, machine *guest.Guest) string {
	t.Helper()
	installBuildrootPackage(t, machine.Root, "SYSTEMD")
	shell(t, machine.Root, `
		cp -r "$1"/. .
		cp "$2" usr/lib/sysusers.d/sluice.conf
		sed -i s,/bin/bash,/bin/sh, etc/passwd`, inSource(t, "buildroot/board/overlay"), inSource(t, "systemd/sluice.sysusers"))
	// Buildroot enables whatever is installed.
	must(t, machine.Enable(strings.Fields(shell(t, machine.Root, "basename -a usr/lib/systemd/system/sluice*.service dropbear.service"))...))
	images := t.TempDir()
	must(t, machine.Squash(filepath.Join(images, "rootfs.squashfs")))
	return postImage(t, images, "qemu")
}

// Boots are slow, so one card goes through its whole life here.
func TestRelease_ApplianceDeliversAfterAPowerCutAndAReflash(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	broker.Link.Cut()
	machine := newGuest(t, guest.Options{
		Reach:      []string{broker.Link.Addr()},
		DeviceTree: [][]string{{"-t", "s", "/", "serial-number", "10000000C0FFEE42"}},
	})
	const gateway = "sluice-10000000c0ffee42"
	image := applianceImage(t, machine)
	flash := func(more map[string]string) {
		must(t, machine.FlashImage(image))
		must(t, machine.WriteFAT("sluice.toml", fromNotepad(openToDevices+`acl_file = "acl"`+forwarding("${BROKER}", "at_least_once", ""))))
		must(t, machine.WriteFAT("sluice.env", fromNotepad("BROKER="+broker.Link.Addr()+"\n")))
		must(t, machine.WriteFAT("ACL", fromNotepad("topic write factory/#\n")))
		for name, text := range more {
			must(t, machine.WriteFAT(name, fromNotepad(text)))
		}
	}
	boot := func() {
		must(t, machine.Boot())
		must(t, machine.Until("the services to start", "systemctl is-active sluice-report; systemctl is-active sluice"))
		wantText(t, inGuest(t, machine, "systemctl is-system-running --wait || systemctl --failed"), "running")
	}

	flash(map[string]string{"plant.network.txt": ""})
	boot()
	wantText(t, inGuest(t, machine, "cat /proc/mounts"), " / squashfs ro,", " /etc/sluice vfat ro,", "/dev/vda3 /var/lib/sluice ext4 rw,")
	inGuest(t, machine, "! pidof dropbear")
	before := dataMiB(t, machine)
	key := inGuest(t, machine, "dropbearkey -t ed25519 -f /var/data/laptop 2>&1 | grep ^ssh-; sync")

	fleet := load.NewFleet("factory", 4)
	run, err := fleet.Start(machine.MQTT, load.Options{InFlight: 20})
	must(t, err)
	must(t, machine.Await("2000 acks", func() error {
		if acked := fleet.Acked(); acked < 2000 {
			return fmt.Errorf("only %d came", acked)
		}
		return nil
	}))
	machine.Close() // in mid-flow
	must(t, run.Stop())

	report, err := machine.ReadFAT("sluice-check.txt")
	must(t, err)
	wantText(t, report, gateway+"\r\n", "Data partition: ok", "sluice.toml: ok", "rename it to plant.network")

	// The card is copied to a larger one, and that gets the system anew.
	must(t, os.Truncate(machine.Card(), 2<<30))
	flash(map[string]string{"authorized_keys": key, "plant.network": "[Match]\nName=eth1\n"})
	broker.Link.Restore()
	boot()
	guestDelivers(t, machine, broker, fleet, gateway)
	if after := dataMiB(t, machine); after < before+900 {
		t.Errorf("on a card with 1024 MiB more, the data partition went from %d MiB to %d", before, after)
	}

	t.Run("the card's other files are used", func(t *testing.T) {
		if got := inGuest(t, machine, "cat /run/systemd/network/10-plant.network"); got != "[Match]\nName=eth1\n" {
			t.Errorf("networkd is given %q", got)
		}
		wantText(t, inGuest(t, machine, "HOME=/tmp dbclient -y -i /var/data/laptop root@127.0.0.1 uname -n"), gateway+"\n")
	})
	t.Run("a bad config is explained on the card", func(t *testing.T) {
		wantText(t, inGuest(t, machine, `
			mount -o remount,rw /etc/sluice
			cp /etc/sluice/sluice.toml /tmp
			echo 'topik = "x"' >>/etc/sluice/sluice.toml
			systemctl restart sluice-report
			cat /etc/sluice/sluice-check.txt /proc/mounts
			mount --bind /tmp/sluice.toml /etc/sluice/sluice.toml`), "topik: unknown key", " /etc/sluice vfat ro,")
	})
	const unmount = "systemctl stop sluice-data dropbear; umount /var/lib/sluice /var/lib/systemd/timesync /var/data\n"
	t.Run("a wiped superblock is repaired, not formatted", func(t *testing.T) {
		inGuest(t, machine, unmount+"dd if=/dev/zero of=/dev/vda3 bs=4096 count=1 conv=fsync; systemctl start sluice")
		awaitGuest(t, machine, "the records to be back", func(s sluice.Status) bool { return s.Stream("telemetry").Records >= int64(fleet.Acked()) })
	})
	t.Run("without its partition Sluice does not start", func(t *testing.T) {
		wantText(t, inGuest(t, machine, unmount+`
			echo 1000MiB,100MiB | sfdisk --quiet --no-reread --no-tell-kernel -N 3 /dev/vda
			partx --update /dev/vda
			systemctl start sluice || systemctl restart sluice-report
			cat /etc/sluice/sluice-check.txt
			! pidof sluice`), "Data partition: FAILED", "/dev/vda3 is not Sluice's")
	})
}

// dataMiB returns the size of a guest's data filesystem, once it has checked where that starts.
func dataMiB(t *testing.T, machine *guest.Guest) int {
	t.Helper()
	fields := strings.Fields(inGuest(t, machine, "cat /sys/class/block/vda3/start; findmnt --noheadings --bytes --output SIZE /var/data"))
	if len(fields) != 2 || fields[0] != strconv.Itoa(dataStartMiB*2048) {
		t.Fatalf("the data partition's first sector and size are %v", fields)
	}
	size, err := strconv.Atoi(fields[1])
	must(t, err)
	return size >> 20
}
