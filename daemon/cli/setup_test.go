package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/daemon/config"
)

func typing(t *testing.T, input string, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	code := Main(t.Context(), args, Process{Stdin: strings.NewReader(input), Stdout: &stdout, Stderr: &stderr})
	return outcome{code, stdout.String(), stderr.String()}
}

func TestPasswdEditsAFileThatTheConfigLoads(t *testing.T) {
	t.Chdir(t.TempDir())
	typing(t, "one\r\n", "passwd", "real", "press").expect(t, 0, "added press")
	must(t, os.Symlink("real", "passwd"))
	must(t, os.Chmod("real", 0o604))
	typing(t, "two", "passwd", "passwd", "mes").expect(t, 0, "added mes")
	typing(t, " three \n", "passwd", "passwd", "mes").expect(t, 0, "changed")
	typing(t, "x", "passwd", "passwd", "gone").expect(t, 0)
	sluice(t, "passwd", "--delete", "passwd", "gone").expect(t, 0, "removed")

	sluice(t, "passwd", "--delete", "passwd", "gone").expect(t, 1, "no account gone")
	typing(t, "\n", "passwd", "passwd", "mes").expect(t, 1, "empty")
	typing(t, "x", "passwd", "passwd", "a:b").expect(t, 1, "colon")
	file := writeConfig(t, ".", testConfig+"[auth]\npassword_file = 'real'")
	typing(t, "x", "passwd", file, "mes").expect(t, 1, "expected NAME:HASH")

	c, err := config.Load(file)
	must(t, err)
	got := c.Policy().Passwords
	if len(got) != 2 || !got["press"].Matches([]byte("one")) || !got["mes"].Matches([]byte(" three ")) {
		t.Errorf("the accounts are %v", got)
	}
	if info, err := os.Stat("real"); err != nil || info.Mode().Perm() != 0o604 {
		t.Errorf("the file is %v, %v", info, err)
	}
}

func TestInitWritesAConfigThatLoadsAndKeepsAnother(t *testing.T) {
	t.Chdir(t.TempDir())
	sluice(t, "init").expect(t, 0, "wrote sluice.toml")
	if o := sluice(t, "check", "-c", "sluice.toml").expect(t, 0); o.stderr != "" {
		t.Error(o.stderr)
	}
	sluice(t, "init").expect(t, 1, "exists already")
}

func TestInitCarriesOverMosquittosSettings(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.Mkdir("conf.d", 0o700))
	for name, text := range map[string]string{
		"mosquitto.conf":    "\ufeff# old\r\nlog_type all\r\nport 1884\r\ninclude_dir conf.d\r\nacl_file my 'acl' ${X}\r\n",
		"conf.d/a.conf":     "listener 9001 ::1\nprotocol websockets\nallow_anonymous true\npassword_file ../passwd",
		"conf.d/b.conf":     "listener 1885\npsk_hint plant\nallow_anonymous false\nconnection up\nremote_password hunter2\n",
		"conf.d/c.conf.old": "listener 1",
		"passwd":            "",
		"my 'acl' ${X}":     "",
	} {
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
	o := sluice(t, "init", "--from-mosquitto", "mosquitto.conf").
		expect(t, 0, "not needed in Sluice: log_type", "b.conf:1: listener", "No device can connect to port 1885", "b.conf:4: connection")
	if strings.Contains(o.stderr, "hunter2") {
		t.Error("it showed a password")
	}
	c, err := config.Load("sluice.toml")
	must(t, err)
	if l := c.MQTT.Listen; len(l) != 2 || l[0].String() != "tcp://0.0.0.0:1884" || l[1].String() != "ws://[::1]:9001" {
		t.Errorf("the listeners are %v", l)
	}
	if a := c.Auth; *a.AllowAnonymous || filepath.Base(string(a.PasswordFile)) != "passwd" || filepath.Base(string(a.ACLFile)) != "my 'acl' ${X}" {
		t.Errorf("auth is %+v", a)
	}
}

func TestThePreviewOfAnImportSaysWhatTheRealRunDoes(t *testing.T) {
	for conf, want := range map[string]string{
		"listener 1\npassword_file /mosquitto/config/passwd": "No device can connect until the config is mended",
		"listener 1":                       "will refuse every client",
		"listener 1\npassword_file headed": "no device would behave differently",
	} {
		t.Chdir(t.TempDir())
		t.Setenv("TMPDIR", t.TempDir())
		must(t, os.WriteFile("headed", []byte("Hall 2\n"), 0o600))
		must(t, os.WriteFile("conf", []byte(conf), 0o600))
		for _, config := range []string{"-", "sluice.toml"} {
			sluice(t, "init", "-c", config, "--from-mosquitto", "conf").expect(t, 0, want)
		}
		if left, _ := os.ReadDir(os.TempDir()); len(left) > 0 {
			t.Errorf("the preview left %v", left)
		}
	}
}

func TestInitNeverOpensWhatMosquittoKeptShut(t *testing.T) {
	t.Chdir(t.TempDir())
	const each = "per_listener_settings true\n"
	for text, want := range map[string][]string{
		"listener 1 127.0.0.1\npassword_file p":                                               {"allow_anonymous = false"},
		"listener 1\nlistener 2\nallow_anonymous true":                                        {"\nallow_anonymous = true", "['tcp://0.0.0.0:1', 'tcp://0.0.0.0:2']"},
		each + "listener 1\nallow_anonymous true\nlistener 2":                                 {"[auth]\nallow_anonymous = false", ":1']\nallow_anonymous = true", "no device would behave differently"},
		each + "listener 1\nlistener 2\nallow_anonymous true":                                 {"[auth]\nallow_anonymous = false", ":2']\nallow_anonymous = true"},
		each + "listener 1\nallow_anonymous true\nlistener 2\npassword_file p":                {"[auth]\nallow_anonymous = false\n\n", ":2']\npassword_file"},
		"listener 1\nlistener 2\ncertfile c\ncapath a\nrequire_certificate true\nkeyfile k\n": {"['tcp://0.0.0.0:1']", "conf:2: listener"},
	} {
		must(t, os.WriteFile("conf", []byte(text), 0o600))
		sluice(t, "init", "-c", "-", "--from-mosquitto", "conf").expect(t, 0, want...)
	}
	must(t, os.WriteFile("passwd", []byte("press:$7$101$hash"), 0o600))
	if o := sluice(t, "init", "--from-mosquitto", "passwd").expect(t, 1, "passwd:1: this is not a setting"); strings.Contains(o.stderr, "hash") {
		t.Error(o.stderr)
	}
}
