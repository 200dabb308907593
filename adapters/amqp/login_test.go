package amqp

import (
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"os"
	"strings"
	"testing"

	client "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access/passwd"
	"github.com/sluice-mq/sluice/test/rig/certs"
)

func TestEachMechanismLogsInItsAccount(t *testing.T) {
	set, err := certs.New(t.TempDir())
	must(t, err)
	load := func(p certs.Pair) []tls.Certificate {
		pair, err := tls.LoadX509KeyPair(p.Cert, p.Key)
		must(t, err)
		return []tls.Certificate{pair}
	}
	authority, err := os.ReadFile(set.CA)
	must(t, err)
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(authority)
	secure := &tls.Config{Certificates: load(set.Server), ClientCAs: pool, ClientAuth: tls.VerifyClientCertIfGiven}
	r := start(t, func(o *Options) { o.TLS = func(string) *tls.Config { return secure } })
	must(t, r.server.Set(listen.Address{URL: url.URL{Scheme: "tls", Host: "127.0.0.1:0"}}))
	address := "amqps" + strings.TrimPrefix(r.server.Stats().Listeners[0], "tls")
	r.setPolicy(passwd.New([]byte("pw")), "user ann\ntopic $queue/ann\nuser client\ntopic $queue/client\n")

	for _, c := range []struct {
		login        client.Authentication
		certificates []tls.Certificate
		account      string // none if it is refused
	}{
		{&client.PlainAuth{Username: "ann", Password: "pw"}, nil, "ann"},
		{tableAuth{"ann", "pw"}, nil, "ann"},
		{tableAuth{"ann", "wrong"}, nil, ""},
		{&client.AMQPlainAuth{Username: "ann", Password: "pw"}, nil, "ann"},
		{&client.ExternalAuth{}, load(set.Client), "client"},
		{&client.ExternalAuth{}, nil, ""},
	} {
		conn, err := client.DialConfig(address, client.Config{
			SASL: []client.Authentication{c.login}, TLSClientConfig: &tls.Config{RootCAs: pool, Certificates: c.certificates}, Heartbeat: testTimeout,
		})
		if (err == nil) != (c.account != "") {
			t.Fatalf("%T %v: %v", c.login, c.login, err)
		} else if err != nil {
			continue
		}
		p := open(t, conn)
		want(t, "with its user-id", p.post("", p.declare(c.account), client.Publishing{UserId: c.account}).Wait(), true)
		p.refused(codeAccess, func(p *peer) { _, _ = p.QueueDeclare("other", true, false, false, false, nil) })
		must(t, conn.Close())
	}
}

// A tableAuth is AMQPLAIN as py-amqp sends it: a table without its length.
type tableAuth struct{ name, password string }

func (tableAuth) Mechanism() string { return "AMQPLAIN" }

func (a tableAuth) Response() string {
	return string(encoder{}.field(textField("LOGIN", a.name)).field(textField("PASSWORD", a.password)))
}
