package config

import (
	"slices"
	"testing"
	"time"
)

const (
	bridged    = "[bridges.b]\nurl = 'tcp://m'\n"
	bridgeIn   = "[[bridges.b.subscribe]]\n"
	bridgeOut  = "[[bridges.b.forward]]\n"
	bridgeLine = "[gateway]\nid = 'line-1'\n"
)

func TestBridgeDefaults(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "secret", "\ufeffword\r\n")
	b := mustLoad(t, bridgeLine+stream+"[bridges.b]\nurl = 'mqtts://m.example.com'\npassword_file = 'secret'\n"+bridgeOut+"stream = 't'").Bridges[0]
	config, err := b.TLSConfig()
	if err != nil || config.InsecureSkipVerify || b.Password.Reveal() != "word" || b.ClientID != "sluice-line-1-b" ||
		b.KeepAlive != 15*time.Second || b.MaxPacketSize != 1<<20+64<<10 || !b.Forwards[0].Retain {
		t.Errorf("got %+v, %v", b, err)
	}
}

func TestBridgeURLsAsClientsSpellThem(t *testing.T) {
	for text, want := range map[string]string{
		"mqtt://m": "tcp://m:1883", "SSL://m/": "tls://m:8883", "tls://10.0.0.1:1": "tls://10.0.0.1:1",
		"tcp://[::1]": "tcp://[::1]:1883", "wss://m/mqtt": "wss://m:443/mqtt",
	} {
		var r Remote
		if err := r.parse(text); err != nil || r.String() != want {
			t.Errorf("%s gave %s, %v", text, r, err)
		}
	}
}

func TestBadBridgesAreExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	const old = "protocol = '3.1.1'\n"
	refusals(t, map[string]string{
		"[bridges.b]":                       "1: bridges.b.url: missing",
		"[bridges.b]\nurl = 'm:1883'":       "2: bridges.b.url: …not a URL",
		"[bridges.b]\nurl = 'http://m'":     "2: bridges.b.url: …unknown scheme",
		"[bridges.b]\nurl = 'tcp://u:p@m'":  "2: bridges.b.url: it holds a login",
		"[bridges.b]\nurl = 'tcp://:1883'":  "2: bridges.b.url: …the host or the port is missing",
		bridged + "namespace = 'other'":     "3: bridges.b.namespace: …no such namespace",
		bridged + "[bridges.b.tls]":         "3: bridges.b.tls: …nothing would be encrypted",
		bridged + old + "password = 'p'":    "1: bridges.b.username: missing",
		bridged + "renamed_from = 'b'":      "3: bridges.b.renamed_from: …a bridge still has this name",
		bridged + bridgeOut + "stream='no'": "4: bridges.b.forward[1].stream: …no such Stream",

		bridged + old + bridgeIn + "filter = '$queue/q/t/#'":            `5: bridges.b.subscribe[1].filter: …a $queue/ source needs a Subscription Identifier…set protocol = "5"`,
		bridged + old + bridgeIn + "filter = '$stream/s'":               "5: …a $stream/ source needs a Subscription Identifier",
		bridged + bridgeIn + "filter = '$queue/#'":                      "4: …the name is missing",
		bridged + bridgeIn + "filter = '$share/g'":                      "4: …the group or the filter is missing",
		bridged + bridgeIn + "filter = '$SYS/#'":                        "4: …only the gateway publishes under $SYS/",
		bridged + bridgeIn + "filter = 'a/#/b'":                         "4: …# must be the last level",
		bridged + bridgeIn + "filter = 'a'\nadd_prefix = 'x/#/'":        "5: bridges.b.subscribe[1].add_prefix: …wildcards",
		bridged + bridgeIn + "filter = 'a'\n" + bridgeIn + "filter='a'": "6: …has this filter already",

		bridged + "notify_remote = 'never'":                               "1: bridges.b.notification_topic: missing",
		bridged + "notification_topic = 'up/#'":                           "3: bridges.b.notification_topic: …wildcards",
		bridged + "notification_topic = '$SYS/sluice/heartbeat'":          "3: …the gateway's own reports",
		bridged + bridgeIn + "filter = 'a'\nqos = 2":                      "5: bridges.b.subscribe[1].qos",
		bridged + bridgeIn + "filter = 'a'\nremap = [{filter = 'a/#/b'}]": "5: bridges.b.subscribe[1].remap[1].filter",
		"[bridges.b]\nurl = 'tls://m'\nfallback_urls = ['tcp://n']":       "3: bridges.b.fallback_urls[1]: …the url has TLS and this has none",
		"[bridges.b]\nurl = 'tls://m'\ntls.any_name = true":               "3: bridges.b.tls.any_name: anybody can get a certificate",
		"[bridges.b]\nurl = 'tls://m'\ntls.pinned_cert_file = 'none'":     "3: bridges.b.tls.pinned_cert_file",

		"[bridges.b]\nurl = 'tls://m'\ntls.ca_file = 'none'":                                 "3: bridges.b.tls.ca_file",
		bridged + "client_id = 'x'\n[bridges.c]\nurl = 'tcp://m'\nclient_id = 'x'":           "6: bridges.c.client_id: bridge b has the same id",
		stream + bridged + bridgeOut + "stream = 't'\n" + bridgeOut + "stream = 't'":         "8: …forwards the Stream already",
		"[namespaces.n]\n" + stream + "namespace='n'\n" + bridged + bridgeOut + "stream='t'": `8: …set the bridge's namespace = "n"`,
	})
}

func TestDoubtfulBridgesGetAWarning(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, want := range map[string]string{
		bridged:                    "…carries nothing",
		bridged + "password = 'p'": "…the network can read the password",
		bridged + bridgeIn + "filter = 'a'\nadd_prefix = 'x'":   "…does not end with /",
		bridged + bridgeOut + "stream = '" + LedgerStream + "'": "…brokers refuse Topics under $SYS/",
	} {
		warnings := mustLoad(t, bridgeLine+stream+text).Warnings()
		if !slices.ContainsFunc(warnings, func(line string) bool { return says(line, want) }) {
			t.Errorf("%s\n got %v\nwant %s", text, warnings, want)
		}
	}
}

func TestOldNamesThatDifferInCaseAreTwoBridges(t *testing.T) {
	t.Chdir(t.TempDir())
	c := mustLoad(t, bridged+"renamed_from = 'Old'\n[bridges.c]\nurl = 'tcp://m'\nrenamed_from = 'old'")
	if b, c := c.Bridges[0].RenamedFrom, c.Bridges[1].RenamedFrom; b != "Old" || c != "old" {
		t.Errorf("the old names are %q and %q", b, c)
	}
}
