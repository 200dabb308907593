//go:build !core

package config

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/uaserver"
)

const (
	ovenPoints = "[streams.all]\nfilters = ['#']\n[opcua.oven]\npoints = [{name = 'temp', node = 'ns=2;s=Temp'}]\n"
	ovenTable  = ovenPoints + "url = 'opc.tcp://127.0.0.1'\n"
	someSum    = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
)

func TestAFingerprintIsTakenAsToolsShowIt(t *testing.T) {
	t.Chdir(t.TempDir())
	colons := strings.Repeat("01:23:45:67:89:AB:CD:EF:", 4)[:95]
	for _, text := range []string{"sha256:" + someSum, someSum, "SHA256 Fingerprint=" + colons, "\u200e" + strings.ReplaceAll(colons, ":", " ")} {
		c := mustLoad(t, ovenTable+"server_fingerprint = '"+text+"'")
		if got := c.OPCUA[0].ServerFingerprint; got != "sha256:"+someSum || len(c.Warnings()) > 0 {
			t.Errorf("%s gave %s, %q", text, got, c.Warnings())
		}
	}
}

func TestOPCUAMistakesAreExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	issue(t, "x")
	for text, want := range map[string]string{
		ovenPoints + "url = '10.0.0.1:4840'":                        "not an OPC UA address",
		ovenPoints + "url = 'opc.tcp://u:hunter2@h'":                "move that to username",
		ovenPoints + "url = 'opc.tcp://h:0'":                        "port",
		strings.Replace(ovenTable, "ns=2;s=", "", 1):                "points[1].node",
		ovenTable + "security_policy = 'Basic512'":                  "Basic256Sha256",
		ovenTable + "server_fingerprint = '" + someSum[:40] + "'":   "SHA-1",
		ovenTable + "server_cert_file = 'x.crt'\nca_file = 'x.crt'": "keep one",
		ovenTable + "server_cert_file = 'x.key'":                    "no certificate",
		ovenTable + "server_uri = 'urn:a'":                          "only with ca_file",
		ovenTable + "password = 'hunter2'":                          "username: missing",
		ovenTable + "username = 'u'":                                "password: missing",
		ovenTable + "username = 'u'\nuser_cert_file = 'x.crt'":      "one login",
		ovenTable + "security = 'none'\nuser_cert_file = 'x.crt'":   "does not prove",
		ovenTable + "cert_file = 'x.crt'":                           "key_file: missing",
		ovenTable + "cert_file = 'x.crt'\nkey_file = 'x.key'":       "no RSA private key",

		ovenTable: "no server is trusted",
		ovenTable + "security = 'none'\nusername = 'u'\npassword = 'hunter2'": "no server is trusted",
		ovenTable + "security = 'none'\nserver_cert_file = 'x.crt'":           "can pass for it",
	} {
		c, err := load(t, text)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(c.Warnings())
		}
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s\ngave %s, want %s", text, got, want)
		}
	}
}

func TestOPCUAFilesAreReadInEitherFormAndAChangeShows(t *testing.T) {
	t.Chdir(t.TempDir())
	ca, err := uaserver.NewCA(".", "ca")
	if err != nil {
		t.Fatal(err)
	}
	own, err := uaserver.NewIdentity(".", "own", ca)
	if err != nil || ca.Revoke("list") != nil {
		t.Fatal(err)
	}
	text := fmt.Sprintf("%sca_file = %q\ncrl_file = 'list'\ncert_file = %q\nkey_file = %q\nuser_cert_file = %[3]q\nuser_key_file = %[4]q", ovenTable, ca.CertFile, own.CertFile, own.KeyFile)
	first := mustLoad(t, text)
	for _, name := range []string{ca.CertFile, "list", own.CertFile, own.KeyFile} {
		content, _ := os.ReadFile(name)
		block, _ := pem.Decode(content)
		write(t, name, string(block.Bytes))
	}
	if !reflect.DeepEqual(first.OPCUA, mustLoad(t, text).OPCUA) {
		t.Error("the same files in DER would restart the source")
	}
	if got := fmt.Sprint(first.Expiries()); strings.Count(got, "{opcua.oven.") != 3 {
		t.Errorf("the expiries are %s", got)
	}
	key := first.OPCUA[0].files.application.Key.D.String()
	if shown, _ := json.Marshal(first); strings.Contains(fmt.Sprintf("%s %+v", shown, first), key) {
		t.Error("the key shows")
	}

	if err := ca.Revoke("list", own); err != nil {
		t.Fatal(err)
	}
	second := mustLoad(t, text)
	before, _ := first.OPCUA[0].Connection()
	after, _ := second.OPCUA[0].Connection()
	certificate := ParseAuthorities(after.User.Certificate)[0]
	if reflect.DeepEqual(first.OPCUA, second.OPCUA) || before.Trust.IsRevoked(certificate) || !after.Trust.IsRevoked(certificate) {
		t.Error("a revocation does not take effect")
	}
	if _, err := load(t, strings.Replace(text, ca.CertFile, own.CertFile, 1)); err == nil || !strings.Contains(err.Error(), "no certificate in ca_file signed") {
		t.Errorf("a list of another authority gave %v", err)
	}
}
