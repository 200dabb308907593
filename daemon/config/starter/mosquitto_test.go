package starter

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func importText(t *testing.T, text string, more ...string) (Settings, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	for pair := range slices.Chunk(append(more, "conf", text), 2) {
		if err := os.MkdirAll(filepath.Dir(pair[0]), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(pair[0], []byte(pair[1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return FromMosquitto("conf")
}

func TestASettingThatSluiceLacksLeavesOutOnlyItsListener(t *testing.T) {
	for _, setting := range []string{
		"accept_protocol_versions 4, 5", "websockets_origin https://hmi.example", "enable_proxy_protocol 2",
		"proxy_protocol_v2_require_tls true", "plugin_use acl", "psk_hint plant", "ciphers_tls1.3 TLS_AES_256_GCM_SHA384",
		"tls_engine pkcs11", "tls_keyform engine", "max_qos 1", "maximum_qos 0", "protocol mqttsn",
		"require_certificate true", "certfile c", "cafile a", "socket_domain ipv6",
	} {
		s, err := importText(t, "listener 1\nlistener 2 127.0.0.1\n"+setting+"\nlistener 3")
		if err != nil || len(s.Listen) != 2 || len(s.LeftOut) != 2 ||
			s.LeftOut[0] != "conf:2: listener (port 2)" || !strings.Contains(s.LeftOut[1], "conf:3: "+strings.Fields(setting)[0]) {
			t.Errorf("%s: %v, %q, %v", setting, s.Listen, s.LeftOut, err)
		}
	}
}

func TestHarmlessValuesLeaveNothingOut(t *testing.T) {
	for _, setting := range []string{
		"accept_protocol_versions 5, 3,4 # all", "max_qos 2", "retain_available true", "global_max_clients -1", "max_connections 0",
		"use_identity_as_username true", "check_retain_source true", "\tprotocol\tmqtt", "  # indented", "max_qos 1\nmax_qos 2",
		"plugin_load unused x.so\nplugin_opt_a b", "# Gr\xfc\xdfe", "max_qos 2 # Gr\xfc\xdfe",
	} {
		if s, err := importText(t, "listener 1\n"+setting); err != nil || len(s.LeftOut) > 0 {
			t.Errorf("%s: %q, %v", setting, s.LeftOut, err)
		}
	}
}

func TestWhatHoldsForAllListenersStopsTheImport(t *testing.T) {
	const each = "per_listener_settings true\nlistener 1\nlistener 2\n"
	for text, want := range map[string]string{
		each + "global_plugin x.so":                          "conf:4: global_plugin",
		each + "clientid_prefixes plc":                       "conf:4: clientid_prefixes",
		each + "retain_available false":                      "conf:4: retain_available",
		each + "global_max_clients 10":                       "conf:4: global_max_clients",
		each + "max_packet_size 100":                         "conf:4: max_packet_size",
		each + "plugin_opt_acl_file acl":                     "conf:4: plugin_opt_acl_file",
		each + "per_listener_settings false":                 "conf:4: per_listener_settings",
		each + "require_certificate yes":                     "conf:4: require_certificate",
		each + "require_certificate true#on":                 "conf:4: require_certificate",
		each + "max_connections 010":                         "conf:4: max_connections",
		each + "listener 1883:localhost":                     "conf:4: listener",
		each + "#\x00 \x00":                                  "conf:4: it holds NUL",
		"acl_file a\n" + each:                                "conf:2: per_listener_settings",
		"listener 1\nlistener 2\nauth_plugin x.so":           "conf:3: auth_plugin",
		"listener 1\nport 2\nprotocol websockets":            "conf:3: protocol (after the port on line 2",
		"certfile c\nkeyfile k":                              "conf:1: certfile",
		"listener 1 eth0.100":                                "conf:1: listener (the address could be the name of an interface",
		"listener 1\nacl_file acl\ncheck_retain_source true": "conf:3: check_retain_source",
	} {
		if _, err := importText(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestAListenersOwnAnonymousRuleBeatsTheGlobalOne(t *testing.T) {
	s, err := importText(t, "listener 1\nlistener_allow_anonymous false\nallow_anonymous true")
	if err != nil || *s.AllowAnonymous {
		t.Errorf("anonymous clients are admitted: %v", err)
	}
	s, err = importText(t, "listener 1 localhost\nlistener_allow_anonymous true\nlistener 2\nallow_anonymous false")
	if err != nil || s.AllowAnonymous != nil {
		t.Errorf("anonymous clients are not admitted on loopback alone: %v", err)
	}
}

func TestLimitsCarryOver(t *testing.T) {
	s, err := importText(t, "listener 1\nmax_connections 50\nglobal_max_connections 40\nmax_packet_size 9000\nmessage_size_limit 8000\nmax_keepalive 65535")
	if want := (Limits{40, 8000, longestKeepalive}); err != nil || s.Limits != want {
		t.Errorf("%+v, %v", s.Limits, err)
	}
}

func TestARelativePathMustNameOneFile(t *testing.T) {
	s, err := importText(t, "include_dir d", "d/a.conf", "password_file passwd", "passwd", "")
	if want, _ := filepath.Abs("passwd"); err != nil || s.PasswordFile != want {
		t.Errorf("%s, %v", s.PasswordFile, err)
	}
	_, err = importText(t, "include_dir d", "d/a.conf", "password_file passwd", "passwd", "", "d/passwd", "")
	if err == nil || !strings.Contains(err.Error(), "write the full path") {
		t.Error(err)
	}
}
