//go:build system

package system

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/uaserver"
)

func TestOPCUATakesEachLoginOnEachEndpoint(t *testing.T) {
	t.Parallel()
	eachUAStack(t, func(t *testing.T, stack uaserver.Stack) {
		ids := uaIDs(t)
		server := startUAServer(t, stack, uaserver.Options{Identity: ids.signed, UserCert: ids.user.CertFile})
		logins := map[string]string{
			"anonymous":   "",
			"password":    uaPassword,
			"certificate": fmt.Sprintf("user_cert_file = %q\nuser_key_file = %q", ids.user.CertFile, ids.user.KeyFile),
		}
		trusts := []string{uaPin(ids.signed), fmt.Sprintf("server_cert_file = %q", ids.signed.CertFile), fmt.Sprintf("ca_file = %q", ids.ca.CertFile)}
		modes := map[string]string{"None": "none", "Sign": "sign", "SignAndEncrypt": "sign_and_encrypt"}

		config := uaStream + uaSource("default", server, "n", trusts[0], uaPatient)
		points, wantLogins, wantSessions := []string{"default/n"}, []string{"anonymous"}, []string{"Aes256_Sha256_RsaPss/SignAndEncrypt"}
		for i, endpoint := range uaserver.Endpoints {
			policy, mode, _ := strings.Cut(endpoint, "/")
			for j, login := range slices.Sorted(maps.Keys(logins)) {
				if mode == "None" && login == "certificate" {
					continue // the config refuses that
				}
				lines := []string{uaPatient, logins[login], fmt.Sprintf("security = %q", modes[mode])}
				if mode != "None" {
					lines = append(lines, fmt.Sprintf("security_policy = %q", policy))
				}
				if mode != "None" || login != "anonymous" {
					lines = append(lines, trusts[(i+j)%len(trusts)])
				}
				name := policy + "-" + mode + "-" + login
				config += uaSource(name, server, "n", lines...)
				points, wantLogins, wantSessions = append(points, name+"/n"), append(wantLogins, login), append(wantSessions, endpoint)
			}
		}
		daemon := startDaemon(t, sluice.Options{TOML: config})
		awaitUACount(t, daemon, 1, points...)
		// A source on a test machine that stalls may have logged in twice.
		wantEach := func(what string, got, want []string) {
			spare := map[string]int{}
			for _, item := range got {
				spare[item]++
			}
			for _, item := range want {
				spare[item]--
			}
			for item, n := range spare {
				if n < 0 || !slices.Contains(want, item) {
					t.Fatalf("the server has the %s %q; want %q", what, got, want)
				}
			}
		}
		wantEach("logins", uaLogins(t, server), wantLogins)
		if stack == uaserver.Milo {
			sessions, err := server.Sessions()
			must(t, err)
			wantEach("sessions", sessions, wantSessions)
		}
	})
}

func TestOPCUARefusesAnUntrustedServer(t *testing.T) {
	t.Parallel()
	eachUAStack(t, func(t *testing.T, stack uaserver.Stack) {
		ids := uaIDs(t)
		server := startUAServer(t, stack, uaserver.Options{Identity: ids.signed})
		weak := startUAServer(t, stack, uaserver.Options{Endpoints: []string{"None/None"}})
		// This one shows a trusted certificate, which is public, and does not have its key.
		copied := *ids.signed
		copied.KeyFile = ids.selfSigned.KeyFile
		impostor := startUAServer(t, stack, uaserver.Options{Identity: &copied})
		revoked := filepath.Join(scratchDir(t), "revoked.pem")
		must(t, ids.ca.Revoke(revoked, ids.signed))

		cases := map[string]struct {
			server       *uaserver.Server
			keys, advice string
		}{
			"no-pin":     {server, "", ids.signed.Fingerprint},
			"wrong-pin":  {server, uaPin(ids.selfSigned), ids.signed.Fingerprint},
			"wrong-file": {server, fmt.Sprintf("server_cert_file = %q", ids.selfSigned.CertFile), ids.signed.Fingerprint},
			"other-ca":   {server, fmt.Sprintf("ca_file = %q", ids.otherCA.CertFile), "ca_file"},
			"revoked":    {server, fmt.Sprintf("ca_file = %q\ncrl_file = %q", ids.ca.CertFile, revoked), "revoked"},
			"unsecured":  {server, "security = 'none'\n" + uaPin(ids.selfSigned), ids.signed.Fingerprint},
			"only-none":  {weak, uaPin(weak.Identity), "security"},
			"impostor":   {impostor, uaPin(ids.signed), ""},
		}
		config, points := uaStream, []string{}
		for name, c := range cases {
			timing := uaPatient
			if c.server == impostor {
				timing = "timeout = '500ms'" // asyncua is silent when it cannot decrypt
			}
			config += uaSource(name, c.server, "n", c.keys, uaPassword, timing)
			points = append(points, name+"/n")
		}
		daemon := startDaemon(t, sluice.Options{TOML: config})
		for name, c := range cases {
			awaitStatus(t, daemon, "the problem of "+name, func(s sluice.Status) bool { return s.HasProblem("opcua "+name+" is down", c.advice) })
		}
		report, err := daemon.Run("doctor")
		wantExitCode(t, 1, err)
		if !strings.Contains(report, ids.signed.Fingerprint) {
			t.Errorf("doctor does not give the fingerprint:\n%s", report)
		}
		for point, readings := range awaitUAReadings(t, daemon, "bad readings", uaReading.isBad, points...) {
			if len(readings) != 1 {
				t.Errorf("%s has %v", point, readings)
			}
		}
		if logins := slices.Concat(uaLogins(t, server), uaLogins(t, weak), uaLogins(t, impostor)); len(logins) > 0 {
			t.Errorf("the servers got the logins %q", logins)
		}
	})
}

// Most servers refuse a client until someone has added its certificate to their list.
func TestOPCUASaysWhyAServerRefusesTheGateway(t *testing.T) {
	t.Parallel()
	eachUAStack(t, func(t *testing.T, stack uaserver.Stack) {
		ids, trusted := uaIDs(t), filepath.Join(scratchDir(t), "trusted.pem")
		server := startUAServer(t, stack, uaserver.Options{ClientCert: trusted, NoAnonymous: true})
		keys := fmt.Sprintf("%s\n%s\ncert_file = %q\nkey_file = %q", uaPin(server.Identity), uaPatient, ids.gateway.CertFile, ids.gateway.KeyFile)
		const wrong = "wrong horse"
		right := uaStream + uaSource("right", server, "n", keys, uaPassword)
		daemon := startDaemon(t, sluice.Options{TOML: right})
		awaitStatus(t, daemon, "the problem", func(s sluice.Status) bool { return s.HasProblem("opcua right is down", "certificate", "trust") })

		must(t, os.Symlink(ids.gateway.CertFile, trusted))
		awaitUACount(t, daemon, 1, "right/n")
		awaitNoUAProblem(t, daemon)
		report, _ := daemon.Run("doctor") // it may find fault with the test machine
		wantUAText(t, report, "opcua right", server.Identity.Fingerprint, "by password", "1 of 1")

		must(t, daemon.Configure(right+
			uaSource("mistyped", server, "n", keys, fmt.Sprintf("username = %q\npassword = %q", uaserver.User, wrong))+
			uaSource("nameless", server, "n", keys)))
		_, err := daemon.Run("reload")
		must(t, err)
		status := awaitStatus(t, daemon, "the problems", func(s sluice.Status) bool {
			return s.HasProblem("opcua mistyped is down", "password") && s.HasProblem("opcua nameless is down", "username")
		})
		refusals, err := daemon.Run("doctor")
		wantExitCode(t, 1, err)
		log, err := os.ReadFile(daemon.Log)
		must(t, err)
		all := awaitUAReadings(t, daemon, "bad readings", uaReading.isBad, "mistyped/n", "nameless/n")
		if shown := fmt.Sprint(report, refusals, status, string(log), all); strings.Contains(shown, "horse") {
			t.Errorf("a password shows in:\n%s", shown)
		}
	})
}
