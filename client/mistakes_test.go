package client_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/client"
	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestTLSToAPlainListenerIsExplained(t *testing.T) {
	_, err := client.Open(longContext(t), "sluices://"+startGateway(t, "").addr, nil)
	if !strings.Contains(fmt.Sprint(err), "use sluice://") {
		t.Errorf("got %v", err)
	}
}

func TestAMessageIsRejectedOnceNoHandlerWantsItAgain(t *testing.T) {
	ctx, c := longContext(t), open(t, startGateway(t, plant+"dead_letter = 'failed'\n[queues.failed]\n").url(), nil)
	var dispatcher client.Dispatcher
	dispatcher.AddType("", func(context.Context, *client.Delivery) error { return fmt.Errorf("forged: %w", client.ErrReject) })
	dispatcher.AddType("", func(_ context.Context, d *client.Delivery) error {
		if d.Attempt == 1 {
			return errors.New("the database is busy")
		}
		return nil
	})
	_, err := c.Push(ctx, map[string]client.Handler{client.Queue("jobs"): dispatcher.Dispatch}, nil)
	must(t, err)
	must(t, c.Send(ctx, client.Message{Topic: "jobs/a"}))
	d := receive(t, pull(t, c, client.Queue("failed")))
	if d.Header("sluice-dead-reason") != "rejected" || d.Header("sluice-dead-attempts") != "2" {
		t.Errorf("got %+v", d)
	}
}

// withACL returns the config for an ACL file.
func withACL(t *testing.T, rules string) string {
	file := filepath.Join(t.TempDir(), "acl")
	must(t, os.WriteFile(file, []byte(rules), 0o600))
	return fmt.Sprintf("[auth]\nacl_file = %q\n", file)
}

func TestAResponderThatMayNotAnswerDoesNotWorkAgain(t *testing.T) {
	g := startGateway(t, plant+withACL(t, "topic readwrite jobs/#\n"))
	ctx, c := longContext(t), open(t, g.url(), nil)
	_, err := c.Push(ctx, map[string]client.Handler{
		client.Queue("jobs"): c.Responder(func(_ context.Context, d *client.Delivery) (client.Message, error) {
			if d.Attempt == 2 {
				t.Error("the work was done again")
			}
			return client.Message{}, nil
		}),
	}, nil)
	must(t, err)
	must(t, c.Send(ctx, client.Message{Topic: "jobs/a", ReplyTo: "replies/a"}))
	awaitQueue(t, g, 0)
}

func TestACertificatesAccountGetsItsReplies(t *testing.T) {
	set, err := certs.New(t.TempDir())
	must(t, err)
	g := startGateway(t, "")
	g.stop()
	must(t, os.WriteFile(g.file(), fmt.Appendf(nil,
		"[gateway]\ndata_dir = 'data'\n[mqtt]\nlisten = ['tls://%s']\n[mqtt.tls]\ncert_file = %q\nkey_file = %q\nclient_ca_file = %q\n%s",
		g.addr, set.Server.Cert, set.Server.Key, set.CA, withACL(t, "pattern readwrite ask\npattern read replies/%u/#\npattern write replies/#\n")), 0o600))
	g.start()
	authority, err := os.ReadFile(set.CA)
	must(t, err)
	own, err := tls.LoadX509KeyPair(set.Client.Cert, set.Client.Key)
	must(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{own}}
	config.RootCAs.AppendCertsFromPEM(authority)

	c := open(t, g.url(), &client.Options{TLS: config})
	_, err = c.Push(longContext(t), map[string]client.Handler{
		"ask": c.Responder(func(_ context.Context, d *client.Delivery) (client.Message, error) {
			return client.Message{Payload: append([]byte("re "), d.Payload...)}, nil
		}),
	}, nil)
	must(t, err)
	wantAnswers(t, c, "ask")
}

func TestARefusedBatchNamesWhatWasInItsWay(t *testing.T) {
	g := startGateway(t, plant+"max_size = '4MiB'\n[storage]\nfull_wait = '0s'\n"+withACL(t, "topic jobs/#\ntopic factory/#\n"))
	ctx, c := longContext(t), open(t, g.url(), nil)
	commit := func(topic string) error {
		b := c.Batch()
		must(t, b.Add(client.Message{Topic: "factory/a"}))
		must(t, b.Add(client.Message{Topic: topic, Payload: shardtest.Noise(0, 512<<10)}))
		return b.Commit(ctx)
	}
	wantError(t, commit("secret/a"), client.ErrDenied, "secret/a")
	var err error
	for err == nil {
		err = commit("jobs/a")
	}
	wantError(t, err, client.ErrFull, "Queue jobs is full")
}
