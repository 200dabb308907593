package config

import (
	"strings"
	"testing"
)

func TestTheDefaultAddressYieldsToNamedListeners(t *testing.T) {
	t.Chdir(t.TempDir())
	const named = "[mqtt.listeners.a]\nlisten = ['tcp://127.0.0.1:1883']\n[streams.s]\nfilters = ['#']\n"
	if c := mustLoad(t, named); len(c.MQTT.Listen) > 0 || len(c.Warnings()) > 0 {
		t.Errorf("got %v, with the warnings %q", c.MQTT.Listen, c.Warnings())
	}
	if c := mustLoad(t, "mqtt.listen = ['tcp://127.0.0.1:1884']\n"+named); len(c.MQTT.Listen) != 1 {
		t.Errorf("got %v", c.MQTT.Listen)
	}
}

func TestListenersShareAPortOnlyWhereBothCanBeBound(t *testing.T) {
	t.Chdir(t.TempDir())
	table := func(name, where string) string {
		host, device, _ := strings.Cut(where, " on ")
		if device != "" {
			device = "interface = '" + device + "'\n"
		}
		return "[mqtt.listeners." + name + "]\nlisten = ['tcp://" + host + ":1883']\n" + device
	}
	for _, c := range []struct {
		a, b string
		ok   bool
	}{
		{"0.0.0.0 on eth0", "0.0.0.0 on eth1", true},
		{"0.0.0.0 on eth0", "127.0.0.1", true},
		{"10.0.0.1", "10.0.1.1", true},
		{"[::ffff:0.0.0.0]", "[::1]", true},
		{"[::ffff:0.0.0.0]", "127.0.0.1", false},
		{"[::ffff:0.0.0.0]", "[::]", false},
		{"0.0.0.0", "[::1]", false},
		{"0.0.0.0 on eth0", "0.0.0.0 on eth0", false},
		{"0.0.0.0 on eth0", "10.0.0.1 on eth0", false},
		{"0.0.0.0 on eth0", "[::]", false},
		{"10.0.0.1 on eth0", "0.0.0.0", false},
		{"10.0.0.1 on eth0", "10.0.0.1", false},
	} {
		for _, text := range []string{table("a", c.a) + table("b", c.b), table("a", c.b) + table("b", c.a)} {
			if _, err := load(t, text); (err == nil) != c.ok || err != nil && !strings.Contains(err.Error(), "another listener has this port") {
				t.Errorf("%s\ngave %v", text, err)
			}
		}
	}
}

func TestMistakesInANamedListenerAreNamedOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	issue(t, "x")
	const plain, secure = "[mqtt.listeners.a]\nlisten = ['tcp://0.0.0.0:1']\n", "[mqtt.listeners.a]\nlisten = ['tls://0.0.0.0:1']\n"
	const pair = "[mqtt.tls]\ncert_file = 'x.crt'\nkey_file = 'x.key'\n"
	for text, want := range map[string]string{
		"[mqtt.listeners.a]\n":                                               "mqtt.listeners.a.listen: missing or empty",
		plain + "interface = '10.0.0.1'":                                     "put any address in listen",
		plain + "namespace = 'packing'":                                      "mqtt.listeners.a.namespace: \"packing\": there is no such namespace",
		plain + "password_file = 'gone'":                                     "mqtt.listeners.a.password_file",
		"auth.password_file = 'gone'\n" + plain:                              "auth.password_file",
		plain + "cert_file = 'x.crt'":                                        "move it under [mqtt.listeners.a.tls]",
		plain + "require_certificate = true":                                 "Mosquitto's name, so use client_ca_file, under [mqtt.listeners.a.tls]",
		plain + "bind_interface = 'eth1'":                                    "Mosquitto's name, so use interface",
		plain + "password_file = false":                                      `"off" for none`,
		plain + "password_file = ''":                                         `"off" for none`,
		"[listeners.a]\nlisten = []":                                         "[mqtt.listeners.NAME]",
		secure:                                                               "set cert_file and key_file under [mqtt.listeners.a.tls]",
		pair + secure + "tls.cert_file = 'x.crt'":                            "mqtt.listeners.a.tls.key_file: missing",
		pair + secure + "tls.account_from = 'password'":                      "set client_ca_file too",
		pair + "client_ca_file = 'gone'\n" + secure + "tls.crl_file = 'off'": "mqtt.tls.client_ca_file",
		"mqtt.listen = ['tcp://127.0.0.1:1']\n" + plain:                      "has this port, in mqtt.listen; remove one",
		plain + "[amqp]\nlisten = ['tcp://127.0.0.1:1']":                     "amqp.listen[1]",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\ngave %v, want one line with %q", text, err, want)
		}
	}
}

func TestAListenerMayDoWithoutTheSharedClientCA(t *testing.T) {
	t.Chdir(t.TempDir())
	issue(t, "x")
	c := mustLoad(t, `
[mqtt.tls]
cert_file = "x.crt"
key_file = "x.key"
client_ca_file = "x.crt"
account_from = "subject"
[mqtt.listeners.devices]
listen = ["tls://127.0.0.1:1"]
[mqtt.listeners.people]
listen = ["tls://127.0.0.1:2"]
tls.client_ca_file = "off"
`)
	trusts := c.Policy().Trusts
	if devices := trusts["MQTT/devices"]; devices == nil || devices.AccountFrom != "subject" || trusts["MQTT/people"] != nil {
		t.Errorf("the trusts are %+v", trusts)
	}
	if people := c.MQTT.Listeners[1].TLS.Config(); len(people.Certificates) != 1 || people.ClientCAs != nil {
		t.Errorf("the other listener has %+v", people)
	}
}
