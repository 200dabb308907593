//go:build system

package system

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/pelletier/go-toml/v2"

	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// An importCase is a mosquitto.conf. In its texts, | ends a line, @ is the plant's
// folder, ~ is the case's own, and TLS stands for the server's certificate and key.
type importCase struct {
	conf  string
	files map[string]string
	// for20 says the same to Mosquitto 2.0, if conf is for 2.1.
	for20 string
	// refused says that Mosquitto does not start on it.
	refused bool
	// same lists the ports on which Sluice must allow all that Mosquitto does.
	same string
	// alike asks the same answers on every port, even on one where Mosquitto takes no message.
	alike bool
	// save is what an editor makes of each of the case's files, if it is set.
	save func(file, text string) string
	// says is part of what init prints.
	says string
}

// importSchemes says what each port is for, in every case.
var importSchemes = map[string]string{"1883": "tcp", "1884": "tcp", "8883": "tls", "8884": "tls", "9001": "ws", "9002": "wss"}

const (
	importOpen     = "listener 1883|allow_anonymous true|"
	importAccounts = "password_file @/passwd|acl_file @/acl|"
	importMutual   = "listener 8883|TLS|cafile @/ca.crt|require_certificate true|"
	importIdentity = importMutual + "use_identity_as_username true|"
	importEach     = "per_listener_settings true|"

	importNoChange = "no device would behave differently"
)

func TestAnImportedGatewayServesOrdinaryConfigsAsMosquittoDoes(t *testing.T) {
	importCompare(t, map[string]importCase{
		"no listener":               {conf: "persistence false", same: "1883"},
		"no listener, and accounts": {conf: importAccounts, same: "1883"},
		"open":                      {conf: importOpen + "max_qos 2|max_connections -1|allow_zero_length_clientid true", same: "1883"},
		"one address":               {conf: "listener 1883 127.0.0.1|socket_domain ipv4|allow_anonymous true", same: "1883"},
		"the default listener":      {conf: "port 1884|bind_address 127.0.0.1|" + importAccounts, same: "1884"},
		"secure WebSockets":         {conf: importAccounts + "listener 1883|listener 9002|protocol websockets|TLS", same: "1883 9002"},
		"localhost":                 {conf: "listener 1883 localhost|allow_anonymous true", same: "1883"},
		"a setting that opens the default listener": {conf: "max_connections 4|allow_anonymous true|listener 1884", same: "1883 1884"},
		"accounts on TCP and TLS":                   {conf: importAccounts + "allow_anonymous true|listener 1883|listener 8883|TLS|tls_version tlsv1.2", same: "1883 8883"},
		"certificates as accounts":                  {conf: importIdentity + importAccounts + "allow_anonymous true", same: "8883"},
		"revoked certificates":                      {conf: importIdentity + "crlfile @/current.crl", same: "8883"},
		"open on loopback only":                     {conf: importEach + "listener 1883 127.0.0.1|allow_anonymous true|" + importIdentity, same: "1883 8883"},
		"limits":                                    {conf: importOpen + "max_connections 3|max_packet_size 2000", same: "1883"},
		"a payload limit":                           {conf: importOpen + "message_size_limit 2000", same: "1883"},
		"included files":                            {conf: "include_dir ~/d", files: map[string]string{"d/plant.conf": "listener 1883\r|" + importAccounts, "d/old.conf.bak": importOpen}, same: "1883"},
	})
}

func TestAnImportReadsCommentsAndValuesAsMosquittoDoes(t *testing.T) {
	importCompare(t, map[string]importCase{
		"a comment after require_certificate": {conf: "listener 8883|TLS|cafile @/ca.crt|require_certificate true # for the PLCs|allow_anonymous true", same: "8883"},
		"1 for true":                          {conf: "listener 8883|TLS|cafile @/ca.crt|require_certificate 1|allow_anonymous true", same: "8883"},
		"a comment after per_listener_settings": {
			conf: "per_listener_settings true # two networks|listener 1884|password_file @/passwd|listener 1883|allow_anonymous true|password_file @/passwd", same: "1884",
		},
		"a comment after a path":  {conf: importOpen + "password_file @/passwd # ours", refused: true, says: "conf:3: password_file"},
		"a path in quotes":        {conf: importOpen + `acl_file "@/acl"`, refused: true, says: "conf:3: acl_file"},
		"no value":                {conf: importOpen + "acl_file", refused: true, says: "conf:3: acl_file"},
		"a tab before a comment":  {conf: "listener 1883\t# 127.0.0.1|allow_anonymous true", says: "conf:1: listener"},
		"a bare CR in a comment":  {conf: "listener 1883|password_file @/passwd|# off:\rallow_anonymous true", says: "conf:3: a line ends in a bare CR"},
		"included files in order": {conf: "listener 1883|password_file @/passwd|include_dir ~/d", files: map[string]string{"d/a.conf": "allow_anonymous true", "d/B.conf": "allow_anonymous false"}, same: "1883"},
		"an include in an include": {
			conf: "listener 1883|password_file @/passwd|include_dir ~/d", files: map[string]string{"d/a.conf": "include_dir ~/e", "e/a.conf": "allow_anonymous true"}, same: "1883",
		},
		"each file starts at the default listener": {
			conf: importEach + "listener 1883|password_file @/passwd|include_dir ~/d", files: map[string]string{"d/a.conf": "allow_anonymous true"}, same: "1883",
		},
		"an include that is missing": {conf: importOpen + "include_dir ~/d", refused: true, says: "conf:3: include_dir"},
	})
}

func TestAnImportReadsProtocolsAndAddressesRightlyOrRefusesTheLine(t *testing.T) {
	importCompare(t, map[string]importCase{
		"a comment after protocol":   {conf: "listener 1883|listener 9001|protocol websockets # HMI|password_file @/office-passwd", same: "9001"},
		"a comment after listener":   {conf: "listener 1883 # machines|allow_anonymous true", same: "1883"},
		"http_api":                   {conf: importOpen + "listener 1884|protocol http_api", for20: importOpen, same: "1883", says: "conf:4: protocol"},
		"an interface as address":    {conf: "listener 1883 lo|allow_anonymous true", refused: true, says: "conf:1: listener"},
		"bind_interface":             {conf: importOpen + "bind_interface lo", same: "1883"},
		"a Unix socket":              {conf: importOpen + "listener 0 ~/socket", same: "1883", says: "conf:3: listener"},
		"IPv4 only, by address":      {conf: "listener 1883 0.0.0.0|allow_anonymous true", same: "1883"},
		"IPv4 only, by domain":       {conf: importOpen + "socket_domain ipv4", same: "1883"},
		"a listener for each family": {conf: "listener 1883 0.0.0.0|listener 1883 ::|allow_anonymous true", same: "1883"},
		"IPv4, and one IPv6 address": {conf: "listener 1883 0.0.0.0|listener 1883 ::1|allow_anonymous true", same: "1883"},
		"IPv6 only":                  {conf: "listener 1883 ::|allow_anonymous true", says: "conf:1: listener"},
	})
}

func TestAnImportGivesEachListenerItsOwnRules(t *testing.T) {
	importCompare(t, map[string]importCase{
		"open to the machines, accounts for the office": {
			conf: importEach + importOpen + "listener 8883|TLS|" + importAccounts, same: "1883 8883", says: "On port 8883: An MQTT 3 device",
		},
		"a password file each":                {conf: importEach + "listener 1883|password_file @/passwd|listener 1884|password_file @/office-passwd", same: "1883 1884", says: importNoChange},
		"an ACL on one listener":              {conf: importEach + "listener 1883|password_file @/passwd|listener 1884|" + importAccounts, same: "1883 1884"},
		"an ACL and unproven names":           {conf: importOpen + "acl_file @/acl", same: "1883"},
		"a limit on one listener":             {conf: importOpen + "listener 1884|max_connections 2", same: "1883 1884"},
		"a certificate and a password":        {conf: importMutual + "password_file @/passwd|listener 1883", same: "1883 8883", says: importNoChange},
		"a certificate that names nobody":     {conf: importMutual, alike: true, says: "will refuse every client"},
		"a certificate and a claimed name":    {conf: importMutual + "allow_anonymous true|acl_file @/acl", same: "8883"},
		"a certificate's subject":             {conf: importMutual + "use_subject_as_username true|acl_file @/office-acl", same: "8883"},
		"identities beside passwords":         {conf: importAccounts + "listener 1883|" + importIdentity, same: "1883 8883"},
		"identities beside anonymous clients": {conf: importOpen + importIdentity, same: "1883 8883"},
		"two kinds of TLS":                    {conf: "allow_anonymous true|listener 8884|TLS|" + importMutual, same: "8883 8884"},
		"an authority each":                   {conf: importIdentity + strings.NewReplacer("8883", "8884", "ca.crt", "other-ca.crt").Replace(importIdentity), same: "8883 8884"},
		"a folder of authorities":             {conf: strings.Replace(importIdentity, "cafile @/ca.crt", "capath @/hashed", 1), same: "8883"},
		"an authority with no revocation list": {
			conf: strings.Replace(importIdentity, "ca.crt", "both-cas.crt", 1) + "crlfile @/current.crl", same: "8883",
		},
		"an authority without its root": {conf: strings.Replace(importIdentity, "ca.crt", "ca-and-sub.crt", 1), same: "8883"},
		"the gateway's intermediate in cafile": {
			conf: "listener 8883|certfile @/line-server.crt|keyfile @/line-server.key|cafile @/line-ca.crt|allow_anonymous true", same: "8883", says: importNoChange,
		},
		"TLS 1.3 only": {conf: "listener 8883|TLS|tls_version tlsv1.3|listener 8884|TLS|allow_anonymous true", same: "8883 8884"},
		"ciphers": {
			conf: "listener 8883|TLS|ciphers ECDHE-ECDSA-AES128-SHA256|listener 8884|TLS|ciphers HIGH:!aNULL:!SHA256|allow_anonymous true", same: "8883 8884",
		},
		"the plugins for passwords and the ACL": {
			conf: "plugin_load acl /usr/lib/mosquitto_acl_file.so|plugin_opt_acl_file @/acl|" + importOpen + "plugin_use acl|" +
				"plugin_load passwd /usr/lib/mosquitto_password_file.so|plugin_opt_password_file @/passwd|listener 1884|plugin_use passwd",
			for20: importEach + importOpen + "acl_file @/acl|listener 1884|allow_anonymous true|password_file @/passwd", same: "1883 1884",
		},
		"listener_allow_anonymous": {
			conf:  "password_file @/passwd|" + importOpen + "listener_allow_anonymous false|listener 1884",
			for20: importEach + "listener 1883|password_file @/passwd|listener 1884|password_file @/passwd|allow_anonymous true", same: "1883 1884",
		},
		"lines that are no accounts": {
			conf: "listener 1883|password_file ~/passwd", files: map[string]string{"passwd": "Hall 2|press:secret|OFFICE"}, same: "1883", says: "account 'press' cannot log in",
		},
		"clientid_prefixes":   {conf: importOpen + "listener 1884|clientid_prefixes 1883-6", alike: true, same: "1883"},
		"no empty client ids": {conf: importOpen + "allow_zero_length_clientid false", same: "1883"},
		"names as client ids": {conf: importOpen + "use_username_as_clientid true", same: "1883"},
		"a mount point":       {conf: importOpen + "listener 1884|mount_point factory/", same: "1883 1884", says: "On port 1884: Subscribers get Topics without the prefix"},
		"no QoS 2 or retain":  {conf: importOpen + "listener 1884|max_qos 1|retain_available false", same: "1883 1884"},
	})
}

func TestAnImportOfRandomListenersGivesMosquittosAnswers(t *testing.T) {
	random := seeded(t)
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	security := func() string {
		return pick("", "allow_anonymous true|", "allow_anonymous true|", "allow_anonymous false|") +
			pick("", "password_file @/passwd|", "password_file @/office-passwd|") + pick("", "acl_file @/acl|", "acl_file @/office-acl|")
	}
	cases := map[string]importCase{}
	for i := range scaled(6, 200) {
		conf := pick(importEach, importEach, security())
		for _, port := range []string{"1883", "1884", "8883", "8884"} {
			conf += "listener " + port + pick("|", " 127.0.0.1|", " 0.0.0.0|") + pick("", "", "mount_point factory/|") + pick("", "", "max_qos 1|")
			if strings.HasPrefix(conf, importEach) {
				conf += security() + pick("", "allow_zero_length_clientid false|")
			}
			if importSchemes[port] == "tls" {
				conf += "TLS|" + pick("", "tls_version tlsv1.3|", "ciphers AESGCM|") + pick("cafile @/ca.crt|", "cafile @/both-cas.crt|", "capath @/hashed|") +
					pick("", "require_certificate true|", "require_certificate true|use_identity_as_username true|", "require_certificate true|use_subject_as_username true|")
			}
		}
		cases[fmt.Sprint(i)] = importCase{conf: conf, alike: true}
	}
	importCompare(t, cases)
}

func TestAnImportIsNeverMoreOpenThanMosquitto(t *testing.T) {
	plugin := "plugin PLUGIN|plugin_opt_config_file ~/rights.json|"
	rights := map[string]string{"rights.json": `{"clients":[],"groups":[],"roles":[],"defaultACLAccess":{"publishClientSend":false}}`}
	importCompare(t, map[string]importCase{
		"an identity with no certificate": {conf: "listener 8883|TLS|use_identity_as_username true|allow_anonymous true", says: "conf:4: use_identity_as_username"},
		"an outdated revocation list":     {conf: importIdentity + "crlfile @/outdated.crl", says: "conf:7: crlfile"},
		"a revocation list on one listener": {
			conf: importIdentity + "crlfile @/current.crl|" + strings.Replace(importIdentity, "8883", "8884", 1),
			says: "On port 8884: A device whose certificate is revoked for port 8883",
		},
		"an authority that is no root": {conf: strings.Replace(importIdentity, "ca.crt", "sub-ca.crt", 1), says: "conf:4: cafile"},
		"a plugin":                     {conf: importOpen + plugin, files: rights, says: "conf:3: plugin"},
		"a plugin on one listener": {
			conf: importEach + importOpen + "listener 1884|allow_anonymous true|" + plugin, files: rights, same: "1883", says: "No device can connect to port 1884",
		},
		"a port line with no rule for anonymous clients": {
			conf: importEach + "port 1883|password_file @/passwd", says: "On port 1883: A device with no account is refused",
		},
		"an unknown setting": {conf: importOpen + "allow_only_plcs true", refused: true, says: "conf:3: allow_only_plcs"},
		"a grant against a pattern deny": {
			conf: "listener 1883|password_file @/passwd|acl_file ~/acl", files: map[string]string{"acl": "user mes|topic #|pattern deny factory/recipe"},
			says: "now holds for the account 'mes' too",
		},
	})
}

// importCompare tries every device on Mosquitto, and then on the gateway that is made from its config.
func importCompare(t *testing.T, cases map[string]importCase) {
	t.Parallel()
	plant := newImportPlant(t)
	plugins, _ := filepath.Glob("/usr/lib/*/mosquitto_dynamic_security.so")
	if len(plugins) == 0 {
		t.Fatal("Mosquitto's dynamic security plugin is not installed")
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			importIsolate(t)
			own := importPlant{dir: scratchDir(t)}
			expand := strings.NewReplacer("|", "\n", "@", plant.dir, "~", own.dir, "PLUGIN", plugins[0], "OFFICE", strings.TrimSpace(plant.read(t, "office-passwd")),
				"TLS", fmt.Sprintf("certfile %s/server.crt\nkeyfile %[1]s/server.key", plant.dir)).Replace
			write := func(file, text string) {
				text = expand(text + "|")
				if c.save != nil {
					text = c.save(file, text)
				}
				own.write(t, file, text)
			}
			for file, text := range c.files {
				write(file, text)
			}
			write("mosquitto.conf", c.conf)
			write("for20.conf", "user root|set_tcp_nodelay true|"+cmp.Or(c.for20, c.conf))

			want := plant.tryMosquitto(t, c, filepath.Join(own.dir, "for20.conf"))
			daemon, schemes, said := importGateway(t, filepath.Join(own.dir, "mosquitto.conf"))
			if !strings.Contains(said, c.says) {
				t.Errorf("init does not name %s", c.says)
			}
			got, clients := plant.try(t, schemes)
			// Messages may still be on their way. Waiting for them is of use only if all else is right.
			missing := func() []string {
				return slices.DeleteFunc(c.missing(want, got), func(fact string) bool { return strings.HasSuffix(fact, "image") })
			}
			isRead := func(fact string) bool { return strings.Contains(fact, " reads ") }
			if facts := missing(); len(facts) > 0 && len(slices.DeleteFunc(facts, isRead)) == 0 {
				must(t, daemon.Await("the messages that Mosquitto delivered", func() error {
					for _, client := range clients {
						client.catchUp(t)
					}
					if facts := missing(); len(facts) > 0 {
						return errors.New(strings.Join(facts, "\n"))
					}
					return nil
				}))
			}
			importSendLarge(t, clients)
			importReport(t, "only Mosquitto allows", c.missing(want, got))
			importReport(t, "only Sluice allows", slices.DeleteFunc(slices.Collect(maps.Keys(got)), func(fact string) bool { return want[fact] }))
			if t.Failed() {
				t.Logf("of %s, init said:\n%s", c.conf, said)
			}
		})
	}
}

// missing lists what Sluice should allow and does not.
func (c importCase) missing(want, got map[string]bool) (facts []string) {
	for fact := range want {
		port, _, _ := strings.Cut(fact, ":")
		_, from, _ := strings.Cut(fact, " from ")
		if (c.alike || strings.Contains(c.same, port) && strings.Contains(c.same, from)) && !got[fact] {
			facts = append(facts, fact)
		}
	}
	return facts
}

func importReport(t *testing.T, what string, facts []string) {
	t.Helper()
	slices.Sort(facts)
	if len(facts) > 0 {
		t.Errorf("%s %d things:\n%s", what, len(facts), strings.Join(facts[:min(len(facts), 12)], "\n"))
	}
}

func (p importPlant) tryMosquitto(t *testing.T, c importCase, conf string) map[string]bool {
	t.Helper()
	log := conf + ".log"
	mosquitto, err := process.Start(log, "mosquitto", "-c", conf)
	must(t, err)
	defer mosquitto.Kill()
	err = mosquitto.Await("Mosquitto", func() error {
		if !strings.Contains(process.LogTail(log), " running\n") { // an earlier line has the word too
			return errors.New("it has not started")
		}
		return nil
	})
	if c.refused != (err != nil) {
		t.Fatalf("Mosquitto should refuse the config: %v; it gave: %v", c.refused, err)
	}
	allowed, clients := p.try(t, importSchemes)
	importSendLarge(t, clients)
	for port := range strings.FieldsSeq(c.same) {
		writes := func(fact string) bool { return strings.HasPrefix(fact, port) && strings.Contains(fact, " writes ") }
		if !slices.ContainsFunc(slices.Collect(maps.Keys(allowed)), writes) {
			t.Fatalf("Mosquitto takes no message on port %s, so there is nothing to compare:\n%s", port, process.LogTail(log))
		}
	}
	return allowed
}

// importGateway runs init, and starts the result if there is one. It returns the scheme of each port.
func importGateway(t *testing.T, conf string) (daemon *sluice.Daemon, schemes map[string]string, said string) {
	t.Helper()
	daemon = newDaemon(t, sluice.Options{})
	rigs, err := os.ReadFile(daemon.Config)
	must(t, err)
	must(t, os.Remove(daemon.Config))
	out, err := daemon.CLI("init", "--config", daemon.Config, "--data-dir", daemon.DataDir, "--from-mosquitto", conf).CombinedOutput()
	if err != nil {
		wantExitCode(t, 1, err)
		return daemon, nil, string(out)
	}
	text, err := os.ReadFile(daemon.Config)
	must(t, err)
	if inRAM := "data_in_ram = true\n"; strings.Contains(string(rigs), inRAM) {
		must(t, os.WriteFile(daemon.Config, []byte(strings.Replace(string(text), "[gateway]\n", "[gateway]\n"+inRAM, 1)), 0o600))
	}
	var config struct {
		MQTT struct {
			Listen    []string
			Listeners map[string]struct{ Listen []string }
		}
	}
	must(t, toml.Unmarshal(text, &config))
	urls := config.MQTT.Listen
	for _, l := range config.MQTT.Listeners {
		urls = append(urls, l.Listen...)
	}
	schemes = map[string]string{}
	for _, listen := range urls {
		u, err := url.Parse(listen)
		must(t, err)
		schemes[u.Port()] = u.Scheme
	}
	must(t, daemon.Launch())
	must(t, daemon.Await("the imported gateway", func() error {
		for port := range schemes {
			if err := loopback.Answers("127.0.0.1:" + port); err != nil {
				return err
			}
		}
		_, err := daemon.Status()
		return err
	}))
	return daemon, schemes, string(out)
}

// try has every device log in at every port, subscribe to all and publish. It returns what the broker allowed.
func (p importPlant) try(t *testing.T, schemes map[string]string) (allowed map[string]bool, clients []*importClient) {
	t.Helper()
	allowed = map[string]bool{}
	for _, port := range slices.Sorted(maps.Keys(schemes)) {
		plain := schemes[port] == "tcp" || schemes[port] == "ws"
		for _, who := range slices.Sorted(maps.Keys(importDevices)) {
			if d := importDevices[who]; plain && (d.certificate != "" || d.cipher != 0) {
				continue
			}
			if c := p.login(t, schemes[port], "127.0.0.1:"+port, who, allowed); c != nil {
				c.ask(t, &packets.Subscribe{PacketID: 3, Subscriptions: []packets.SubOptions{{Topic: "#"}}, Properties: &packets.Properties{}})
				clients = append(clients, c)
			}
		}
		for _, host := range []string{"127.0.0.1", "127.0.0.2", "::1"} {
			if loopback.Answers(net.JoinHostPort(host, port)) == nil {
				allowed[port+": listens on "+host] = true
			}
		}
	}
	for _, c := range clients {
		for _, topic := range importTopics {
			c.publish(t, topic, 0)
		}
	}
	for _, c := range clients {
		c.catchUp(t)
	}
	return allowed, clients
}

// importSendLarge comes last, as a broker may hang up on it.
func importSendLarge(t *testing.T, clients []*importClient) {
	t.Helper()
	for _, c := range clients {
		c.publish(t, "factory/image", 3000)
	}
}
