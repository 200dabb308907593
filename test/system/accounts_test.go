//go:build system

package system

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// The same two files serve Sluice and Mosquitto, which must then agree.
func TestPasswordAndACLFilesMeanTheSameAsInMosquitto(t *testing.T) {
	t.Parallel()
	must(t, install.Programs("mosquitto", "mosquitto_pub"))
	dir := scratchDir(t)
	passwords, acl := filepath.Join(dir, "passwd"), filepath.Join(dir, "acl")
	must(t, os.WriteFile(acl, []byte(`
topic write public/#
user seven
topic write line 1/+
topic deny line 1/secret
user six
topic read line 1/#
topic mine
user ours
topic readwrite #
pattern write devices/%u/%c
`), 0o600))
	daemon := newDaemon(t, sluice.Options{TOML: fmt.Sprintf("[auth]\npassword_file = %q\nacl_file = %q", passwords, acl)})
	must(t, process.Run("mosquitto_passwd", "-c", "-b", passwords, "seven", "seven: ü"))
	must(t, process.Run("mosquitto_passwd", "-H", "sha512", "-b", passwords, "six", "six: ü"))
	edit := daemon.CLI("passwd", passwords, "ours")
	edit.Stdin = strings.NewReader("ours: ü\n")
	_, err := process.Output(edit)
	must(t, err)
	must(t, daemon.Start())
	mosquitto := bridgeAddr(t)
	startRemote(t, mosquitto, "password_file "+passwords+"\nacl_file "+acl)

	accepts := func(addr, account, password, topic string) bool {
		host, port, _ := net.SplitHostPort(addr)
		argv := []string{"mosquitto_pub", "-h", host, "-p", port, "-V", "5", "-q", "1", "-i", "c", "-n", "-t", topic}
		if account != "" {
			argv = append(argv, "-u", account, "-P", password)
		}
		complaint, err := process.Command(argv...).CombinedOutput()
		return err == nil && len(complaint) == 0
	}
	for account, want := range map[string]string{
		"":       "[public/a]",
		"seven":  "[line 1/a devices/seven/c]",
		"six":    "[mine]",
		"ours":   "[public/a line 1/a line 1/secret mine devices/seven/c devices/seven/d]",
		"nobody": "[]",
	} {
		for _, addr := range []string{mosquitto, daemon.Addr} {
			got := []string{}
			for _, topic := range []string{"public/a", "line 1/a", "line 1/secret", "mine", "devices/seven/c", "devices/seven/d", "$own"} {
				if accepts(addr, account, account+": ü", topic) {
					got = append(got, topic)
				}
			}
			if fmt.Sprint(got) != want || account != "" && accepts(addr, account, "wrong", "mine") {
				t.Errorf("%q may write %v at %s; Mosquitto is at %s", account, got, addr, mosquitto)
			}
		}
	}

	must(t, daemon.Signal(syscall.SIGHUP))
	must(t, daemon.Await("a reload", func() error {
		if log := process.LogTail(daemon.Log); !strings.Contains(log, "reloaded the config") {
			return fmt.Errorf("the log ends:\n%s", log)
		}
		return nil
	}))
}

func TestStartingAsTheWrongUserHarmsNothing(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, sluice.Options{TOML: "[streams.all]\nfilters = ['#']"})
	must(t, daemon.Stop())
	binary, err := hostBinary()
	must(t, err)
	dir := filepath.Dir(daemon.Config)
	must(t, process.Run("install", "-m", "755", binary, dir))
	must(t, process.Run("chown", "nobody", dir, daemon.Config, daemon.DataDir))
	out, err := process.Command("setpriv", "--reuid", "nobody", "--regid", "nogroup", "--clear-groups",
		filepath.Join(dir, filepath.Base(binary)), "run", "--config", daemon.Config).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "chown -R") {
		t.Errorf("%v\n%s", err, out)
	}
	if _, err := os.Stat(filepath.Join(daemon.DataDir, "state.db")); err != nil {
		t.Error(err)
	}
}
