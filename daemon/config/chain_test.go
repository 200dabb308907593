package config

import "testing"

func TestChainFileAddsOnlyTheIntermediatesThatTheCertificateLacks(t *testing.T) {
	t.Chdir(t.TempDir())
	own, line := expiring(t, "own", "line", 2005), expiring(t, "line", "site", 2004)
	write(t, "chain", expiring(t, "root", "root", 2009)+expiring(t, "site", "root", 2001)+expiring(t, "site", "root", 2003)+
		expiring(t, "unrelated", "root", 2002)+line)
	const text = "mqtt = {listen = ['tls://127.0.0.1:1'], tls = {cert_file = 'own', key_file = 'key', chain_file = 'chain'}}"
	for file, lineKey := range map[string]string{own: "chain_file", own + line: "cert_file"} {
		write(t, "own", file)
		wantExpiries(t, text, "mqtt.tls.cert_file own 2005", "mqtt.tls."+lineKey+" line 2004", "mqtt.tls.chain_file site 2003", "mqtt.tls.chain_file root 2009")
		if sent := mustLoad(t, text).MQTT.TLS.Config().Certificates[0].Certificate; len(sent) != 3 {
			t.Errorf("%d certificates are sent", len(sent))
		}
	}
	write(t, "own", own+line)
	wantExpiries(t, "[mqtt.tls]\ncert_file = 'own'\nkey_file = 'key'\n[mqtt.listeners.a]\nlisten = ['tls://127.0.0.1:1']\ntls.chain_file = 'chain'",
		"mqtt.tls.cert_file own 2005", "mqtt.tls.cert_file line 2004", "mqtt.listeners.a.tls.chain_file site 2003", "mqtt.listeners.a.tls.chain_file root 2009")
}

func TestAuthoritiesThatSignedEachOtherEndTheChain(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "own", expiring(t, "own", "a", 2005))
	write(t, "chain", expiring(t, "a", "b", 2004)+expiring(t, "b", "a", 2003))
	c := mustLoad(t, "mqtt.tls = {cert_file = 'own', key_file = 'key', chain_file = 'chain'}")
	if sent := c.MQTT.TLS.Config().Certificates[0].Certificate; len(sent) != 3 {
		t.Errorf("%d certificates are sent", len(sent))
	}
}
