package client_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-mq/sluice/client"
	"github.com/sluice-mq/sluice/router/access/passwd"
	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/link"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

const plant = "[streams.all]\nfilters = ['factory/#']\n[queues.jobs]\nfilters = ['jobs/#']\n"

func wantError(t *testing.T, err, want error, words string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(fmt.Sprint(err), words) {
		t.Errorf("got %v, want %q with the words %q", err, want, words)
	}
}

// brief returns a context for a wait that is meant to run out.
func shortContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func newLink(t *testing.T, g *testGateway) (l *link.Link, url string) {
	l, err := link.New(g.addr)
	must(t, err)
	t.Cleanup(l.Close)
	return l, "sluice://" + l.Addr()
}

func numbered(topic string, n int) client.Message {
	return client.Message{Topic: topic, Key: strconv.Itoa(n), Payload: []byte(strconv.Itoa(n))}
}

func sendNumbers(t *testing.T, c *client.Client, topic string, from, to int) {
	t.Helper()
	ctx := longContext(t)
	var sent []*client.Pending
	for n := from; n < to; n++ {
		sent = append(sent, c.SendAsync(ctx, numbered(topic, n)))
	}
	for _, p := range sent {
		must(t, p.Wait(ctx))
	}
}

// awaitOutage returns once the Client knows that it has no connection.
func awaitOutage(t *testing.T, c *client.Client) {
	t.Helper()
	must(t, wait.Until("the outage to be noticed", func() error {
		if err := c.Send(shortContext(t), client.Message{Topic: "probe"}); !strings.Contains(fmt.Sprint(err), "no connection to") {
			return fmt.Errorf("a send gave %w", err)
		}
		return nil
	}))
}

func TestEveryFieldArrives(t *testing.T) {
	ctx, c := longContext(t), open(t, startGateway(t, plant).url(), nil)
	want := client.Message{
		Topic: "jobs/größe", Payload: []byte{0, 1, 255}, Key: "k", Tags: []string{"a", "b"}, Type: "t", ContentType: "x/y",
		Headers: []client.Header{{Name: "z", Value: "1"}, {Name: "a"}, {Name: "z", Value: "2"}}, Expiry: time.Hour, ReplyTo: "r", Correlation: []byte{0, 9},
	}
	sent := want
	sent.Payload, sent.Headers = []byte{0, 1, 255}, append([]client.Header{{Name: "Sluice-Receipt", Value: "forged"}}, want.Headers...)
	p := c.SendAsync(ctx, sent)
	clear(sent.Payload) // it is the caller's again
	must(t, p.Wait(ctx))

	got := receive(t, pull(t, c, client.Queue("jobs")))
	if got.Expiry <= 0 || got.Expiry > time.Hour || got.Time.IsZero() || got.Attempt != 1 {
		t.Errorf("got %+v", got)
	}
	got.Expiry = want.Expiry
	if diff := cmp.Diff(want, got.Message); diff != "" {
		t.Error(diff)
	}
}

func TestBadMessagesAreRefusedAndHarmNoOthers(t *testing.T) {
	ctx, c := longContext(t), open(t, startGateway(t, "max_packet_size = '256KiB'\n"+plant).url(), nil)
	for words, m := range map[string]client.Message{
		"no Topic":        {},
		"only filters":    {Topic: "a/#"},
		"ReplyTo holds":   {Topic: "a", ReplyTo: "+"},
		"must be UTF-8":   {Topic: "a", Key: "\xff"},
		"no NUL":          {Topic: "a\x00"},
		"at most 65,535":  {Topic: "a", Headers: []client.Header{{Name: "h", Value: strings.Repeat("x", 1<<16)}}},
		"Correlation":     {Topic: "a", Correlation: make([]byte, 1<<16)},
		"5000 headers":    {Topic: "a", Tags: make([]string, 5000)},
		"negative":        {Topic: "a", Expiry: -1},
		"max_packet_size": {Topic: "a", Payload: make([]byte, 256<<10)},
	} {
		wantError(t, c.Send(ctx, m), client.ErrInvalid, words)
		wantError(t, c.SendAsync(ctx, m).Wait(ctx), client.ErrInvalid, words)
		wantError(t, c.SendOneWay(ctx, m), client.ErrInvalid, words)
	}
	wantError(t, c.Send(ctx, client.Message{Topic: client.Queue("jbos")}), client.ErrInvalid, "jbos")
	tooDeep := client.Message{Topic: strings.Repeat("a/", 500)}
	wantError(t, c.Send(ctx, tooDeep), client.ErrInvalid, "levels")

	// The gateway hangs up over this one.
	must(t, c.SendOneWay(ctx, tooDeep))
	sendNumbers(t, c, "factory/a", 0, 10)
	must(t, c.Send(ctx, client.Message{Topic: "a", Payload: make([]byte, 256<<10-40)}))
}

func TestAMessageThatEndsEveryConnectionIsGivenUp(t *testing.T) {
	g := startGateway(t, plant)
	ctx, c := longContext(t), open(t, g.url(), nil)
	g.stop()
	large := c.SendAsync(ctx, client.Message{Topic: "factory/a", Payload: make([]byte, 2<<10)})
	small := c.SendAsync(ctx, client.Message{Topic: "factory/a"})
	g.configure("max_packet_size = '1KiB'\n" + plant)
	g.start()
	wantError(t, large.Wait(ctx), client.ErrInvalid, "max_packet_size")
	must(t, small.Wait(ctx))
}

func TestSendsKeepTheirOrderThroughCutsAndARestart(t *testing.T) {
	const total = 3000
	g := startGateway(t, plant)
	l, url := newLink(t, g)
	ctx, c := longContext(t), open(t, url, nil)
	var sent []*client.Pending
	for n := range total {
		sent = append(sent, c.SendAsync(ctx, numbered("factory/a", n)))
		switch n {
		case 500, 1500:
			must(t, sent[n-400].Wait(ctx))
			l.Cut()
			l.Restore()
		case 2500:
			g.stop()
			g.start()
		}
	}
	for _, p := range sent {
		must(t, p.Wait(ctx))
	}
	r, next := read(t, c, &client.ReadOptions{Start: client.Earliest()}), 0
	for next < total {
		if n := number(t, take(t, r)); n > next {
			t.Fatalf("%d came before %d", n, next)
		} else if n == next {
			next++
		}
	}
}

func TestASendThatWasGivenUpNeverLeaves(t *testing.T) {
	l, url := newLink(t, startGateway(t, plant))
	c := open(t, url, nil)
	l.Cut()
	awaitOutage(t, c)
	wantError(t, c.Send(shortContext(t), numbered("jobs/a", 1)), client.ErrNotSent, "no connection")
	l.Restore()
	sendNumbers(t, c, "jobs/a", 2, 3)
	if n := number(t, receive(t, pull(t, c, client.Queue("jobs")))); n != 2 {
		t.Errorf("%d arrived", n)
	}
}

func TestAnOutageHoldsOnlySoMuchAndCloseSaysWhatWasLost(t *testing.T) {
	t.Parallel() // it waits out the grace of Close
	l, url := newLink(t, startGateway(t, plant))
	ctx, c := longContext(t), open(t, url, nil)
	l.Silence()
	m := client.Message{Topic: "factory/a", Payload: make([]byte, 1<<20-100)}
	var last *client.Pending
	for range 8 {
		last = c.SendAsync(ctx, m)
	}
	wantError(t, c.SendAsync(shortContext(t), m).Wait(ctx), client.ErrNotSent, "")
	if err := c.Close(); !strings.Contains(fmt.Sprint(err), "8 of the messages") {
		t.Errorf("Close gave %v", err)
	}
	wantError(t, last.Wait(ctx), client.ErrClosed, "")
	wantError(t, c.Send(ctx, m), client.ErrClosed, "")
	_, err := c.Pull(ctx, "a", nil)
	wantError(t, err, client.ErrClosed, "")
}

func TestCloseSendsWhatIsOnItsWay(t *testing.T) {
	g := startGateway(t, plant)
	ctx, c := longContext(t), open(t, g.url(), nil)
	for n := 0; n < 200; n += 2 {
		c.SendAsync(ctx, numbered("factory/a", n))
		must(t, c.SendOneWay(ctx, numbered("factory/a", n+1)))
	}
	must(t, c.Close())
	wantNumbers(t, read(t, open(t, g.url(), nil), &client.ReadOptions{Start: client.Earliest()}), 0, 200)
}

func TestAccountsAndNamespaces(t *testing.T) {
	dir := t.TempDir()
	accounts, _ := passwd.Edit("", "packer", new(passwd.New([]byte("s/cret"))))
	must(t, os.WriteFile(filepath.Join(dir, "passwd"), []byte(accounts), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "acl"), []byte("user packer\ntopic readwrite boxes/#\ntopic deny replies/#\n"), 0o600))
	g := startGateway(t, fmt.Sprintf("[auth]\npassword_file = '%s/passwd'\nacl_file = '%[1]s/acl'\n[namespaces.packing]\n[accounts.packer]\nnamespace = 'packing'\n", dir))
	ctx := longContext(t)

	c := open(t, "oms:sluice://packer@"+g.addr+"/packing", &client.Options{Password: "s/cret"})
	must(t, c.Send(ctx, client.Message{Topic: "boxes/1"}))
	wantError(t, c.Send(ctx, client.Message{Topic: "crates/1"}), client.ErrDenied, "crates/1")
	_, err := c.Request(ctx, client.Message{Topic: "boxes/1"})
	wantError(t, err, client.ErrDenied, "replies/packer/")

	_, err = client.Open(ctx, "sluice://packer:s%2Fcret@"+g.addr+"/default", nil)
	wantError(t, err, client.ErrDenied, "packing")
	_, err = client.Open(ctx, g.url()+"/packing", nil)
	wantError(t, err, client.ErrDenied, "default")
	_, err = client.Open(ctx, "sluice://packer:wrong@"+g.addr, nil)
	wantError(t, err, client.ErrDenied, "password")
}

func TestTLS(t *testing.T) {
	set, err := certs.New(t.TempDir())
	must(t, err)
	addr, err := loopback.Addr()
	must(t, err)
	g := startGateway(t, "")
	g.stop()
	must(t, os.WriteFile(g.file(), fmt.Appendf(nil, "[gateway]\ndata_dir = 'data'\n[mqtt]\nlisten = ['tls://%s']\n[mqtt.tls]\ncert_file = %q\nkey_file = %q\n",
		addr, set.Server.Cert, set.Server.Key), 0o600))
	g.start()

	if _, err := client.Open(longContext(t), "sluices://"+addr, nil); !strings.Contains(fmt.Sprint(err), "unknown authority") {
		t.Errorf("an unknown certificate gave %v", err)
	}
	if _, err := client.Open(longContext(t), "sluice://"+addr, nil); !strings.Contains(fmt.Sprint(err), "sluices://") {
		t.Errorf("no TLS gave %v", err)
	}
	authority, err := os.ReadFile(set.CA)
	must(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(authority)
	c := open(t, "oms:sluice://"+addr, &client.Options{TLS: config})
	live := pull(t, c, "a")
	sendNumbers(t, c, "a", 7, 8)
	if n := number(t, receive(t, live)); n != 7 {
		t.Errorf("got %d", n)
	}
	must(t, c.Close())
}
