package web

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/access/passwd"
	"github.com/sluice-mq/sluice/test/rig/loopback"
)

var secret = passwd.New([]byte("secret"))

func admins(names ...string) *access.Policy {
	p := &access.Policy{
		Anonymous: new(true), Accounts: map[string]access.Account{},
		Passwords: map[string]passwd.Hash{"boss": secret, "deputy": secret, "press": secret},
	}
	for _, name := range names {
		p.Accounts[name] = access.Account{Admin: true}
	}
	return p
}

// A site has one listener that asks for no login, and one that does.
type site struct {
	*Server
	t            *testing.T
	gate         *access.Gate
	open, locked string
	changes      atomic.Int32
}

func at(address string, needsLogin bool) listen.Address {
	return listen.Address{URL: url.URL{Scheme: "tcp", Host: address}, Loopback: !needsLogin}
}

func (s *site) set(settings Settings) error {
	commit, _, err := s.Prepare(settings)
	if err == nil {
		commit()
	}
	return err
}

func newSite(t *testing.T) *site {
	s, api := &site{t: t, gate: access.NewGate(admins("boss", "deputy"))}, admin.NewAPI()
	s.gate.Add(accesstest.Start(t, accesstest.Options{}).Namespace)
	for _, pattern := range []string{"GET /{$}", "GET " + HealthPath, "GET /api/v1/status"} {
		api.HandleFunc(pattern, func(http.ResponseWriter, *http.Request) {})
	}
	admin.Handle(api, "POST /api/v1/change", func(context.Context, struct{}) (int32, error) { return s.changes.Add(1), nil })
	admin.HandleLines(api, "GET /api/v1/tap", func(ctx context.Context, _ struct{}, send func([]int) error) error {
		for send([]int{1}) == nil && ctx.Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
		return io.ErrClosedPipe
	})
	s.Server = New(Options{API: api, Login: s.gate.Login, Ports: new(listen.Ports), Logger: slog.New(slog.DiscardHandler)})
	done := make(chan struct{})
	go func() { s.Run(t.Context()); close(done) }()
	t.Cleanup(func() { <-done })
	return s
}

func startSite(t *testing.T) *site {
	s := newSite(t)
	if err := s.set(Settings{Addresses: []listen.Address{at("127.0.0.1:0", false), at("127.0.0.1:0", true)}, Hosts: []string{"gw.example.com"}}); err != nil {
		t.Fatal(err)
	}
	urls, _ := s.Listeners()
	s.open, s.locked = urls[0], urls[1]
	return s
}

// ask takes headers as names and values, and a login as in a URL.
func (s *site) ask(method, address string, headers ...string) (code int, body io.Reader) {
	s.t.Helper()
	r, err := http.NewRequestWithContext(s.t.Context(), method, address, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
		if headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(r)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { resp.Body.Close() })
	if resp.Header.Get("Access-Control-Allow-Origin") != "" || (resp.StatusCode == http.StatusUnauthorized) != (resp.Header.Get("WWW-Authenticate") != "") {
		s.t.Errorf("%s came with %v", resp.Status, resp.Header)
	}
	return resp.StatusCode, resp.Body
}

func (s *site) want(code int, method, address string, headers ...string) io.Reader {
	s.t.Helper()
	got, body := s.ask(method, address, headers...)
	if got != code {
		s.t.Errorf("%s %s %q: got %d, want %d", method, address, headers, got, code)
	}
	return body
}

func (s *site) as(login string) string { return strings.Replace(s.locked, "//", "//"+login+"@", 1) }

func TestOnlyAdminsGetPastALogin(t *testing.T) {
	s := startSite(t)
	s.want(200, "GET", s.locked+HealthPath)
	for _, path := range []string{"/", "/api/v1/status", "/api/v1/tap", "/nothing", HealthPath + "/../api/v1/status"} {
		s.want(401, "GET", s.locked+path)
	}
	for login, code := range map[string]int{"boss:guess": 401, "boss:": 401, "nobody:secret": 401, ":secret": 401, "press:secret": 403, "boss:secret": 200} {
		s.want(code, "POST", s.as(login)+"/api/v1/change")
	}
	s.want(401, "GET", s.as("press:secret"), "Accept", "text/html")
	if failed, _ := s.gate.Refusals(); failed != 3 || s.changes.Load() != 1 {
		t.Errorf("%d logins failed, and %d changes were made", failed, s.changes.Load())
	}

	// With no password file, the Gate takes any name for an anonymous client.
	s.gate.SetPolicy(&access.Policy{Anonymous: new(true), Accounts: admins("boss").Accounts})
	s.want(403, "GET", s.as("boss:anything"))
}

func TestLostRightsEndAnOpenTap(t *testing.T) {
	s := startSite(t)
	boss, deputy := s.want(200, "GET", s.as("boss:secret")+"/api/v1/tap"), s.want(200, "GET", s.as("deputy:secret")+"/api/v1/tap")
	s.gate.SetPolicy(admins("boss"))
	s.Recheck()
	if _, err := io.Copy(io.Discard, deputy); err == nil {
		t.Error("the tap ended as if it were complete")
	}
	if _, err := io.CopyN(io.Discard, boss, 100); err != nil {
		t.Errorf("another's tap ended: %v", err)
	}
	s.want(403, "GET", s.as("deputy:secret"))
}

func TestOtherSitesAreRefused(t *testing.T) {
	s := startSite(t)
	for _, header := range [][]string{{"Origin", "http://evil.example"}, {"Origin", "null"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}} {
		s.want(403, "POST", s.open+"/api/v1/change", header...)
		s.want(403, "POST", s.as("boss:secret")+"/api/v1/change", header...)
		s.want(403, "GET", s.open+"/api/v1/tap", header...)
		s.want(200, "GET", s.open, header...)
	}
	s.want(200, "POST", s.open+"/api/v1/change", "Origin", s.open)
	if s.changes.Load() != 1 {
		t.Errorf("%d changes were made", s.changes.Load())
	}
}

func TestOnlyTheGatewaysOwnNamesAreAnswered(t *testing.T) {
	s := startSite(t)
	for host, code := range map[string]int{
		"localhost:8080": 200, "192.0.2.7": 200, "[::1]:80": 200, "GW.example.com.:443": 200,
		"evil.example": 403, "localhost.evil.example": 403, "127.0.0.1.evil.example:80": 403, "x.gw.example.com": 403,
	} {
		s.want(code, "GET", s.open+"/api/v1/status", "Host", host)
		s.want(code, "GET", s.as("boss:secret"), "Host", host)
		s.want(200, "GET", s.open+HealthPath, "Host", host)
	}
	machine, _ := os.Hostname()
	s.want(403, "GET", s.open, "Host", machine+".local")
	s.want(200, "GET", s.as("boss:secret"), "Host", machine+".local")
}

func TestIdleSocketsShutNobodyOut(t *testing.T) {
	s := startSite(t)
	tap := s.want(200, "GET", s.open+"/api/v1/tap")
	var idle []net.Conn
	for i := range 3 * maxConns {
		c, err := net.Dial("tcp", strings.TrimPrefix(s.locked, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		_, _ = io.WriteString(c, "GET / HTTP/1.1\r\n")
		idle = append(idle, c)
		if i >= maxConns {
			_ = idle[i-maxConns].SetDeadline(time.Now().Add(headerWait / 2))
			if _, err := io.ReadAll(idle[i-maxConns]); os.IsTimeout(err) {
				t.Fatalf("over %d sockets are open", maxConns)
			}
		}
	}
	s.want(200, "GET", s.locked+HealthPath)
	if _, err := io.CopyN(io.Discard, tap, 200); err != nil {
		t.Errorf("the tap was pushed out: %v", err)
	}
}

func TestTapsLeaveTurnsForOthers(t *testing.T) {
	s := startSite(t)
	for range maxTurns + 1 {
		s.want(200, "GET", s.open+"/api/v1/tap")
	}
	s.want(200, "GET", s.open+"/api/v1/status")
}

func TestLongHeadersAreRefused(t *testing.T) {
	s := startSite(t)
	s.want(431, "GET", s.open, "Cookie", strings.Repeat("x", 2*maxHeaderBytes))
}

func TestAChangedListenerLosesItsConnections(t *testing.T) {
	s := startSite(t)
	open, locked := s.want(200, "GET", s.open+"/api/v1/tap"), s.want(200, "GET", s.as("boss:secret")+"/api/v1/tap")
	if err := s.set(Settings{Addresses: []listen.Address{at("127.0.0.1:0", true), at(strings.TrimPrefix(s.open, "http://"), true)}}); err != nil {
		t.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, open)
	s.want(401, "GET", s.open)
	if _, err := io.CopyN(io.Discard, locked, 100); err != nil {
		t.Errorf("the listener that stayed lost its tap: %v", err)
	}
}

func TestATakenPortIsAwaitedOnlyAtTheStart(t *testing.T) {
	addr, err := loopback.Addr()
	if err != nil {
		t.Fatal(err)
	}
	taken, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	settings, s := Settings{Addresses: []listen.Address{at(addr, false)}}, newSite(t)
	if err := startSite(t).set(settings); err == nil {
		t.Error("a reload took a port that it cannot have")
	}
	for range 2 {
		if err := s.set(settings); err != nil {
			t.Fatal(err)
		}
	}
	if urls, err := s.Listeners(); len(urls) > 0 || err == nil {
		t.Fatalf("got %v and %v", urls, err)
	}
	taken.Close()
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if urls, err := s.Listeners(); err == nil {
			s.want(200, "GET", urls[0])
			return
		} else if time.Since(began) > 10*bindRetry {
			t.Fatal(err)
		}
	}
}

func TestRequestsTakeTurns(t *testing.T) {
	s := startSite(t)
	var atWork, most atomic.Int32
	s.options.API.HandleFunc("POST /slow", func(_ http.ResponseWriter, r *http.Request) {
		defer atWork.Add(-1)
		for n, seen := atWork.Add(1), most.Load(); n > seen && !most.CompareAndSwap(seen, n); {
			seen = most.Load()
		}
		_, _ = io.Copy(io.Discard, r.Body)
		time.Sleep(10 * time.Millisecond)
	})
	for size, want := range map[int]int32{smallBodyBytes: maxTurns, smallBodyBytes + 1: 1} {
		most.Store(0)
		var callers sync.WaitGroup
		for range 3 * maxTurns {
			callers.Go(func() {
				resp, err := http.Post(s.open+"/slow", "text/plain", strings.NewReader(strings.Repeat("x", size)))
				if err != nil {
					t.Error(err)
					return
				}
				resp.Body.Close()
				if resp.StatusCode != http.StatusOK {
					t.Error(resp.Status)
				}
			})
		}
		callers.Wait()
		if most.Load() > want {
			t.Errorf("%d requests of %d bytes were at work at once", most.Load(), size)
		}
	}
}
