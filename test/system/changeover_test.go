//go:build system

package system

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

const changeoverConf = `user root
per_listener_settings true
persistence true
persistence_location {dir}/
set_tcp_nodelay true

listener {machines} 127.0.0.1
allow_anonymous true
mount_point factory/

listener {office} 127.0.0.1
certfile {dir}/server.crt
keyfile {dir}/server.key
password_file {dir}/passwd
acl_file {dir}/office.acl

listener {devices} 127.0.0.1
certfile {dir}/server.crt
keyfile {dir}/server.key
cafile {dir}/ca.crt
require_certificate true
use_identity_as_username true
acl_file {dir}/devices.acl

connection cloud
address 127.0.0.1:{remote}
remote_clientid line-1
topic factory/orders/# out 1 "" site/
topic plans/# in 1
`

// A changeoverSite is a gateway that runs Mosquitto, with stand-ins for its folders and for systemd.
type changeoverSite struct {
	importPlant
	t         *testing.T
	addrs     map[string]string
	mosquitto *process.Process
	daemon    *sluice.Daemon
	// whileDown is called between one broker's stop and the next one's start.
	whileDown func()
}

func (s *changeoverSite) fill(text string) string {
	for name, addr := range s.addrs {
		_, port, _ := net.SplitHostPort(addr)
		text = strings.ReplaceAll(text, "{"+name+"}", port)
	}
	return strings.ReplaceAll(text, "{dir}", s.dir)
}

func (s *changeoverSite) systemctl(command string) {
	t := s.t
	t.Helper()
	switch command {
	case "enable --now mosquitto":
		mosquitto, err := process.Start(filepath.Join(s.dir, "log"), "mosquitto", "-c", filepath.Join(s.dir, "mosquitto.conf"))
		must(t, err)
		t.Cleanup(mosquitto.Kill)
		must(t, mosquitto.Await("Mosquitto", func() error { return loopback.Answers(s.addrs["devices"]) }))
		s.mosquitto = mosquitto
	case "disable --now mosquitto":
		must(t, s.mosquitto.Stop())
		s.whileDown()
	case "enable --now sluice":
		must(t, s.daemon.Start())
	case "disable --now sluice":
		if s.daemon.Process != nil {
			must(t, s.daemon.Stop())
		}
	default:
		t.Fatalf("there is no stand-in for systemctl %s", command)
	}
}

// follow runs the commands under a heading of the docs, and returns what they printed.
func (s *changeoverSite) follow(heading string) (printed string) {
	t := s.t
	t.Helper()
	page, err := os.ReadFile("../../docs/mosquitto.md")
	must(t, err)
	_, section, _ := strings.Cut(string(page), heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	paths := strings.NewReplacer("/etc/mosquitto", s.dir, "/etc/sluice", filepath.Dir(s.daemon.Config),
		"sluice init ", s.daemon.CLI().Path+" init --data-dir "+s.daemon.DataDir+" ", "sluice ", s.daemon.CLI().Path+" ")
	inBlock, commands := false, 0
	for line := range strings.Lines(section) {
		line = strings.TrimPrefix(strings.TrimSpace(line), "sudo ")
		if strings.HasPrefix(line, "```") {
			inBlock = !inBlock
		} else if rest, isService := strings.CutPrefix(line, "systemctl "); inBlock && isService {
			s.systemctl(rest)
			commands++
		} else if inBlock {
			out, err := process.Command("sh", "-c", paths.Replace(line)).CombinedOutput()
			printed += string(out)
			if err != nil {
				t.Fatalf("%s: %v\n%s", line, err, out)
			}
		}
	}
	if commands == 0 {
		t.Fatalf("the docs have no commands under %s", heading)
	}
	return printed
}

// changeoverLogins are the ways in which clients connect, as arguments of mosquitto_pub and mosquitto_sub.
var changeoverLogins = map[string]string{
	"machine":          "-p {machines} -V 31",
	"mes":              "-p {office} --cafile {dir}/ca.crt --insecure -u mes -P secret",
	"press":            "-p {devices} --cafile {dir}/ca.crt --insecure --cert {dir}/press.crt --key {dir}/press.key -V 5",
	"remote":           "-p {remote}",
	"wrong password":   "-p {office} --cafile {dir}/ca.crt --insecure -u mes -P guess",
	"no password":      "-p {office} --cafile {dir}/ca.crt --insecure",
	"no certificate":   "-p {devices} --cafile {dir}/ca.crt --insecure -u mes -P secret",
	"other CA's":       "-p {devices} --cafile {dir}/ca.crt --insecure --cert {dir}/visitor.crt --key {dir}/visitor.key",
	"press's password": "-p {office} --cafile {dir}/ca.crt --insecure -u press -P secret -V 5",
}

// run returns the lines that a client printed, and whether it succeeded.
func (s *changeoverSite) run(program, who, args string) ([]string, bool) {
	s.t.Helper()
	argv := strings.Fields(s.fill(fmt.Sprintf("%s -h 127.0.0.1 %s %s", program, changeoverLogins[who], args)))
	out, err := process.Command(argv...).CombinedOutput()
	if !errors.As(err, new(*exec.ExitError)) {
		must(s.t, err)
	}
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' }), err == nil
}

func (s *changeoverSite) mustRun(program, who, args string) []string {
	s.t.Helper()
	if program == "mosquitto_sub" {
		args += fmt.Sprintf(" -W %.0f", wait.Timeout.Seconds())
	}
	lines, ok := s.run(program, who, args)
	if !ok {
		s.t.Fatalf("%s as %s with %s failed: %q", program, who, args, lines)
	}
	return lines
}

// The persistent sessions. Those that come back give a filter that matches nothing, so all that they get is by their stored ones.
const (
	screenSession = "-i screen -c -q 1"
	mesSession    = "-i mes-1 -c -q 2"
	pressSession  = "-i press-1 -c -q 1 -x 3600"
	cloudSession  = "-i cloud -c -q 1"
)

// newChangeoverSite returns one whose Mosquitto holds retained messages, sessions that are away, and a backlog for a remote that is down.
func newChangeoverSite(t *testing.T) *changeoverSite {
	must(t, install.Programs("mosquitto_pub", "mosquitto_sub"))
	s := &changeoverSite{importPlant: newImportPlant(t), t: t, addrs: map[string]string{}, daemon: newDaemon(t, sluice.Options{})}
	for _, name := range []string{"machines", "office", "devices", "remote"} {
		s.addrs[name] = bridgeAddr(t)
	}
	s.daemon.Addr = s.addrs["machines"]
	s.write(t, "mosquitto.conf", s.fill(changeoverConf))
	s.write(t, "office.acl", "user mes\ntopic readwrite #\ntopic deny factory/orders/secret\n")
	s.write(t, "devices.acl", "pattern readwrite devices/%u/#\n")

	remoteConf := "persistence true\npersistence_location " + scratchDir(t) + "/"
	remote := startRemote(t, s.addrs["remote"], remoteConf)
	s.mustRun("mosquitto_sub", "remote", cloudSession+" -t site/# -E")
	s.mustRun("mosquitto_pub", "remote", "-q 1 -r -t plans/today -m 400")
	must(t, remote.Stop())
	s.whileDown = func() { startRemote(t, s.addrs["remote"], remoteConf) }

	s.systemctl("enable --now mosquitto")
	s.mustRun("mosquitto_sub", "mes", mesSession+" -t factory/orders/# -E")
	s.mustRun("mosquitto_sub", "machine", screenSession+" -t orders/# -E")
	s.mustRun("mosquitto_sub", "press", pressSession+" -t devices/press/jobs -D subscribe subscription-identifier 7 -E")
	s.mustRun("mosquitto_pub", "machine", "-q 1 -r -t state/oven -m hot")
	s.mustRun("mosquitto_pub", "press", "-q 1 -r -t devices/press/state -m idle -D publish content-type text -D publish user-property shift late")
	for _, order := range []string{"a", "secret", "b"} {
		s.mustRun("mosquitto_pub", "machine", "-q 2 -t orders/"+order+" -m before")
	}
	s.mustRun("mosquitto_pub", "mes", "-q 1 -t devices/press/jobs -m before")
	return s
}

// observe has each client come back, and lists all that it is told.
func (s *changeoverSite) observe() (seen []string) {
	note := func(who string, lines ...string) {
		for _, line := range lines {
			seen = append(seen, who+": "+line)
		}
	}
	for _, who := range []string{"wrong password", "no password"} {
		answer, _ := s.run("mosquitto_pub", who, "-q 1 -t factory/orders/forged -m x")
		note(who, answer[:min(len(answer), 1)]...)
	}
	for _, who := range []string{"no certificate", "other CA's"} { // how a client words a failed handshake depends on timing
		_, admitted := s.run("mosquitto_pub", who, "-q 1 -t factory/orders/forged -m x")
		note(who, fmt.Sprint("admitted ", admitted))
	}
	for _, who := range []string{"press", "press's password"} {
		note(who, s.mustRun("mosquitto_pub", who, "-q 1 -t factory/orders/forged -m x")[0])
	}
	s.mustRun("mosquitto_pub", "machine", "-q 2 -t orders/secret -m after")
	s.mustRun("mosquitto_pub", "machine", "-q 2 -t orders/last -m after")
	s.mustRun("mosquitto_pub", "mes", "-q 1 -t devices/press/jobs -m after")

	const format = " -F %t=%p,qos=%q,retained=%r"
	note("screen", s.mustRun("mosquitto_sub", "machine", screenSession+" -t none -C 5"+format)...)
	note("mes", s.mustRun("mosquitto_sub", "mes", mesSession+" -t none -C 3"+format)...)
	note("press", s.mustRun("mosquitto_sub", "press", pressSession+" -t devices/press/none -C 2"+format+",id=%S")...)
	note("cloud", s.mustRun("mosquitto_sub", "remote", cloudSession+" -t none -C 5"+format)...)
	note("machine", s.mustRun("mosquitto_sub", "machine", "-q 1 -t # -C 1"+format)...)
	note("press", s.mustRun("mosquitto_sub", "press", "-q 1 -t devices/press/# -C 1"+format+",%C,%P")...)
	note("mes", s.mustRun("mosquitto_sub", "mes", "-t plans/# -C 1 -F %t=%p")...)
	return seen
}

func TestChangeoverByTheDocsIsToClientsLikeARestart(t *testing.T) {
	t.Parallel()
	orders := func(who, prefix string, qos int, names ...string) (lines []string) {
		for _, name := range names {
			lines = append(lines, fmt.Sprintf("%s: %sorders/%s,qos=%d,retained=0", who, prefix, name, qos))
		}
		return lines
	}
	all := []string{"a=before", "secret=before", "b=before", "secret=after", "last=after"}
	want := slices.Concat(
		[]string{
			"wrong password: Connection error: Connection Refused: not authorised.", "no password: Connection error: Connection Refused: not authorised.",
			"no certificate: admitted false", "other CA's: admitted false",
			"press: Warning: Publish 1 failed: Not authorized.", "press's password: Warning: Publish 1 failed: Not authorized.",
		},
		orders("screen", "", 1, all...),
		orders("mes", "factory/", 2, "a=before", "b=before", "last=after"),
		[]string{"press: devices/press/jobs=before,qos=1,retained=0,id=7", "press: devices/press/jobs=after,qos=1,retained=0,id=7"},
		orders("cloud", "site/factory/", 1, all...),
		[]string{"machine: state/oven=hot,qos=1,retained=1", "press: devices/press/state=idle,qos=1,retained=1,text,shift:late", "mes: plans/today=400"},
	)
	t.Run("Mosquitto restarts", func(t *testing.T) {
		s := newChangeoverSite(t)
		s.systemctl("disable --now mosquitto")
		s.systemctl("enable --now mosquitto")
		seen := s.observe()
		// Mosquitto 2.0.11 fails to take the mount point off what it sends. Later versions do, as Sluice does.
		unmount := strings.NewReplacer("screen: factory/", "screen: ", "machine: factory/", "machine: ")
		for i := range seen {
			seen[i] = unmount.Replace(seen[i])
		}
		wantList(t, "what the clients are told", seen, want)
	})
	t.Run("Sluice takes over", func(t *testing.T) {
		s := newChangeoverSite(t)
		printed := s.follow("# Moving from Mosquitto")
		for _, text := range []string{"next: do not start Sluice yet. Stop Mosquitto, and then run:\n  sluice import", "2 retained messages, 3 sessions, 3 subscriptions, 6 waiting messages, 3 messages for bridges"} {
			if !strings.Contains(printed, text) || strings.Contains(printed, "Not imported") {
				t.Fatalf("the commands should say %q and leave nothing out:\n%s", text, printed)
			}
		}
		wantList(t, "what the clients are told", s.observe(), want)
		s.follow("## The way back")
		wantList(t, "Mosquitto's session", s.mustRun("mosquitto_sub", "mes", mesSession+" -t none -C 1 -v"), []string{"factory/orders/a before"})
	})
}
