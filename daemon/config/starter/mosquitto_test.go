package starter

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice-mq/sluice/test/rig/certs"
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

// wantText wants each part in the config's settings, or absent if it starts with !. In a part, | ends a line.
func wantText(t *testing.T, s Settings, parts ...string) {
	t.Helper()
	var settings strings.Builder
	for line := range strings.Lines(s.Text()) {
		if !strings.HasPrefix(line, "#") && line != "\n" {
			settings.WriteString(line)
		}
	}
	dir, _ := os.Getwd()
	text := strings.ReplaceAll(settings.String(), dir+"/", "")
	for _, part := range parts {
		part, absent := strings.CutPrefix(strings.ReplaceAll(part, "|", "\n"), "!")
		if strings.Contains(text, part) == absent {
			t.Errorf("the config should have %q: %v\n%s", part, !absent, text)
		}
	}
}

func mustImport(t *testing.T, text string, more ...string) Settings {
	t.Helper()
	s, err := importText(t, strings.ReplaceAll(text, "|", "\n"), more...)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestASettingThatSluiceLacksLeavesOutOnlyItsListener(t *testing.T) {
	for _, setting := range []string{
		"enable_proxy_protocol 2", "proxy_protocol_v2_require_tls true", "psk_hint plant", "tls_engine pkcs11", "tls_keyform engine",
		"protocol mqttsn", "max_qos 3", "require_certificate true", "certfile c", "cafile a", "socket_domain ipv6", "plugin_use other",
		"mount_point a/ # line A", "mount_point $a/", "bind_interface eth0:1", "accept_protocol_versions 6",
		"ciphers_tls1.3 TLS_AES_256_GCM_SHA384|certfile c|keyfile k", "ciphers 'HIGH'|certfile c|keyfile k",
		"ciphers DEFAULT@SECLEVEL=3|certfile c|keyfile k",
	} {
		s := mustImport(t, "plugin_load other x.so|listener 1|listener 2 127.0.0.1|"+setting+"|listener 3")
		want := []ImportedListener{{Port: 1}, {Port: 2, LeftOut: true}, {Port: 3}}
		if !slices.Equal(s.Imported, want) || len(s.LeftOut) != 2 ||
			s.LeftOut[0] != "conf:3: listener (port 2)" || !strings.Contains(s.LeftOut[1], "conf:4: "+strings.Fields(setting)[0]) {
			t.Errorf("%s: %v, %q", setting, s.Imported, s.LeftOut)
		}
	}
}

func TestHarmlessValuesLeaveNothingOut(t *testing.T) {
	for _, setting := range []string{
		"accept_protocol_versions 5, 3,4 # all", "max_qos 2", "retain_available true", "global_max_clients -1", "max_connections 0",
		"use_identity_as_username true", "check_retain_source true", "\tprotocol\tmqtt", "  # indented", "max_qos 1\nmax_qos 2",
		"plugin_load unused x.so\nplugin_opt_a b", "queue_qos0_messages false", "# Gr\xfc\xdfe", "max_qos 2 # Gr\xfc\xdfe",
	} {
		if s, err := importText(t, "listener 1\n"+setting); err != nil || len(s.LeftOut)+len(s.Differences) > 0 || s.Imported[0].Name != "" {
			t.Errorf("%s: %q, %q, %v, %v", setting, s.LeftOut, s.Differences, s.Imported, err)
		}
	}
}

func TestWhatHoldsForAllListenersStopsTheImport(t *testing.T) {
	const each = "per_listener_settings true\nlistener 1\nlistener 2\n"
	for text, want := range map[string]string{
		each + "global_plugin x.so":                          "conf:4: global_plugin",
		each + "plugin_use acl":                              "conf:4: plugin_use",
		each + "persistent_client_expiration 14":             "conf:4: persistent_client_expiration",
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

func TestListenersShareOnlyWhatAllHave(t *testing.T) {
	const tls = "certfile c|keyfile k|"
	for conf, want := range map[string][]string{
		"listener 1|listener 2|allow_anonymous true": {"listen = ['tcp://0.0.0.0:1', 'tcp://0.0.0.0:2']", "[auth]|allow_anonymous = true|", "!listeners"},
		"per_listener_settings true|listener 1|allow_anonymous true|listener 2|password_file p|acl_file a": {
			"[auth]|allow_anonymous = false|[mqtt.listeners.port-1]|listen = ['tcp://0.0.0.0:1']|allow_anonymous = true|" +
				"[mqtt.listeners.port-2]|listen = ['tcp://0.0.0.0:2']|password_file = 'p'|acl_file = 'a'|[streams",
		},
		"listener 1|listener_allow_anonymous false|listener 2|allow_anonymous true": {":1']|[mqtt.listeners.port-2]", ":2']|allow_anonymous = true"},
		"listener 1|" + tls + "listener 2|" + tls + "cafile ca|require_certificate true|use_subject_as_username true": {
			"[mqtt.tls]|cert_file = 'c'|key_file = 'k'|legacy_ciphers = true|[auth]", "!port-1.tls",
			"[mqtt.listeners.port-2.tls]|client_ca_file = 'ca'|account_from = 'subject'|",
		},
		"listener 1|" + tls + "tls_version tlsv1.3|listener 2|" + tls:   {"port-1.tls]|min_version = '1.3'|[", "port-2.tls]|legacy_ciphers = true|["},
		"listener 1|bind_interface eth0|listener 1|bind_interface eth1": {"port-1]|listen = ['tcp://0.0.0.0:1']|interface = 'eth0'", "port-1-2]"},
		"listener 1 0.0.0.0|listener 1 ::":                              {"listen = ['tcp://0.0.0.0:1']"},
		"max_connections 9|listener 2":                                  {"listen = ['tcp://0.0.0.0:1883']|max_connections = 9|"},
		"listener 1|protocol websockets|websockets_origin https://a|websockets_origin https://b|accept_protocol_versions 5, 4|maximum_qos 0": {
			"protocol_versions = ['3.1.1', '5']|max_qos = 0|websocket_origins = ['https://a', 'https://b']",
		},
	} {
		wantText(t, mustImport(t, conf), want...)
	}
}

func TestThePluginsForPasswordAndACLFilesCarryOver(t *testing.T) {
	const load = "plugin_load pw /lib/mosquitto_password_file.so|plugin_opt_password_file p|plugin_load acl /lib/mosquitto_acl_file.so|plugin_opt_acl_file a|"
	s := mustImport(t, load+"listener 1|plugin_use pw|listener 2|plugin_use acl|listener_allow_anonymous true")
	wantText(t, s, ":1']|password_file = 'p'|[", ":2']|allow_anonymous = true|acl_file = 'a'|trust_user_names = true|[")

	s = mustImport(t, "per_listener_settings true|global_plugin mosquitto_acl_file.so|plugin_opt_acl_file a|"+
		"listener 1|listener 2|plugin mosquitto_password_file.so|auth_opt_password_file p|listener 3|acl_file other")
	wantText(t, s, "[auth]|allow_anonymous = false|acl_file = 'a'|", ":1']|[", ":2']|password_file = 'p'|[", "!port-3")

	s = mustImport(t, "listener 1|plugin /lib/mosquitto_persist_sqlite.so")
	if s.Database.Plugin != "/lib/mosquitto_persist_sqlite.so" {
		t.Errorf("the database is %+v", s.Database)
	}
}

func TestLimitsCarryOver(t *testing.T) {
	for conf, want := range map[string][]string{
		"":                                       {"max_packet_size = '2MB'|[mqtt.sessions]|expiry = '36500d'|["},
		"message_size_limit 268435455":           {"max_packet_size = '2MB'", "!max_payload_size"},
		"max_packet_size 9000":                   {"max_packet_size = '9000B'"},
		"message_size_limit 8192":                {"max_packet_size = '1MiB'", "max_payload_size = '8KiB'"},
		"message_size_limit 2097152":             {"max_packet_size = '2176KiB'", "max_payload_size = '2MiB'"},
		"max_connections 50":                     {"[mqtt]|max_packet_size", ":1']|max_connections = 50"},
		"max_connections 5000|listener 2":        {"[mqtt]|max_connections = 7000"},
		"global_max_connections 40":              {":1']|max_connections = 40|max_packet_size"},
		"global_max_clients 30":                  {"max_connections = 30", "max_count = 30"},
		"max_keepalive 65535|sys_interval 0":     {"max_keepalive = '64800s'|sys_interval = '0s'"},
		"max_inflight_messages 1":                {"max_inflight = 1|"},
		"max_inflight_messages 0":                {"max_inflight = 4096|"},
		"persistent_client_expiration 2m # long": {"expiry = '60d'"},
		"max_queued_messages 5000":               {"!max_size"},
		"max_queued_messages 102400":             {"max_size = '400MiB'|max_size_each = '100MiB'"},
		"max_queued_messages 0":                  {"max_size = '1024MiB'|max_size_each = '256MiB'"},
	} {
		wantText(t, mustImport(t, "listener 1|"+conf), want...)
	}
}

// someHash is well formed, and no password's.
var someHash = "$7$101$" + strings.Repeat("A", 16) + "$" + strings.Repeat("A", 86) + "=="

func TestAPasswordFileIsCopiedWithoutWhatSluiceCannotUse(t *testing.T) {
	s := mustImport(t, "listener 1|password_file p", "p", "our accounts\npress:"+someHash+"\npress:"+someHash+"\noven:"+someHash+":hall 2\n"+
		"hmi:$argon2id$v=19$m=47104,t=1,p=1$c2FsdA$aGFzaA\nold:hunter2\ntwice:"+someHash+"\ntwice:"+strings.Replace(someHash, "101", "102", 1))
	wantText(t, s, "password_file = 'mosquitto-passwd'")
	if want := []File{{"mosquitto-passwd", "oven:" + someHash + "\npress:" + someHash + "\n", true}}; !slices.Equal(s.Files, want) {
		t.Errorf("the files are %v", s.Files)
	}
	wantDifferences(t, s, "account 'hmi' cannot log in, as Sluice cannot check an argon2id", "account 'old' cannot log in", "account 'twice' cannot log in")
	if strings.Contains(strings.Join(slices.Concat(s.Differences, s.Notes), ""), "hunter2") {
		t.Error("it showed a password")
	}
}

func wantDifferences(t *testing.T, s Settings, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if len(s.Differences) != len(parts) || !slices.ContainsFunc(s.Differences, func(d string) bool { return strings.Contains(d, part) }) {
			t.Errorf("want %d differences, one with %q; got:\n%s", len(parts), part, strings.Join(s.Differences, "\n"))
		}
	}
}

func TestTheDifferencesNameThePortsAndAccounts(t *testing.T) {
	s := mustImport(t, "per_listener_settings true|listener 1|password_file p|listener 2|password_file q|psk_hint plant",
		"p", "mes:"+someHash, "q", "mes:"+someHash+"\noven:"+someHash)
	wantDifferences(t, s, "No device can connect to port 2, as its listener is left out. No other port has the account 'oven'.")

	s = mustImport(t, "listener 1|listener 2|acl_file a|queue_qos0_messages true|log_dest topic|log_type all", "a",
		"user mes\ntopic read #\nuser press\ntopic write press/#\nuser hmi\ntopic read #\ntopic deny secret/#\npattern deny secret/%c")
	wantDifferences(t, s, "On ports 1 and 2: The line 'pattern deny secret/%c' now holds for the account 'mes' too,",
		"deny lines for the filters 'secret/#' and 'secret/%c'", "On ports 1 and 2: An MQTT 3 device that publishes", "misses messages at QoS 0", "$SYS/broker/log")
	if !slices.Equal(s.Unneeded, []string{"log_dest", "log_type"}) {
		t.Errorf("%q are not needed", s.Unneeded)
	}
}

func TestAnAuthorityThatOnlyOpenSSLReadsIsNotDroppedInSilence(t *testing.T) {
	for _, kind := range []string{"CERTIFICATE", "TRUSTED CERTIFICATE"} {
		s := mustImport(t, "listener 1|listener 2|certfile c|keyfile k|cafile ca|require_certificate true",
			"ca", "-----BEGIN "+kind+"-----\nMAA=\n-----END "+kind+"-----\n")
		wantDifferences(t, s, "No device can connect to port 2")
		if !strings.Contains(s.LeftOut[1], "conf:5: cafile (the root certificate is malformed, or is a TRUSTED") {
			t.Error(s.LeftOut)
		}
	}
}

func TestTheQuirksOfTheDefaultListenerAreListed(t *testing.T) {
	const each = "per_listener_settings true|"
	for conf, want := range map[string][]string{
		each + "port 1|password_file p":                       {"On port 1: A device with no account is refused"},
		each + "password_file p|listener 2":                   {"On port 1883: A device with no account is refused"},
		each + "port 1|password_file p|allow_anonymous false": nil,
		each + "port 1|global_max_clients 9":                  nil,
		"port 1|password_file p":                              nil,
		each + "allow_anonymous false":                        {"Mosquitto 2.0 may ignore it"},
		each + "allow_anonymous true":                         nil,
		each + "allow_zero_length_clientid false|listener 2":  {"also open port 1883"},
		"max_connections -1|protocol mqtt|listener 2":         {"also open port 1883"},
		"max_connections -1|protocol mqtt|listener 1883":      nil,
		each + "allow_anonymous true|listener 2|max_qos 2":    nil,
	} {
		s := mustImport(t, conf)
		if wantDifferences(t, s, want...); len(s.Differences) != len(want) {
			t.Errorf("%s: %q", conf, s.Differences)
		}
	}
}

func TestADifferenceIsListedOnceForAllItsListeners(t *testing.T) {
	s := mustImport(t, "per_listener_settings true|listener 1|acl_file a|listener 2|listener 3|acl_file a", "a", "topic #")
	wantDifferences(t, s, "On ports 1 and 3: An MQTT 3 device")
}

func TestALargeSizeLimitIsListedWithTheMemoryThatItNeeds(t *testing.T) {
	wantDifferences(t, mustImport(t, "max_packet_size 10000000"), "give the service 20 times their size")
	wantDifferences(t, mustImport(t, "max_packet_size 100000000"), "over 2 MB is disconnected")
	if s := mustImport(t, "listener 1"); len(s.Unknown) != 1 {
		t.Errorf("of Mosquitto 2.0, it says %q", s.Unknown)
	}
	if s := mustImport(t, "listener 1|listener_allow_anonymous true"); len(s.Unknown) != 0 {
		t.Errorf("of Mosquitto 2.1, it says %q", s.Unknown)
	}
}

func TestAPatternThatOnlyMosquitto20FillsInGrantsNothingNew(t *testing.T) {
	const rights = "pattern write press-%u/#"
	wantText(t, mustImport(t, "listener 1|acl_file a|retain_expiry_interval 60", "a", rights), "acl_file")
	if _, err := importText(t, "listener 1\nacl_file a\nlistener_allow_anonymous true", "a", rights); err == nil || !strings.Contains(err.Error(), "whole level") {
		t.Error(err)
	}
}

func TestARelativePathMustNameOneFile(t *testing.T) {
	wantText(t, mustImport(t, "include_dir d", "d/a.conf", "password_file passwd", "passwd", ""), "password_file = 'passwd'")
	_, err := importText(t, "include_dir d", "d/a.conf", "password_file passwd", "passwd", "", "d/passwd", "")
	if err == nil || !strings.Contains(err.Error(), "write the full path") {
		t.Error(err)
	}
}

func TestAMosquittoConfMeansTheSameHoweverAnEditorSavedIt(t *testing.T) {
	const clean = "listener 1 127.0.0.1\n# Hall 2\nmount_point hall/\nallow_anonymous false\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, text := range []string{
		"\ufeff" + clean, utf16, strings.ReplaceAll(clean, "\n", " \t\r\n"), strings.ReplaceAll(clean, "point ", "point\t"),
		strings.ReplaceAll(clean, "point ", "point\u00a0"), strings.ReplaceAll(clean, "false", "false\u00a0"),
	} {
		wantText(t, mustImport(t, text), "allow_anonymous = false|[mqtt.listeners.port-1]|listen = ['tcp://127.0.0.1:1']|mount_point = 'hall/'|[")
	}
	for text, want := range map[string]string{
		strings.ReplaceAll(clean, "2\n", "2\r"):        "conf:2: a line ends in a bare CR",
		strings.ReplaceAll(clean, "2\n", "2\u2028"):    "conf:2: it holds a Unicode line separator",
		strings.ReplaceAll(clean, "1 127", "1\t127"):   "conf:1: listener",
		strings.ReplaceAll(clean, "hall/", "h\xe4ll/"): "conf:3: it is not UTF-8",
		strings.ReplaceAll(clean, "hall/", "h\u200b/"): "conf:3: it holds the invisible character",
		strings.ReplaceAll(clean, "mount", "Mount"):    "conf:3: this is not a setting",
		strings.ReplaceAll(clean, "s f", "s = f"):      "conf:4: allow_anonymous",
		utf16[2:]:      "conf:1: it holds NUL",
		clean + "\x1a": "conf:5: it holds the invisible character",
	} {
		if _, err := importText(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestTheRootInACAFileIsNamedSoThatItsExpiryIsWatched(t *testing.T) {
	root, err := certs.NewRoot(t.TempDir(), "plant")
	if err != nil {
		t.Fatal(err)
	}
	wantText(t, mustImport(t, "listener 1|certfile c|keyfile k|cafile ca", "ca", root.PEM()), "chain_file = ")
}
