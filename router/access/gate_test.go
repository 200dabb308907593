package access_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/lines"
	"github.com/sluice-mq/sluice/router/access/passwd"
)

var secret = passwd.New([]byte("secret"))

func policy(t *testing.T, rules string) *access.Policy {
	t.Helper()
	file, err := acl.Parse(rules, lines.Check)
	if err != nil {
		t.Fatal(err)
	}
	return &access.Policy{ACL: file, Passwords: map[string]passwd.Hash{"mes": secret, "packer": secret}}
}

func gate(t *testing.T, p *access.Policy) *access.Gate {
	g, gw := access.NewGate(p), accesstest.Start(t, accesstest.Options{})
	g.Add(gw.Namespace)
	g.Add(gw.AddNamespace("packing").Namespace)
	return g
}

func as(name, password string) access.Credentials {
	return access.Credentials{Name: name, Password: []byte(password), HasPassword: true, Remote: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}}
}

func mustLogin(t *testing.T, g *access.Gate, c access.Credentials) *access.Handle {
	t.Helper()
	h, err := g.Login(c)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func send(t *testing.T, h *access.Handle, topic string) error {
	_, err := h.Publish(t.Context(), &router.Publish{Messages: []*router.Message{{Topic: topic}}})
	return err
}

type inbox struct{ topics []string }

func (*inbox) Stage(*router.Publish, *router.Message, []*router.Binding) error { return nil }
func (i *inbox) Deliver(m *router.Message, _ []*router.Binding)                { i.topics = append(i.topics, m.Topic) }

func listen(t *testing.T, h *access.Handle) *inbox {
	t.Helper()
	i := &inbox{}
	if _, err := h.Bind(i, "#", nil); err != nil {
		t.Fatal(err)
	}
	return i
}

func TestWhoAClientIs(t *testing.T) {
	cert := &x509.Certificate{Subject: pkix.Name{CommonName: "press"}}
	accounts, none := policy(t, ""), &access.Policy{}
	g := gate(t, none)
	for name, c := range map[string]struct {
		policy *access.Policy
		access.Credentials
		account string
		err     error
	}{
		"right password":           {accounts, as("mes", "secret"), "mes", nil},
		"wrong password":           {accounts, as("mes", "Secret"), "", access.ErrLogin},
		"unknown account":          {accounts, as("nobody", "secret"), "", access.ErrLogin},
		"a name alone":             {accounts, access.Credentials{Name: "mes", Loopback: true}, "", access.ErrLogin},
		"a name and no file":       {none, access.Credentials{Name: "mes", Loopback: true}, "", nil},
		"certificate":              {accounts, access.Credentials{Certificate: cert}, "press", nil},
		"certificate, other name":  {accounts, access.Credentials{Name: "mes", Certificate: cert}, "press", nil},
		"anonymous on loopback":    {accounts, access.Credentials{Loopback: true}, "", nil},
		"anonymous elsewhere":      {none, access.Credentials{}, "", access.ErrDenied},
		"anonymous when admitted":  {&access.Policy{Anonymous: new(true)}, access.Credentials{}, "", nil},
		"anonymous when forbidden": {&access.Policy{Anonymous: new(false)}, access.Credentials{Loopback: true}, "", access.ErrDenied},
	} {
		g.SetPolicy(c.policy)
		if h, err := g.Login(c.Credentials); !errors.Is(err, c.err) || err == nil && h.Account() != c.account {
			t.Errorf("%s: got %v, %v", name, h, err)
		}
	}
}

func TestAnEmptyPasswordMustStillBeGiven(t *testing.T) {
	g := gate(t, &access.Policy{Passwords: map[string]passwd.Hash{"guest": passwd.New(nil)}})
	for range 2 { // the second time, the password has been proved
		if _, err := g.Login(access.Credentials{Name: "guest"}); !errors.Is(err, access.ErrLogin) {
			t.Errorf("a name alone gave %v", err)
		}
		mustLogin(t, g, as("guest", ""))
	}
}

func TestRightsFollowThePolicyAtOnce(t *testing.T) {
	g := gate(t, policy(t, "user mes\ntopic a/#"))
	mes, system := mustLogin(t, g, as("mes", "secret")), access.System(g.Namespace("default"))
	got := listen(t, mes)
	if own, other := send(t, mes, "a/1"), send(t, mes, "b/1"); own != nil || !errors.Is(other, access.ErrDenied) {
		t.Errorf("publishing gave %v and %v", own, other)
	}
	_ = send(t, system, "b/2")
	g.SetPolicy(policy(t, "user mes\ntopic read b/#"))
	if err := send(t, mes, "a/3"); !errors.Is(err, access.ErrDenied) || mes.Revoked() {
		t.Errorf("publishing gave %v", err)
	}
	_, _ = send(t, system, "a/4"), send(t, system, "b/5")
	if !slices.Equal(got.topics, []string{"a/1", "b/5"}) {
		t.Errorf("got %v", got.topics)
	}
	if _, denied := g.Refusals(); denied != 2 {
		t.Errorf("counted %d", denied)
	}
}

func TestLoginsAreRevoked(t *testing.T) {
	for name, change := range map[string]func(*access.Policy){
		"removed":      func(p *access.Policy) { delete(p.Passwords, "mes") },
		"new password": func(p *access.Policy) { p.Passwords["mes"] = passwd.New([]byte("other")) },
		"moved":        func(p *access.Policy) { p.Accounts = map[string]access.Account{"mes": {Namespace: "packing"}} },
	} {
		g, next := gate(t, policy(t, "pattern #")), policy(t, "pattern #")
		mes, packer := mustLogin(t, g, as("mes", "secret")), mustLogin(t, g, as("packer", "secret"))
		change(next)
		g.SetPolicy(next)
		if !mes.Revoked() || send(t, mes, "a") == nil || packer.Revoked() {
			t.Errorf("%s: the wrong logins hold", name)
		}
	}
}

func TestTopicsStayInTheirNamespace(t *testing.T) {
	p := policy(t, "pattern #")
	p.Accounts = map[string]access.Account{"packer": {Namespace: "packing"}}
	g := gate(t, p)
	mes, packer := mustLogin(t, g, as("mes", "secret")), mustLogin(t, g, as("packer", "secret"))
	a, b := listen(t, mes), listen(t, packer)
	_, _ = send(t, mes, "mine"), send(t, packer, "theirs")
	if !slices.Equal(a.topics, []string{"mine"}) || !slices.Equal(b.topics, []string{"theirs"}) {
		t.Errorf("got %v and %v", a.topics, b.topics)
	}
}

func TestUseOfStoredMessages(t *testing.T) {
	g := gate(t, policy(t, "user mes\ntopic read a/#\ntopic own/#\ntopic deny own/x/secret\ntopic read $queue/jobs\ntopic deny $stream/hidden"))
	mes := mustLogin(t, g, as("mes", "secret"))
	for _, c := range []struct {
		kind, name, filter string
		want               bool
	}{
		{"stream", "open", "#", true},
		{"stream", "hidden", "own/y/#", false},
		{"queue", "jobs", "#", true},
		{"queue", "other", "a/#", false},
		{"queue", "other", "own/y/#", true},
		{"queue", "other", "own/#", false},
		{"group", "jobs", "a/#", false},
	} {
		err := mes.MayConsume(c.kind, c.name, c.filter)
		if c.kind == "stream" {
			err = mes.MayView(c.kind, c.name)
		}
		if (err == nil) != c.want {
			t.Errorf("%+v: %v", c, err)
		}
	}
	if mes.MayCollect("a/+") != nil || mes.MayCollect("#") == nil || mes.MayCollect("own/#") == nil {
		t.Error("it may make the wrong Queues")
	}
}

func TestAFastClientIsSlowedAlone(t *testing.T) {
	p := policy(t, "pattern #")
	p.Rate, p.Accounts = 10, map[string]access.Account{"packer": {Rate: 1000}}
	g := gate(t, p)
	mes, packer := mustLogin(t, g, as("mes", "secret")), mustLogin(t, g, as("packer", "secret"))
	synctest.Test(t, func(t *testing.T) {
		for h, want := range map[*access.Handle]time.Duration{mes: 4 * time.Second, packer: 0} {
			began := time.Now()
			for range 50 {
				if err := send(t, h, "a"); err != nil {
					t.Fatal(err)
				}
			}
			if took := time.Since(began).Round(time.Millisecond); took != want {
				t.Errorf("%s took %v", h.Account(), took)
			}
		}
	})
}

func TestGuessesArePacedAndOthersAreNot(t *testing.T) {
	n := accesstest.Start(t, accesstest.Options{}).Namespace
	synctest.Test(t, func(t *testing.T) {
		hashes, err := passwd.Parse("mes:$6$AAAAAAAAAAAAAAAA$"+string(slices.Repeat([]byte("A"), 86))+"==", lines.Check)
		if err != nil {
			t.Fatal(err)
		}
		hashes["packer"] = secret
		g := access.NewGate(&access.Policy{Passwords: hashes})
		g.Add(n)
		_, _ = g.Login(as("mes", "guess"))
		outcomes, began := make(chan error, 200), time.Now()
		for range cap(outcomes) {
			go func() { _, err := g.Login(as("mes", "guess")); outcomes <- err }()
		}
		synctest.Wait()
		mustLogin(t, g, as("packer", "secret"))
		if time.Since(began) != 0 {
			t.Error("another account had to wait")
		}
		checked := 0
		for range cap(outcomes) {
			if errors.Is(<-outcomes, access.ErrLogin) {
				checked++
			}
		}
		if failed, _ := g.Refusals(); checked < 50 || checked > 55 || failed != 201 {
			t.Errorf("%d guesses were checked in %v, and %d counted", checked, time.Since(began), failed)
		}
	})
}
