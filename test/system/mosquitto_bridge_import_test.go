//go:build system

package system

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

const importedTopicLines = `topic line/# out 1
topic +/temp out 0 sensors/ plants/1/ # no QoS needed
topic alarms/# OUT 2 "" plants/1/
topic "" out 1 status plants/1/health
topic # both 1 shared/ common/
topic orders/# in 2 "" dispatch/
topic news/# in 1
topic news/urgent/# in 1 loud/
topic clock in
`

func TestAnImportedBridgeCarriesWhatMosquittosDid(t *testing.T) {
	t.Parallel()
	must(t, install.Programs("mosquitto"))
	for version, more := range map[string]string{"mqttv311": "", "mqttv31": "notification_topic links/1", "mqttv50": "bridge_outgoing_retain false"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			p := importPlant{scratchDir(t), map[string]tls.Certificate{}}
			p.issue(t, "ca", "", x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, IsCA: true, KeyUsage: x509.KeyUsageCertSign})
			p.issue(t, "hq", "ca", x509.Certificate{Subject: pkix.Name{CommonName: "127.0.0.1"}})
			p.issue(t, "line", "ca", x509.Certificate{Subject: pkix.Name{CommonName: "line"}})
			const password = "s3cret #1 ${X}"
			must(t, process.Run("mosquitto_passwd", "-b", "-c", p.dir+"/passwd", "line-1", password))
			hq, secure := bridgeAddr(t), bridgeAddr(t)
			host, port, _ := net.SplitHostPort(secure)
			startRemote(t, hq, fmt.Sprintf("listener %s %s\ncafile %[3]s/ca.crt\ncertfile %[3]s/hq.crt\nkeyfile %[3]s/hq.key\n"+
				"require_certificate true\npassword_file %[3]s/passwd\nlog_dest file %[3]s/hq.log", port, host, p.dir))

			// The ACL binds neither broker's bridge.
			daemon := newDaemon(t, sluice.Options{})
			p.write(t, "acl", "topic #\ntopic read $SYS/#\nuser confined\ntopic nothing\n")
			block := fmt.Sprintf("acl_file %[1]s/acl\nconnection hq\naddress %[2]s\nbridge_protocol_version %[3]s\nkeepalive_interval 30\n"+
				"remote_username line-1\nremote_password %[4]s\nlocal_username confined\n"+
				"bridge_cafile %[1]s/ca.crt\nbridge_certfile %[1]s/line.crt\nbridge_keyfile %[1]s/line.key\n%[5]s\n", p.dir, secure, version, password, more)
			machine, _ := os.Hostname()
			state := "$SYS/broker/connection/" + machine + ".hq/state"
			if version == "mqttv31" {
				state = "links/1"
			}
			here, there, notices := bridgeEnd{t, daemon.Addr}, bridgeEnd{t, hq}, startRecorder(t, hq, state)
			awaitNotices := func(want string) {
				t.Helper()
				must(t, wait.Until("the notices "+want, func() error {
					if got := strings.ReplaceAll(strings.Join(notices.until(t, state+"=1"), ""), state+"=", ""); got != want {
						return fmt.Errorf("they are %s", got)
					}
					return nil
				}))
			}
			// exchange sends the same messages at both ends, and lists what crossed.
			exchange := func(round string) string {
				t.Helper()
				awaitRetained(t, state, state+"=1", here)
				hereSaw, thereSaw := startRecorder(t, daemon.Addr, "#"), startRecorder(t, hq, "#")
				tagged := func(topics string) string { return strings.ReplaceAll(topics+" ", " ", "="+round+" ") }
				here.send(1, false, tagged("line/a line private sensors/oven/temp sensors/oven/speed alarms/fire status status/x shared/x orders/own"))
				here.send(1, true, tagged("line/kept shared/ours line/end"))
				thereSaw.until(t, "line/end="+round) // so the bridge has subscribed
				there.send(1, false, tagged("dispatch/orders/7 dispatch/other news/a news/urgent/b clock common/y line/theirs"))
				there.send(1, true, tagged("common/theirs news/end"))
				here.send(1, false, tagged("line/last"))
				for _, atMostOnce := range []struct {
					saw  *recorder
					last string
				}{{hereSaw, "clock"}, {thereSaw, "plants/1/oven/temp"}, {thereSaw, "line/last"}, {hereSaw, "news/end"}} {
					atMostOnce.saw.until(t, atMostOnce.last+"="+round)
				}
				var crossed []string
				for where, list := range map[string][]string{
					"here ": hereSaw.until(t, "news/end="+round), "there ": thereSaw.until(t, "line/last="+round),
					"retained here ": strings.Fields(here.retained("#")), "retained there ": strings.Fields(there.retained("#")),
				} {
					for _, message := range list {
						if topic, ours := strings.CutSuffix(message, "="+round); ours && where+topic != "here line/last" {
							crossed = append(crossed, where+topic)
						}
					}
				}
				// Mosquitto sends a copy for each filter that overlaps, or one for all, by its version and the protocol's.
				return strings.Join(slices.DeleteFunc(slices.Sorted(slices.Values(crossed)), func(s string) bool { return strings.HasSuffix(s, "urgent/b") }), "\n") +
					fmt.Sprint("\n", slices.Contains(crossed, "here loud/news/urgent/b"), slices.Contains(crossed, "here news/urgent/b"))
			}

			original := startRemote(t, daemon.Addr, block+importedTopicLines)
			want := exchange("first")
			must(t, original.Stop())
			awaitNotices("10")
			there.send(2, false, "dispatch/orders/8=waiting")

			localHost, localPort, _ := net.SplitHostPort(daemon.Addr)
			p.write(t, "mosquitto.conf", fmt.Sprintf("allow_anonymous true\nlistener %s %s\n%s", localPort, localHost, block+importedTopicLines))
			must(t, os.Remove(daemon.Config))
			said, err := daemon.CLI("init", "--config", daemon.Config, "--from-mosquitto", p.dir+"/mosquitto.conf").CombinedOutput()
			must(t, err)
			text, err := os.ReadFile(daemon.Config)
			must(t, err)
			secret, err := os.Stat(filepath.Join(filepath.Dir(daemon.Config), "bridge-hq.password"))
			must(t, err)
			if strings.Contains(string(said)+string(text), "s3cret") || secret.Mode()&0o007 != 0 {
				t.Errorf("the password's file has the mode %v, and init said:\n%s", secret.Mode(), said)
			}
			text = regexp.MustCompile(`(?m)^(# )?data_dir = .*$`).ReplaceAllLiteral(text, fmt.Appendf(nil, "data_dir = %q", daemon.DataDir))
			must(t, os.WriteFile(daemon.Config, text, 0o600))
			must(t, daemon.Start())
			awaitNotices("101")
			if got := exchange("second"); got != want {
				t.Errorf("Sluice's bridge carried:\n%s\n\nand Mosquitto's:\n%s", got, want)
			}

			// An MQTT 5 bridge of Mosquitto 2.0 has no session while it is down.
			kept := streamOf(t, daemon, "telemetry")
			if slices.Contains(kept, "orders/8=waiting") == (version == "mqttv50") {
				t.Errorf("the Stream has %q", kept)
			}
			awaitNotices("1010")
			must(t, daemon.Start())
			awaitNotices("10101")
			daemon.Kill()
			awaitNotices("101010")
			logins := regexp.MustCompile(`New (\w+) connected from \S+ as (\S+\.hq \(p\d), c\d(, k30, u'line-1')`).FindAllStringSubmatch(p.read(t, "hq.log"), -1)
			if len(logins) != 3 || !slices.Equal(logins[0][1:], logins[1][1:]) {
				t.Errorf("the remote saw the logins %q", logins)
			}
		})
	}
}
