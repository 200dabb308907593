//go:build system

package system

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestAnImportedGatewaySendsItsIntermediateAfterARenewalToo(t *testing.T) {
	t.Parallel()
	plant := newImportPlant(t)
	importIsolate(t)
	plant.write(t, "mosquitto.conf", "listener 8883\ncertfile line-server.crt\nkeyfile line-server.key\ncafile line-ca.crt\nallow_anonymous true\n")
	daemon, _, said := importGateway(t, filepath.Join(plant.dir, "mosquitto.conf"))
	if plant.login(t, "tls", "127.0.0.1:8883", "anonymous", map[string]bool{}) == nil {
		t.Fatalf("a device that knows only the root cannot connect; init said:\n%s", said)
	}

	// From here on the devices know only another root, so that the old chain cannot pass for the new.
	plant.issue(t, "line-server", "sub-ca", x509.Certificate{Subject: pkix.Name{CommonName: "gateway"}, DNSNames: []string{"gateway"}})
	plant.write(t, "line-ca.crt", plant.read(t, "sub-ca.crt"))
	plant.certificates["ca"] = plant.certificates["other-ca"]
	must(t, daemon.Await("the new chain", func() error {
		if plant.login(t, "tls", "127.0.0.1:8883", "anonymous", map[string]bool{}) == nil {
			return errors.New("the device cannot connect")
		}
		return nil
	}))
}

func TestAnImportReadsACipherListAsOpenSSLDoes(t *testing.T) {
	t.Parallel()
	plant, daemon := newImportPlant(t), newDaemon(t, sluice.Options{})
	all := config.OpenSSLDefaultCiphers()
	for _, list := range []string{
		"DEFAULT:!aNULL:!eNULL:!LOW:!EXPORT:!SSLv2:@STRENGTH", "DEFAULT@SECLEVEL=1", "HIGH:!SHA1:!kRSA", "EECDH+AESGCM:EDH+AESGCM", "ECDHE+aRSA,CHACHA20",
		"RSA:ECDSA:-AES128:+SHA:AES128-SHA", "TLSv1.2:!CBC", "TLSv1 SSLv3", "FIPS:!AES256", "!SHA256:ALL", "SHA384:MEDIUM:aECDSA+SHA256", "ECDH+AES:COMPLEMENTOFDEFAULT",
	} {
		names, err := process.Output(process.Command("openssl", "ciphers", list))
		must(t, err)
		want := slices.DeleteFunc(slices.Clone(all), func(name string) bool {
			return !slices.Contains(strings.Split(strings.TrimSpace(string(names)), ":"), name)
		})
		plant.write(t, "conf", "listener 8883\ncertfile server.crt\nkeyfile server.key\nciphers "+list)
		text, err := process.Output(daemon.CLI("init", "--config", "-", "--from-mosquitto", filepath.Join(plant.dir, "conf")))
		must(t, err)
		var got struct {
			MQTT struct {
				TLS struct {
					Ciphers []string
					Legacy  bool `toml:"legacy_ciphers"`
				}
			}
		}
		must(t, toml.Unmarshal(text, &got))
		if got.MQTT.TLS.Legacy {
			got.MQTT.TLS.Ciphers = all
		}
		if !slices.Equal(got.MQTT.TLS.Ciphers, want) {
			t.Errorf("%s gives %v; OpenSSL has %v", list, got.MQTT.TLS.Ciphers, want)
		}
	}
}

func TestDebiansMosquittoConfImportsWithNoDifference(t *testing.T) {
	t.Parallel()
	plant := newImportPlant(t)
	importIsolate(t)
	stock, err := os.ReadFile("/etc/mosquitto/mosquitto.conf")
	must(t, err)
	// Its folders become the test's, as the machine's may be in use.
	own := strings.NewReplacer("/etc/mosquitto", plant.dir, "/var/lib/mosquitto", plant.dir, "/run/mosquitto", plant.dir)
	plant.write(t, "mosquitto.conf", own.Replace(string(stock)))
	plant.write(t, "conf.d/README", "This is not a setting.\n")
	plant.write(t, "conf.d/plant.conf", "listener 1883\npassword_file "+plant.dir+"/passwd\n")
	_, _, said := importGateway(t, filepath.Join(plant.dir, "mosquitto.conf"))
	admits := func(who string) bool { return plant.login(t, "tcp", "127.0.0.1:1883", who, map[string]bool{}) != nil }
	if !strings.Contains(said, importNoChange) || !admits("press") || admits("anonymous") {
		t.Errorf("it should admit only accounts, and list no difference; init said:\n%s", said)
	}
}

func TestTheCommandsThatInitPrintsLetTheServiceReadItsFiles(t *testing.T) {
	t.Parallel()
	plant := newImportPlant(t)
	binary, err := hostBinary()
	must(t, err)
	const id = 61883
	plant.write(t, "users", fmt.Sprintf("root:x:0:0::/:/bin/sh\nsluice:x:%d:%[1]d::/:/bin/false\n", id))
	plant.write(t, "groups", fmt.Sprintf("root:x:0:\nsluice:x:%d:\n", id))
	plant.write(t, "private keys/server.key", plant.read(t, "server.key"))
	plant.write(t, "passwd", "Hall 2\n"+plant.read(t, "passwd"))
	plant.write(t, "conf", "listener 8883\ncertfile server.crt\nkeyfile private keys/server.key\npassword_file passwd\nacl_file acl\n")
	must(t, os.Chmod(filepath.Join(plant.dir, "server.crt"), 0o644))
	// The script has users of its own, and sees the plant's folder as /mnt, so that no command touches another.
	run := func(script string) (string, error) {
		const prepare = `mount --bind "$0" /mnt && cd /mnt && mount --bind users /etc/passwd && mount --bind groups /etc/group && sudo() { "$@"; } && `
		out, err := process.Command("unshare", "--mount", "sh", "-ec", prepare+script, plant.dir, binary).CombinedOutput()
		return string(out), err
	}
	said, err := run(`umask 022; "$1" init --from-mosquitto conf`)
	must(t, err)
	if !strings.Contains(said, "cannot read:") {
		t.Fatalf("init said:\n%s", said)
	}
	commands := regexp.MustCompile(`(?m)^  sudo .*`).FindAllString(said, -1)
	readAll := fmt.Sprintf("setpriv --reuid %d --regid %[1]d --clear-groups cat sluice.toml server.crt 'private keys/server.key' mosquitto-passwd acl", id)
	if _, err := run(readAll); err == nil || len(commands) != 4 { // two folders, the key and the ACL
		t.Fatalf("the files could be read from the start: %v; init said:\n%s", err == nil, said)
	}
	if out, err := run(strings.Join(commands, "\n") + "\n" + readAll); err != nil {
		t.Errorf("%v: %s\ninit said:\n%s", err, out, said)
	}
}
