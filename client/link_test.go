package client_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/client"
	"github.com/sluice-mq/sluice/test/rig/certs"
)

func TestASilentLinkIsNoticedAndReplaced(t *testing.T) {
	g := startGateway(t, "max_keepalive = '1s'\n"+plant)
	l, url := newLink(t, g)
	c := open(t, url, nil)
	r := read(t, c, nil)
	l.Silence()
	l.Restore()
	sendNumbers(t, c, "factory/a", 0, 1)
	wantNumbers(t, r, 0, 1)
}

func TestACertificateIsAnAccount(t *testing.T) {
	dir := t.TempDir()
	set, err := certs.New(dir)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "acl"), []byte("user client\ntopic readwrite mine/#\n"), 0o600))
	g := startGateway(t, "")
	g.stop()
	must(t, os.WriteFile(g.file(), fmt.Appendf(nil,
		"[gateway]\ndata_dir = 'data'\n[auth]\nacl_file = %q\n[mqtt]\nlisten = ['tls://%s']\n[mqtt.tls]\ncert_file = %q\nkey_file = %q\nclient_ca_file = %q\n",
		filepath.Join(dir, "acl"), g.addr, set.Server.Cert, set.Server.Key, set.CA), 0o600))
	g.start()
	authority, err := os.ReadFile(set.CA)
	must(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(authority)
	if _, err := client.Open(longContext(t), g.url(), &client.Options{TLS: config}); !strings.Contains(fmt.Sprint(err), "certificate") {
		t.Errorf("no certificate gave %v", err)
	}

	own, err := tls.LoadX509KeyPair(set.Client.Cert, set.Client.Key)
	must(t, err)
	config.Certificates = []tls.Certificate{own}
	c := open(t, g.url(), &client.Options{TLS: config})
	must(t, c.Send(longContext(t), client.Message{Topic: "mine/a"}))
	wantError(t, c.Send(longContext(t), client.Message{Topic: "theirs/a"}), client.ErrDenied, "theirs/a")
}
