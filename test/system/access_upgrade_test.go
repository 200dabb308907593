//go:build system

package system

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// upgradeUnattended runs the last release once, and then this version on the same files.
func upgradeUnattended(t *testing.T, daemon *sluice.Daemon) {
	t.Helper()
	released, err := releasedBinary()
	must(t, err)
	binary, err := hostBinary()
	must(t, err)
	daemon.UseBinary(released)
	must(t, daemon.Start())
	accessRun(t, daemon, "reload") // it has kept its last good copy by then
	must(t, daemon.Stop())
	daemon.UseBinary(binary)
	must(t, daemon.Start())
}

func TestAnUpgradeServesDevicesThoughItRefusesALineOfTheAccountFiles(t *testing.T) {
	t.Parallel()
	daemon := newDaemon(t, sluice.Options{TOML: ownerPasswords + "acl_file = 'acl'"})
	accessAccounts(t, daemon, "press")
	entry, err := os.ReadFile(filepath.Join(filepath.Dir(daemon.Config), "passwd"))
	must(t, err)
	accessWrite(t, daemon, "passwd", string(entry)+"M\xfcller-"+string(entry))
	accessWrite(t, daemon, "acl", "user press\ntopic write press/#\nuser M\xfcller\ntopic write #\n")
	upgradeUnattended(t, daemon)

	awaitStatus(t, daemon, "the line to be named", func(s sluice.Status) bool { return s.HasProblem("not UTF-8") })
	press := accessLogin{account: "press"}.connect(t, daemon)
	must(t, press.publish("press/state", "on"))
	if press.publish("oven/state", "on") == nil {
		t.Error("the rights under the refused line went to the account before it")
	}
}

func TestAnUpgradeServesDevicesThoughItRefusesAListInTheCAFile(t *testing.T) {
	t.Parallel()
	p := newRevocationPlant(t)
	good, stolen := p.must(p.root.Device("good")), p.must(p.root.Device("stolen"))
	retired := p.must(certs.NewRoot(scratchDir(t), "retired"))
	accessWrite(t, p.Daemon, "ca.pem", p.root.PEM()+p.list(retired).PEM()+p.list(p.root, stolen).PEM())
	p.configure("")
	upgradeUnattended(t, p.Daemon)

	awaitStatus(t, p.Daemon, "the list to be named", func(s sluice.Status) bool { return s.HasProblem("no certificate in client_ca_file signed") })
	p.wantAdmitted(true, p.tlsOf(good))
	p.wantAdmitted(false, p.tlsOf(stolen))
}
