//go:build system

package system

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const consoleQueues = `
[queues.jobs]
filters = ["jobs/#"]
dead_letter = "failed"
[queues.failed]
[tables.state]
filters = ["factory/#"]
`

func TestConsoleAnswersThroughAnOutage(t *testing.T) {
	t.Parallel()
	passwords := filepath.Join(scratchDir(t), "passwd")
	addLogin(t, passwords, "boss")
	w := startWatched(t, sluice.Options{TOML: fmt.Sprintf("require_login = true\n[auth]\npassword_file = %q\n[accounts.boss]\nadmin = true\n", passwords)})
	must(t, load.NewFleet("factory", 2).Publish(w.Addr, load.Options{Each: 600, InFlight: 16}))
	b := startBrowser(t, strings.Replace(w.url, "//", "//boss:secret@", 1))

	b.see("#answers", "getting out? No", "1,200 records waiting", "Until a Stream or the disk is full", "stored? Yes")
	b.see("#problems", "uplink cloud is down")
	b.see("#flow", "factory/#", "telemetry Stream 1,200 records", "cloud Kafka uplink, down", "1,200 waiting")
	if edges := b.eval("[...document.querySelectorAll('#edges path')].map(p => p.classList)"); edges != "idle,bad" {
		t.Errorf("the flow's lines are %s", edges)
	}

	w.startCloud()
	b.see("#answers", "getting out? Yes")
	b.see("#flow", "Kafka uplink, up", "all sent")
	b.visit("events")
	b.see("#event-list", "starting", "the link is down", "the link is up")
	b.set("event-search", "IS UP")
	if shown := b.see("#event-list", "the link is up"); strings.Contains(shown, "starting") {
		t.Errorf("the search left %s", shown)
	}
	b.visit("overview")
	b.do(chromedp.WaitReady(chromedp.CSS("#rate-chart polyline.sent")), chromedp.WaitReady(chromedp.CSS("#backlog-chart polyline")))
	if elsewhere := b.eval("performance.getEntriesByType('resource').map(r => r.name).filter(n => !n.includes(location.host + '/api/v1/'))"); elsewhere != "" {
		t.Errorf("the page fetched %s", elsewhere)
	}

	w.Kill()
	b.see("#silence", "does not answer", "What is shown is from")
	must(t, w.Start())
	b.do(chromedp.WaitNotVisible(chromedp.CSS("#silence")))
}

func TestConsoleShowsWhatDevicesSendAsText(t *testing.T) {
	t.Parallel()
	const (
		id      = `<img src=x onerror="window.broken=1">`
		topic   = `factory/</span><script>window.broken=1</script>`
		payload = `"><svg onload=window.broken=1><b>&amp;`
	)
	w := startWatched(t, sluice.Options{TOML: consoleQueues})
	b := startBrowser(t, w.url+"/#tap")
	stillText := func() {
		t.Helper()
		if got := b.eval("[window.broken, document.querySelectorAll('main img, main script, main svg[onload], .list b').length]"); got != ",0" {
			t.Errorf("markup got in: %s", got)
		}
	}

	b.set("tap-filter", "a/#/b")
	b.click("#tap-button")
	b.see("#tap-note.bad", "Stopped: ")
	b.set("tap-filter", "factory/#")
	b.click("#tap-button")
	b.see("#tap-note", "Listening")
	publishWithMosquitto(t, w.Daemon, "-q", "1", "-i", strings.Repeat("w", 250), "-t", "factory/"+strings.Repeat("w", 3000), "-m", strings.Repeat("w", 100_000))
	publishWithMosquitto(t, w.Daemon, "-q", "1", "-t", "factory/binary", "-m", "\xff\x01")
	publishWithMosquitto(t, w.Daemon, "-q", "1", "-t", "jobs/unseen", "-m", "x")
	publishWithMosquitto(t, w.Daemon, "-q", "1", "-r", "-V", "5", "-i", id+"\u202e", "-t", topic, "-m", payload+"\x1b[2J", "-D", "publish", "user-property", id, payload)
	b.see("#tap-note", "3 messages")
	b.see("#tap-list", topic, payload+`\u001b[2J`, "hex ff 01")
	b.click("#tap-list details:first-child summary")
	b.see("#tap-list dl", "Client "+id+`\u202e`, "Header "+id+": "+payload)
	b.click("#tap-list details:last-child summary")
	b.see("#tap-list details:last-child", "The first 2 KiB of 97.7 KiB")
	stillText()

	b.visit("clients")
	b.see("#client-list", id+`\u202e`, "MQTT 5", "the client disconnected")
	stillText()

	b.visit("messages")
	for source, note := range map[string]string{"Stream telemetry": "3 records", "Table state": "3 messages", "Retained messages": "1 message"} {
		b.set("browse-source", source)
		b.see("#browse-note", note)
		b.see("#browse-list", topic, payload)
		stillText()
	}

	// Were a slip to let markup through, the browser itself would refuse it.
	if got := b.eval("fetch(location.href).then(r => r.headers.get('Content-Security-Policy'))"); strings.Contains(got, "unsafe") || !strings.Contains(got, "require-trusted-types-for") {
		t.Errorf("the policy is %s", got)
	}
}

func TestConsolePagesThroughAStreamAndManagesQueues(t *testing.T) {
	t.Parallel()
	w := startWatched(t, sluice.Options{TOML: consoleQueues + "[queues.brief]\nfilters = ['brief/#']\nmax_age = '1s'\ndead_letter = 'failed'"})
	must(t, load.NewFleet("factory", 2).Publish(w.Addr, load.Options{Each: 60}))
	must(t, load.NewFleet("jobs", 1).Publish(w.Addr, load.Options{Each: 7}))
	must(t, load.NewFleet("brief", 1).Publish(w.Addr, load.Options{Each: 2}))
	b := startBrowser(t, w.url+"/#messages")

	b.see("#browse-note", "50 records at offsets 70 to 119")
	for _, step := range [][2]string{{"older", "50 records at offsets 20 to 69"}, {"older", "20 records at offsets 0 to 19"}, {"newer", "50 records at offsets 20 to 69"}} {
		b.click("#browse-" + step[0])
		b.see("#browse-note", step[1])
	}
	b.set("browse-filter", "factory/1")
	b.click("#browse-button")
	b.see("#browse-note", "50 records", "to 119")
	b.click("#browse-older")
	b.see("#browse-note", "10 records at offsets 0")
	if strings.Contains(b.see("#browse-list .topic"), "factory/0") {
		t.Error("the filter let another Topic through")
	}
	b.set("browse-filter", "")
	b.set("browse-offset", "115")
	b.set("browse-start", "An offset")
	b.see("#browse-note", "5 records at offsets 115 to 119")
	b.set("browse-since", "2001-01-01T00:00")
	b.set("browse-start", "A time")
	b.see("#browse-note", "50 records at offsets 0 to 49")

	const failed, jobs = "#queue-list tbody tr:nth-child(2) ", "#queue-list tbody tr:nth-child(3) "
	b.visit("queues")
	b.see(jobs, "jobs/# 7")
	b.click(jobs + "button:last-child")
	b.see("#confirm", "Remove the waiting messages of jobs for good?")
	b.click("#confirm button:first-of-type")
	b.click(jobs + "button:first-child")
	b.see("#browse-note", "7 messages")
	b.visit("queues")
	b.click(jobs + "button:last-child")
	b.click("#agree")
	b.see("#queue-note", "7 messages removed from jobs")
	b.see(jobs, "jobs/# 0")
	b.see(failed, "failed 2")
	b.click(failed + "button:first-child")
	b.click("#agree")
	b.see("#queue-note", "2 messages requeued from failed")
}

func TestAnotherSitesPageCannotUseTheAPI(t *testing.T) {
	t.Parallel()
	w := startWatched(t, sluice.Options{})
	site := httptest.NewServer(http.HandlerFunc(func(page http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(page, "<p>Elsewhere") }))
	defer site.Close()
	publish := fmt.Sprintf(`fetch(%q, {method: 'POST', mode: 'no-cors', body: '{"topic": "factory/x"}'}).catch(String)`, w.url+"/api/v1/publish")
	published := func(want int) {
		t.Helper()
		if status, err := w.Status(); err != nil || status.Messages.Published != want {
			t.Errorf("%d messages were published (%v)", status.Messages.Published, err)
		}
	}

	b := startBrowser(t, site.URL)
	b.eval(publish)
	published(0)
	b.do(chromedp.Navigate(strings.Replace(w.url, "127.0.0.1", "rebound.example", 1) + "/api/v1/status"))
	b.see("body", "admin.hosts")
	b.do(chromedp.Navigate(w.url))
	b.eval(publish)
	published(1)
}
