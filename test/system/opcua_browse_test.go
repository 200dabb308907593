//go:build system

package system

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/uaserver"
)

// uaBrowse runs the command with no config, unless the arguments name one.
func uaBrowse(daemon *sluice.Daemon, stdin string, args ...string) (stdout, stderr string, err error) {
	cmd := daemon.CLI(append([]string{"opcua", "browse"}, args...)...)
	var out, remarks bytes.Buffer
	home := filepath.Dir(daemon.Config)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = strings.NewReader(stdin), &out, &remarks, []string{"HOME=" + home, "XDG_STATE_HOME=" + home}
	err = cmd.Run()
	return out.String(), remarks.String(), err
}

func wantUAText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%.3000s", part, text)
		}
	}
}

func TestOPCUABrowsePrintsAConfigThatReadsEachVariable(t *testing.T) {
	t.Parallel()
	eachUAStack(t, func(t *testing.T, stack uaserver.Stack) {
		server := newUAServer(t, stack, uaserver.Options{Host: "plc.invalid"})
		want := map[string]string{}
		add := func(parent, node, browseName, point string) {
			value := fmt.Sprint(len(want))
			must(t, server.Variable(parent, node, browseName, uaserver.Of("Int32", value)))
			want["machine/"+point] = value
		}
		must(t, server.Folder("", "line", "Line #1"))
		must(t, server.Folder("line", "oven", "Oven"))
		must(t, server.Folder("", "many", "Many"))
		add("oven", "Oven.Temp", "Temp", "Line_1/Oven/Temp")
		add("oven", `"DB 1"."a"`, `"a"`, "Line_1/Oven/a")
		add("oven", `it's \ "b"; x`, "a/b+#", "Line_1/Oven/a_b")
		add("oven", "${HOME}", "a\x1b[\nb", "Line_1/Oven/a_b_2")
		add("oven", "Tür 炉\u202e", "Tür 炉", "Line_1/Oven/Tür_炉")
		add("", "plus", "+", "unnamed")
		must(t, server.Variable("oven", "range", "Range", uaserver.Of("ExtensionObject", "5")))
		add("range", "range.high", "High", "Line_1/Oven/Range/High")
		must(t, server.Variable("oven", "two\nlines", "Odd", uaserver.Of("Int32", "0")))
		must(t, server.Variable("oven", "note", "Note", uaserver.Of("String[]", "\x1b[2J\n]\u009b", strings.Repeat("x", 999))))
		must(t, server.Link("oven", "line"))
		must(t, server.Link("oven", "plus"))
		for i := range 300 { // more than one answer holds
			add("many", fmt.Sprint("m", i), fmt.Sprint("m", i), fmt.Sprint("Many/m", i))
		}
		must(t, server.Listen())

		daemon := newDaemon(t, sluice.Options{})
		passwordFile := filepath.Join(scratchDir(t), "password")
		must(t, os.WriteFile(passwordFile, []byte(uaserver.Password+"\n"), 0o600))
		trusted := []string{server.URL, "--server-fingerprint", server.Identity.Fingerprint}
		table, remarks, err := uaBrowse(daemon, "", append(trusted, "--username", uaserver.User, "--password-file", passwordFile)...)
		if err != nil || remarks != "" || strings.ContainsAny(table, "\x1b\u009b\u202e") || strings.Contains(table, "ServerStatus") ||
			strings.Contains(table, "Aliases/") || strings.Contains(table, "horse") {
			t.Fatalf("%v: %s\n%s", err, remarks, table)
		}
		wantUAText(t, table, `{ name = "Line_1/Oven/Temp", node = "nsu=`+uaserver.Namespace+`;s=Oven.Temp" },  # Int32: 0`+"\n",
			"# String[]: ", "# Line_1/Oven/Range is a structure", "# Line_1/Oven/Odd has a NodeId")

		must(t, daemon.Configure(uaStream+table))
		_, err = daemon.Run("check")
		must(t, err)
		must(t, daemon.Start())
		var points []string
		for point := range want {
			points = append(points, point)
		}
		all := awaitUAReadings(t, daemon, "a value of each point", func(r uaReading) bool { return r.Quality == "good" }, points...)
		for point, value := range want {
			if got := all.last(point); string(got.Value) != value {
				t.Errorf("%s is %v; want %s", point, got, value)
			}
		}
		must(t, daemon.Stop())

		t.Log("by name, the lines go into the source's points")
		source := func(lines string) string {
			return fmt.Sprintf("[opcua.oven]\nurl = %q\n%s\npoints = [\n{ name = 'a', node = 'ns=2;s=Oven.Temp' },\n%s]\n", server.URL, uaPin(server.Identity), lines)
		}
		must(t, daemon.Configure(source("")))
		lines, err := daemon.Run("opcua", "browse", "oven", "--from", "ns=2;s=oven", "--depth", "1")
		must(t, err)
		wantUAText(t, lines, "# a is already a point", `name = "a_2"`)
		must(t, daemon.Configure(source(lines)))
		_, err = daemon.Run("check")
		must(t, err)

		t.Log("as a points file, they need no other line")
		rows, remarks, err := uaBrowse(daemon, "", append(trusted, "--csv")...)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(filepath.Dir(daemon.Config), "machine.csv"), []byte(rows), 0o600))
		_, table, _ = strings.Cut(remarks, "\n")
		must(t, daemon.Configure(table))
		_, err = daemon.Run("check")
		must(t, err)
		wantUAText(t, rows, "\nMany/m299,nsu="+uaserver.Namespace+";s=m299,Int32: ")

		for _, c := range []struct {
			args           []string
			points         int
			stdout, stderr string
		}{
			{[]string{"--depth", "1"}, 1, `"unnamed"`, "raise --depth"},
			{[]string{"--from", "ns=2;s=many", "--max", "260"}, 260, `name = "m`, "raise --max"},
			{[]string{"--from", "ns=2;s=Oven.Temp"}, 1, `name = "Temp"`, ""},
			{[]string{"--from", "ns=2;s=typo"}, 0, "", "BadNodeIdUnknown"},
		} {
			out, remarks, err := uaBrowse(daemon, "", append(trusted, c.args...)...)
			if got := strings.Count(out, "{ name"); got != c.points || (err == nil) != (c.points > 0) {
				t.Errorf("%q gives %d points: %v: %s", c.args, got, err, remarks)
			}
			wantUAText(t, out, c.stdout)
			wantUAText(t, remarks, c.stderr)
		}
	})
}

func TestOPCUABrowseKeepsTheSourcesRulesOfTrust(t *testing.T) {
	t.Parallel()
	ids := uaIDs(t)
	server := startUAServer(t, uaserver.Milo, uaserver.Options{Identity: ids.signed})
	weak := startUAServer(t, uaserver.Milo, uaserver.Options{Endpoints: []string{"None/None"}})
	daemon := newDaemon(t, sluice.Options{TOML: uaSource("oven", server, "n")})
	pin := fmt.Sprintf("--server-fingerprint %q", ids.signed.Fingerprint)
	for _, c := range []struct {
		args   []string
		advice string
	}{
		{[]string{server.URL, "--username", uaserver.User}, pin},
		{[]string{server.URL, "--username", uaserver.User, "--security", "none"}, pin},
		{[]string{server.URL, "--server-fingerprint", ids.selfSigned.Fingerprint}, pin},
		{[]string{server.URL, "--ca-file", ids.otherCA.CertFile}, "--ca-file"},
		{[]string{server.URL, "--server-fingerprint", "abc"}, `--server-fingerprint: "abc"`},
		{[]string{weak.URL}, "set --security"},
		{[]string{"opc.tcp://line-1:horse@" + server.Addr}, "--username"},
		{[]string{"oven", "--config", daemon.Config}, uaPin(ids.signed)},
		{[]string{"oven", "--config", daemon.Config, "--security", "none"}, "only with an address"},
		{[]string{"press", "--config", daemon.Config}, "no [opcua.press]"},
	} {
		out, remarks, err := uaBrowse(daemon, uaserver.Password+"\n", c.args...)
		wantExitCode(t, 1, err)
		wantUAText(t, remarks, c.advice)
		if out != "" || strings.Contains(remarks, "horse") {
			t.Errorf("%q printed %s%s", c.args, out, remarks)
		}
	}
	if logins := append(uaLogins(t, server), uaLogins(t, weak)...); len(logins) > 0 {
		t.Errorf("the servers got the logins %q", logins)
	}

	for _, args := range [][]string{{server.URL, "--ca-file", ids.ca.CertFile, "--username", uaserver.User}, {weak.URL, "--security", "none"}} {
		out, remarks, err := uaBrowse(daemon, uaserver.Password+"\r\n", args...)
		if err != nil || !strings.Contains(out, "# Int32: 1") || strings.Contains(out, "horse") {
			t.Errorf("%q: %v: %s%s", args, err, remarks, out)
		}
	}
	if logins := uaLogins(t, server); len(logins) != 1 || logins[0] != "password" {
		t.Errorf("the server got the logins %q", logins)
	}
}
