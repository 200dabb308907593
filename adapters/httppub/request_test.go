package httppub

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/queue"
)

func zipped(text string) string {
	var b bytes.Buffer
	w, _ := gzip.NewWriterLevel(&b, gzip.BestSpeed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return b.String()
}

const gzipHeader = "Content-Encoding: gzip"

func TestRequestsAsDevicesSendThem(t *testing.T) {
	r := start(t)
	for name, c := range map[string]struct{ request, topic, payload string }{
		"plain":                {post("a/b", "1", "Host: gateway.plant.example"), "a/b", "1"},
		"HTTP/1.0":             {"POST /publish/a HTTP/1.0\r\nContent-length: 1\r\n\r\n2", "a", "2"},
		"PUT":                  {"PUT /publish/a HTTP/1.1\r\nContent-Length: 1\r\n\r\n3", "a", "3"},
		"bare line feeds":      {"POST /publish/a HTTP/1.1\nContent-Length:1\n\n4", "a", "4"},
		"padding":              {"\r\n" + post("a", "5") + "\r\n\x00", "a", "5"},
		"a whole URL":          {"POST http://gateway:8081/publish/a HTTP/1.1\r\nContent-Length: 1\r\n\r\n6", "a", "6"},
		"empty":                {post("a", ""), "a", ""},
		"binary":               {post("a", "\x00\xff\r\n\r\n"), "a", "\x00\xff\r\n\r\n"},
		"a trailing slash":     {post("a/b/", "7"), "a/b/", "7"},
		"empty levels":         {post("/a//b", "8"), "/a//b", "8"},
		"dots":                 {post("a/../../b/.", "9"), "a/../../b/.", "9"},
		"escapes":              {post("a%2Fb/Gr%C3%B6%C3%9Fe%201%3F%2541", "10"), "a/b/Größe 1?%41", "10"},
		"raw UTF-8":            {post("Größe", "11"), "Größe", "11"},
		"a query":              {post("a?sn=1;x=%zz&key=secret", "12"), "a", "12"},
		"chunks and a trailer": {head("a", "Transfer-Encoding: chunked") + "1;x=y\r\n1\r\n1\r\n3\r\n0\r\nSum: 1\r\n\r\n", "a", "13"},
		"an offer of HTTP/2":   {post("a", "14", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c"), "a", "14"},
		"PowerShell":           {post("a", "15", "User-Agent: Mozilla/5.0 (Windows NT; Windows NT 10.0) WindowsPowerShell/5.1"), "a", "15"},
		"Node's fetch":         {post("a", "16", "Sec-Fetch-Mode: cors"), "a", "16"},
	} {
		r.once(c.request, 204, "")
		m := r.last()
		want(t, name, fmt.Sprintf("%q %q %q %v", m.Topic, m.Payload, m.Key, m.Headers), fmt.Sprintf(`%q %q "" []`, c.topic, c.payload))
	}
	want(t, "losses", r.Losses(), "")
}

func TestBodiesOfEverySizeAndFraming(t *testing.T) {
	r := start(t)
	for _, size := range []int{1, smallBytes / 4, smallBytes - 1, smallBytes, smallBytes + 1, 4 * smallBytes, testLimit, testLimit + 1, 20 * testLimit} {
		body := (accesstest.Noise(size, 100) + strings.Repeat("0123456789", size/10+1))[:size]
		for _, request := range []string{post("a", body), chunked("a", body), post("a", zipped(body), gzipHeader), chunked("a", zipped(body), gzipHeader)} {
			if size > testLimit {
				r.once(request, 413, "http.max_message_size")
				continue
			}
			r.once(request, 204, "")
			want(t, fmt.Sprint("a body of ", size), string(r.last().Payload), body)
		}
	}
	want(t, "stored", len(r.Stored(r.all)), 7*4)
	want(t, "losses", r.Losses(), "http publishers refused too_large 8")
	want(t, "memory for bodies", r.server.Memory().Used(budget.Input), 0)
}

func TestARequestThatIsCutShortAnywhereIsNeverStored(t *testing.T) {
	r := start(t)
	for _, request := range []string{post("a", "12345"), chunked("a", "12345"), post("a", zipped("12345"), gzipHeader)} {
		for end := 1; end < len(request); end++ {
			r.once(request[:end], 400, "the connection ended before")
		}
	}
	for whole, end := zipped("12345"), 0; end < len(whole); end++ {
		r.once(post("a", whole[:end], gzipHeader), 400, "not whole gzip data")
	}
	want(t, "published", r.Stats().Published, 0)
	want(t, "memory for bodies", r.server.Memory().Used(budget.Input), 0)
}

func TestEachRefusalHasItsStatusAndReason(t *testing.T) {
	r := start(t)
	emptyBlocks := zipped("")[:10] + strings.Repeat("\x00\x00\x00\xff\xff", testLimit/4)
	for _, c := range []struct {
		request string
		status  int
		words   string
	}{
		{"GET /api/v1/status HTTP/1.1\r\n\r\n", 404, "POST to /publish/"},
		{"POST /publish HTTP/1.1\r\n\r\n", 404, "POST to /publish/"},
		{"POST //publish/a HTTP/1.1\r\n\r\n", 404, "POST to /publish/"},
		{"POST /x/../publish/a HTTP/1.1\r\n\r\n", 404, "POST to /publish/"},
		{"GET /publish/a?value=1 HTTP/1.1\r\n\r\n", 405, "POST or PUT"},
		{"OPTIONS /publish/a HTTP/1.1\r\nOrigin: http://site.example\r\n\r\n", 405, "POST or PUT"},
		{post("", "1"), 400, "it is empty"},
		{post("a/+/b", "1"), 400, "wildcards"},
		{post("a/#", "1"), 400, "wildcards"},
		{post("a/%23", "1"), 400, "wildcards"},
		{post("a%00", "1"), 400, "NUL"},
		{post("Gr%F6%DFe", "1"), 400, "UTF-8"},
		{post(strings.Repeat("a/", 64), "1"), 400, "levels"},
		{post("a b", "1"), 400, "%20"},
		{post("100%", "1"), 400, "%25"},
		{post("$SYS/broker/uptime", "1"), 403, "gateway's own"},
		{post("%24SYS/broker/connection/x/state", "1"), 403, "gateway's own"},
		{post("$txn/1/commit", "1"), 403, "gateway's own"},
		{post("$queue/none", "1"), 404, "none"},
		{post("a?temp=21", ""), 400, "a query is not stored"},
		{post("a?sluice-kye=1", "1"), 400, "use sluice-key"},
		{post("a", "1", "Sluice-Id: 1"), 400, "use sluice-key"},
		{post("a?retain=maybe", "1"), 400, "neither true nor false"},
		{post("a?sluice-key=%", "1"), 400, "%25"},
		{head("a") + "1", 411, "Content-Length"},
		{"POST /publish/a HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n1\r\n0\r\n\r\n", 411, "Content-Length"},
		{head("a", "Content-Length: 10") + `{"t":"°C"}`, 400, "longer than its Content-Length"},
		{post("a", "1", "Content-Length: 2"), 400, "not valid HTTP"},
		{post("a", "1", "Content-Range: bytes 0-0/2"), 400, "whole"},
		{head("a", "Transfer-Encoding: chunked") + "zz\r\n1\r\n0\r\n\r\n", 400, "chunks are malformed"},
		{head("a", "Content-Length: 99999999999999", "Expect: 100-continue"), 413, "http.max_message_size"},
		{chunked("a", emptyBlocks, gzipHeader), 413, "http.max_message_size"},
		{post("a", "plain text, not gzip", gzipHeader), 400, "gzip"},
		{post("a", "1", "Content-Encoding: br"), 415, "use gzip"},
		{post("a", "1", "Cookie: "+strings.Repeat("x", maxHeadBytes)), 431, "8 KiB"},
		{post("a", "1", strings.Repeat("A: b\r\n", maxHeadLines)+"A: b"), 431, "100 lines"},
		{"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505, "HTTP/1.1"},
		{"\x10\x0c\x00\x04MQTT\x04\x02\x00\x3c\x00\x00", 400, "[mqtt]"},
		{`{"temp":21}`, 400, "not valid HTTP"},
		{post("a", "1", "Origin: http://site.example"), 403, "web page"},
		{post("a", "1", "Origin: null"), 403, "web page"},
		{post("a", "1", "Host: rebound.example:8081", "Origin: http://rebound.example:8081"), 403, "web page"},
		{post("a", "1", "Host: rebound.example:8081", "Sec-Fetch-Site: same-origin"), 403, "web page"},
		{post("a", "1", "Host: rebound.example:8081", "User-Agent: Mozilla/5.0 (Windows NT 6.1; Trident/7.0; rv:11.0) like Gecko"), 403, "browser"},
		{post("a", "1", "Referer: http://site.example/"), 403, "browser"},
	} {
		header := r.once(c.request, c.status, c.words)
		want(t, "Allow", header.Get("Allow") != "", c.status == 405)
		want(t, "the permission for other sites", header.Get("Access-Control-Allow-Origin"), "")
	}
	want(t, "published", r.Stats().Published, 0)
	want(t, "losses", r.Losses(), "http publishers refused denied 5; http publishers refused invalid 20; http publishers refused too_large 2")
}

func TestOptionsSetThePartsOfAMessageAndNothingElseDoes(t *testing.T) {
	r := start(t)
	r.AddRetained()
	r.once(post("a?sluice-tag=c+d&token=secret&Retain=1", "1", "Content-Type: application/json", "Sluice-Key: lot 17", "sluice-tag: a", "SLUICE-TAG: b",
		"Sluice-Header-Unit: kg", "Sluice-Header-Sluice-Id: forged", "Cookie: secret", "Authorization: Bearer secret", "X-Api-Key: secret"), 204, "")
	got := r.last()
	got.Arrived = 0
	want(t, "the message", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", router.Message{
		Topic: "a", Key: []byte("lot 17"), Tags: []string{"a", "b", "c d"}, Headers: []router.Header{{Name: "unit", Value: "kg"}}, Payload: []byte("1"),
		ContentType: "application/json", QoS: router.AtLeastOnce, Retain: true, Sender: "http@127.0.0.1",
	}))
	r.once(post("a?sluice-retain=true", ""), 204, "") // which clears it

	r.once(post("a?token=secret", "1", "Authorization Basic secret"), 400, "not valid HTTP")
	if all := fmt.Sprint(r.Log(), r.server.Clients()); strings.Contains(all, "secret") {
		t.Errorf("a secret shows in %s", all)
	}
}

func TestAQueueIsAddressedByNameAndWhatNobodyTakesIsCounted(t *testing.T) {
	r := start(t)
	r.CloseStream("all")
	r.AddQueue(queue.Options{Name: "jobs"})
	r.once(post("$queue/jobs", "1"), 204, "")
	want(t, "unroutable", r.server.Unroutable(), 0)
	r.once(post("a", "1"), 204, "")
	want(t, "unroutable", r.server.Unroutable(), 1)
}

// FuzzRequest also checks that a head reads the same however the network divides it.
func FuzzRequest(f *testing.F) {
	for _, seed := range []string{
		post("a/%2e%2e/b?sluice-key=%41&retain=1&x", "1", "Sluice-Header-A: b", "Cookie: c"), chunked("$queue/a", "12"), "POST /publish/a HTTP/1.0\n\n", "PUT",
	} {
		f.Add(seed)
	}
	describe := func(t *testing.T, from io.Reader) string {
		in := bufio.NewReaderSize(from, maxHeadBytes)
		if skipPadding(in) != nil {
			return ""
		}
		r, err := readHead(in)
		if err != nil || checkRoute(r) != nil {
			return ""
		}
		m, unread, err := messageOf(r)
		if err != nil {
			return explain(err).text
		}
		if strings.HasPrefix(m.Topic, "$SYS") {
			t.Errorf("the Topic is %q", m.Topic)
		}
		return fmt.Sprint(m, unread)
	}
	f.Fuzz(func(t *testing.T, request string) {
		want(t, "byte by byte", describe(t, iotest.OneByteReader(strings.NewReader(request))), describe(t, strings.NewReader(request)))
	})
}
