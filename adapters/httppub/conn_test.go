package httppub

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/lines"
	"github.com/sluice-mq/sluice/router/access/passwd"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/wal/pace"
)

func basic(login string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(login))
}

func (r *rig) awaitClient(what string, ok func(listen.Client) bool) {
	r.t.Helper()
	r.Until(what, func() bool {
		for _, c := range r.server.Clients() {
			if ok(c) {
				return true
			}
		}
		return false
	})
}

func TestAConnectionTakesRequestsInTurnUntilOneIsRefused(t *testing.T) {
	r := start(t)
	p := r.dial().send(head("a", "Content-Length: 1", "Expect: 100-continue"))
	p.expect(100, "")
	p.send("1").expect(204, "")
	p.send("POST /publish/a HTTP/1.0\r\nConnection: Keep-Alive\r\nContent-Length: 1\r\n\r\n2\r\n")
	want(t, "Connection", p.expect(204, "").Get("Connection"), "keep-alive")
	want(t, "clients", r.server.Stats().Clients, 1)
	p.send(post("a", "3") + chunked("a", "4") + post("#", "5") + post("a", "6"))
	p.expect(204, "")
	p.expect(204, "")
	p.expect(400, "wildcards")
	p.expectEnd()
	want(t, "stored", r.payloads(), "1 2 3 4")
	c := r.server.Clients()[0]
	want(t, "the client", fmt.Sprintln(c.ID, c.Protocol, c.Received, c.Refused, strings.Contains(c.Reason, "wildcards")), "http@127.0.0.1 HTTP/1.1 5 1 true\n")

	// These read until the end.
	for _, request := range []string{post("a", "7", "Connection: close"), "POST /publish/a HTTP/1.0\r\nContent-Length: 1\r\n\r\n8"} {
		p = r.dial().send(request)
		p.expect(204, "")
		p.expectEnd()
	}
}

func TestAccountsRightsAndNamespaces(t *testing.T) {
	r, hash := start(t), passwd.New([]byte("p:w"))
	other := r.AddNamespace("other")
	r.gate.Add(other.Namespace)
	theirs := other.AddStream(stream.Options{Name: "all", Filters: []string{"#"}})
	r.listenAs(false)
	r.once(post("a", "0"), 401, "allow_anonymous")
	r.once(post("a", "0", basic("ann:p:w")), 401, "password_file")

	rights, err := acl.Parse("pattern write %u/#\n", lines.Check)
	must(t, err)
	policy := access.Policy{Passwords: map[string]passwd.Hash{"ann": hash, "tenant": hash}, ACL: rights, Accounts: map[string]access.Account{"tenant": {Namespace: "other"}}}
	r.gate.SetPolicy(&policy)
	want(t, "the challenge", strings.HasPrefix(r.once(post("ann/a", "0"), 401, "needs an account").Get("WWW-Authenticate"), "Basic "), true)
	r.once(post("ann/a", "0", basic("ann:wrong")), 401, "wrong account name or password\n")
	r.once(post("ann/a", "0", basic("nobody:p:w")), 401, "wrong account name or password\n")
	r.once(post("ann/a", "0", "Authorization: Bearer x"), 401, "not Basic")
	r.once(head("tenant/a", basic("ann:p:w"), "Content-Length: 1", "Expect: 100-continue"), 403, "may not write")
	r.once(post("ann/a", "0", basic("ann:p:w"), "Origin: http://site.example"), 403, "web page")
	r.once(post("ann/a", "1", basic("ann:p:w"), "User-Agent: Mozilla/4.0 (compatible; MSIE 6.0)"), 204, "")
	want(t, "the account", r.last().Account, "ann")
	want(t, "losses", r.Losses(), "publishers refused denied 1")

	// Each request stands on its own login, as a proxy may carry several devices' on one connection.
	loggedIn := func() *peer {
		p := r.dial().send(post("ann/a", "2", basic("ann:p:w")))
		p.expect(204, "")
		return p
	}
	loggedIn().send(post("ann/a", "0")).expect(401, "needs an account")
	loggedIn().send(post("ann/a", "0", basic("ann:wrong"))).expect(401, "password")
	p := loggedIn()
	p.send(post("tenant/a", "3", basic("tenant:p:w"))).expect(204, "")
	p.expectEnd()
	want(t, "in the other namespace", len(other.Stored(theirs)), 1)

	p = loggedIn()
	r.gate.SetPolicy(&access.Policy{Passwords: map[string]passwd.Hash{"tenant": hash}})
	r.server.Recheck()
	p.expectEnd()
	r.once(post("ann/a", "0", basic("ann:p:w")), 401, "password")
	want(t, "stored", r.payloads(), "1 2 2 2 2")
}

func TestAClientThatWaitsToBeAskedForItsPasswordIsAskedAndNotBlamed(t *testing.T) {
	rights, err := acl.Parse("topic write open\nuser ann\ntopic write #\n", lines.Check)
	must(t, err)
	policy := &access.Policy{Passwords: map[string]passwd.Hash{"ann": passwd.New([]byte("pw"))}, ACL: rights}
	for loopback, blame := range map[bool]string{false: "1 ", true: "0 http publishers refused denied 1"} {
		r := start(t)
		r.gate.SetPolicy(policy)
		r.listenAs(loopback)
		r.once(post("unanswered", "0"), 401, "")
		r.once(post("a", "0"), 401, "")
		r.once(post("a", "1", basic("ann:pw")), 204, "")
		const agent = "User-Agent: Mozilla/4.0 (compatible; MSIE 7.0)"
		r.once(post("open", "0", agent), 401, "")
		r.once(post("open", "2", agent, basic("ann:pw")), 204, "")
		r.server.Close()
		failed, _ := r.gate.Refusals()
		want(t, "failed logins and losses", fmt.Sprint(failed, " ", r.Losses()), blame)
		want(t, "lines in the log", strings.Count(r.Log(), "refused an HTTP request"), 1)
		want(t, "stored", r.payloads(), "1 2")
	}
}

func TestEachUnansweredChallengeIsReportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var open challenges
		var reported atomic.Int64
		for range maxChallenges + 2 {
			open.add(requestID{}, time.Second, func() { reported.Add(1) })
		}
		want(t, "past the cap", reported.Load(), 2)
		open.answer(requestID{})
		time.Sleep(2 * time.Second)
		want(t, "after the wait", reported.Load(), maxChallenges+1)
		open.close()
		want(t, "after the close", reported.Load(), maxChallenges+1)
	})
}

func TestOneConnectionTooManyIsToldSo(t *testing.T) {
	r := start(t, func(o *Options) { o.MaxConnections = 1 })
	first := r.dial().send(post("a", "1"))
	first.expect(204, "")
	want(t, "Retry-After", r.once(post("a", "2"), 503, "http.max_connections").Get("Retry-After"), "5")
	first.send(post("a", "3", "Connection: close")).expect(204, "")
	r.once(post("a", "4"), 204, "")
}

func TestSlowAndIdleClientsAreLetGo(t *testing.T) {
	r := start(t, func(o *Options) { o.ConnectTimeout = time.Millisecond })
	r.dial().expectEnd()
	r.awaitClient("the reason", func(c listen.Client) bool { return strings.Contains(c.Reason, "http.connect_timeout") })

	r = start(t, func(o *Options) { o.IdleTimeout = 50 * time.Millisecond })
	r.dial().send(head("a", "Content-Length: 20000") + "1")
	r.awaitClient("the slow body", func(c listen.Client) bool { return strings.Contains(c.Reason, "did not come whole in time") })
	r.dial().send(post("a", "") + "POST /pub")
	// On a busy machine, the time may also run out as the first request is answered.
	r.awaitClient("the slow head", func(c listen.Client) bool {
		return strings.Contains(c.Reason, "headers did not end in time") || strings.Contains(c.Reason, "its answer")
	})
	r.dial().send(post("a", ""))
	r.awaitClient("the idle client", func(c listen.Client) bool {
		return c.Reason == errIdle.Error() || strings.Contains(c.Reason, "its answer")
	})
	r.Until("only the two whole requests are stored", func() bool { return r.payloads() == " " })
}

// holdSyncs makes them wait until release is called. entered is closed at the first.
func (r *rig) holdSyncs() (entered chan struct{}, release func()) {
	entered, released := make(chan struct{}), make(chan struct{})
	enter, release := sync.OnceFunc(func() { close(entered) }), sync.OnceFunc(func() { close(released) })
	r.Disk.OnSync(func(string) error {
		enter()
		<-released
		return nil
	})
	r.t.Cleanup(release)
	return entered, release
}

func TestTheAnswerWaitsForTheSyncEvenAtAStop(t *testing.T) {
	r := start(t)
	entered, release := r.holdSyncs()
	p := r.dial().send(post("a", "1"))
	<-entered
	r.Until("the publish", func() bool { return r.Stats().Published == 1 })
	var closing sync.WaitGroup
	closing.Go(r.server.Close)
	<-r.server.Context().Done()
	want(t, "bytes sent before the sync", r.server.Stats().BytesSent, 0)
	release()
	p.expect(204, "")
	closing.Wait()
}

func TestEvery204OutlastsAPowerCut(t *testing.T) {
	r := start(t)
	for i := range 10 {
		r.once(post("a", fmt.Sprint(i)), 204, "")
		after := accesstest.Start(t, accesstest.Options{Dir: r.Cut(uint64(i))})
		want(t, "stored", len(after.Stored(after.AddStream(stream.Options{Name: "all", Filters: []string{"#"}}))), i+1)
		after.Stop()
	}
}

func TestAFailedSyncIsNo204(t *testing.T) {
	r := start(t)
	r.Disk.FailSyncs("")
	want(t, "Retry-After", r.once(post("a", "1"), 503, "the gateway cannot store this; try again later\n").Get("Retry-After"), "5")
}

func TestWithNoRoomTheDeviceIsToldAndOthersStillGetIt(t *testing.T) {
	r := start(t)
	r.CloseStream("all")
	retained := r.AddRetained()
	small := r.AddStream(stream.Options{Name: "small", Filters: []string{"a"}, MaxBytes: 1 << 20, Readers: []stream.Reader{{Name: "uplink:cloud"}}})
	for seed, client := 0, new(http.Client); ; seed++ {
		body := accesstest.Noise(seed, testLimit)
		answer, err := client.Post("http://"+r.addr+"/publish/a?retain=true", "", strings.NewReader(body))
		must(t, err)
		must(t, answer.Body.Close())
		if answer.StatusCode == http.StatusNoContent && seed < 100 {
			continue
		}
		want(t, "the answer", fmt.Sprint(answer.StatusCode, " ", answer.Header.Get("Retry-After")), "503 5")
		want(t, "stored", len(r.Stored(small)), seed)
		want(t, "losses", r.Losses(), "stream small refused no_room 1")
		m, err := retained.Get(t.Context(), "a")
		must(t, err)
		want(t, "retained", string(m.Payload), body)
		return
	}
}

func TestAStalledBodyGivesWayToOthers(t *testing.T) {
	loopback.NeedTCPInfo(t)
	const size = 1 << 20
	r := start(t, func(o *Options) { o.MaxMessageBytes = size })
	r.server.arriving = r.server.Memory().NewPool(budget.Input, size)
	stalled := r.dial().send(head("a", fmt.Sprint("Content-Length: ", size)) + "1")
	r.Until("its memory", func() bool { return r.server.Memory().Used(budget.Input) == size })
	r.once(post("a", "small"), 204, "")
	r.once(post("a", strings.Repeat("x", 2*smallBytes)), 204, "")
	stalled.expect(503, "stalls")
	want(t, "losses", r.Losses(), "http publishers refused no_memory 1")
}

func TestADeviceThatWaitsForEachAnswerIsNotHeldAndIsNamed(t *testing.T) {
	r := startWith(t, accesstest.Options{Pacing: time.Hour})
	for range 40 {
		r.once(post("a", "1"), 204, "")
	}
	r.WantForcedBy(pace.Who{Name: "http@127.0.0.1", Protocol: "HTTP/1.1", Namespace: "default", Address: "127.0.0.1"})
	for _, forced := range r.Storage().Store.ForcedCommits().Senders {
		want(t, "each connection is judged as a new sender", forced.Reason == pace.NewConnections, false)
	}
}

func TestADeviceKeepsItsRateAndItsSenderFromOneConnectionToTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, gate := accesstest.Start(t, accesstest.Options{}), access.NewGate(&access.Policy{Rate: 2})
		gate.Add(g.Namespace)
		known := devices{memory: new(budget.Budget)}
		connect := func(host string) device {
			h, err := gate.Login(access.Credentials{Loopback: true})
			must(t, err)
			d := known.find(host, h, new(pace.Sender), time.Now())
			must(t, d.awaitTurn(t.Context(), h))
			return d
		}
		first, began := connect("a"), time.Now()
		for range 22 {
			want(t, "the device", connect("a"), first)
		}
		want(t, "the time for 20 beyond the burst", time.Since(began).Round(time.Millisecond), 10*time.Second)

		for i := range maxDevices {
			time.Sleep(time.Millisecond)
			want(t, "another host is the same device", connect(fmt.Sprint(i)) == first, false)
		}
		want(t, "the oldest is remembered at the cap", connect("a") == first, false)
		want(t, "memory", known.memory.Used(budget.Clients), maxDevices*deviceBytes)
		time.Sleep(2 * forgetAfter)
		connect("b")
		want(t, "memory after a silence", known.memory.Used(budget.Clients), deviceBytes)
	})
}
