//go:build system

package system

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/install"
)

// systemd matches each DeviceAllow with the lines of /proc/devices, or takes it for a major number.
// The guest's test shows that for one adapter.
func TestUnitAllowsSerialPortsAndNoOtherNewDevice(t *testing.T) {
	t.Parallel()
	rules := regexp.MustCompile(`(?m)^DeviceAllow=char-(\S+) rw$`).FindAllStringSubmatch(systemdFile(t, "sluice.service"), -1)
	allows := func(driver string) bool {
		return slices.ContainsFunc(rules, func(rule []string) bool {
			matches, err := path.Match(rule[1], driver)
			must(t, err)
			return matches
		})
	}
	for _, driver := range strings.Fields("ttyS ttyAMA ttymxc ttyO ttySC ttyLP ttySTM ttyPS ttyTHS ttyUSB ttyACM 166 188") {
		if !allows(driver) {
			t.Errorf("%s is denied", driver)
		}
	}
	for _, driver := range strings.Fields("mem tty /dev/tty /dev/console ttyprintk vcs misc input i2c spi mtd usb_device watchdog rtc") {
		if allows(driver) {
			t.Errorf("%s is allowed", driver)
		}
	}
}

func TestServiceUserJoinsDialoutWhetherOrNotItExists(t *testing.T) {
	t.Parallel()
	must(t, install.Debian("systemd"))
	for groups, want := range map[string]string{"root:x:0:": `\d+:sluice`, "dialout:x:20:pi": "20:pi,sluice"} {
		after := shell(t, t.TempDir(), `mkdir etc; echo "$1" >etc/group; systemd-sysusers --root="$PWD" "$2"; cat etc/group`,
			groups, inSource(t, "systemd/sluice.sysusers"))
		if !regexp.MustCompile(`(?m)^dialout:x:` + want + `$`).MatchString(after) {
			t.Errorf("from %s the groups became:\n%s", groups, after)
		}
	}
}

// Plain files stand for the ports.
func TestInitScriptOpensUpOnlySerialPortsThatAreFree(t *testing.T) {
	t.Parallel()
	script, err := os.ReadFile(inSource(t, "packaging/sluice.init"))
	must(t, err)
	function := regexp.MustCompile(`(?ms)^open_serial_ports\(\) \{$.*?^\}$`).Find(script)
	dir := t.TempDir()
	inDir := strings.NewReplacer("/sys/class/tty/console/active", "consoles", "/dev/", "dev/")
	must(t, os.WriteFile(filepath.Join(dir, "function"), []byte(inDir.Replace(string(function))), 0o644))
	got := shell(t, dir, `
		echo tty0 ttyS0 >consoles
		mkdir dev
		for port in tty1 ttyS0 ttyS1 ttyS2 ttyUSB10 ttymxc3 ttyprintk; do install -m 600 /dev/null dev/$port; done
		chgrp tty dev/ttyS2
		. ./function
		open_serial_ports
		find dev -type f -group dialout -perm 660 | LC_ALL=C sort; find dev -type f -perm 600 ! -group dialout | wc -l`)
	if want := "dev/ttyS1 dev/ttyUSB10 dev/ttymxc3 4"; strings.Join(strings.Fields(got), " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
