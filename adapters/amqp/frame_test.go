package amqp

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/queue"
)

func call(channel uint16, e encoder) []byte { return appendFrame(nil, frameMethod, channel, e) }

// opening logs in, and opens channel 1.
func opening(heartbeat uint16) []byte {
	return slices.Concat([]byte(protocolHeader),
		call(0, begin(connectionStart.ok()).longstr(nil).shortstr("PLAIN").longstr([]byte("\x00guest\x00guest")).shortstr("en_US")),
		call(0, begin(connectionTune.ok()).short(0).long(0).short(heartbeat)),
		call(0, begin(connectionOpen).shortstr("/").short(0)),
		call(1, begin(channelOpen).shortstr("")))
}

func content(size uint64, properties, body string) []byte {
	b := call(1, begin(basicPublish).short(0).shortstr("").shortstr("q").octet(1))
	b = appendFrame(b, frameHeader, 1, append(encoder{}.short(classBasic).short(0).longlong(size), properties...))
	return appendFrame(b, frameBody, 1, []byte(body))
}

func withHeaders(contents []byte) string { return string(encoder{}.short(0x2000).longstr(contents)) }

// exchangeBytes sends, and returns all that comes back until the Server hangs up.
func (r *rig) exchangeBytes(sent []byte, hangUp bool) []byte {
	r.t.Helper()
	c, err := net.Dial("tcp", r.addr)
	must(r.t, err)
	defer c.Close()
	must(r.t, c.SetDeadline(time.Now().Add(testTimeout)))
	if _, err = c.Write(sent); err == nil && hangUp {
		_ = c.(*net.TCPConn).CloseWrite() // the read tells of any trouble
	}
	got, err := io.ReadAll(c)
	must(r.t, err)
	return got
}

// closeCode gives the code of the first close among frames.
func closeCode(b []byte) uint16 {
	for frames := (frameReader{in: bufio.NewReader(bytes.NewReader(b))}); ; {
		f, err := frames.next(maxFrameBytes)
		if err != nil {
			return 0
		}
		d := decoder{rest: f.payload}
		if m := method(d.long()); f.kind == frameMethod && (m == connectionClose || m == channelClose) {
			return d.short()
		}
	}
}

func nested(depth int) (e encoder) {
	for range depth {
		e = encoder{}.field(field{"t", 'F', e})
	}
	return e
}

var badFrames = []struct {
	name string
	sent []byte
	code code
}{
	{"a 4 GiB frame", []byte{frameMethod, 0, 1, 0xff, 0xff, 0xff, 0xff}, codeFrame},
	{"no frame end", []byte{frameHeartbeat, 0, 0, 0, 0, 0, 0, 0}, codeFrame},
	{"an unknown type", appendFrame(nil, 9, 1, nil), codeFrame},
	{"a short method", call(1, begin(queueDeclare).short(0).octet(200)), codeSyntax},
	{"an unknown method", call(1, begin(99<<16|1)), codeCommand},
	{"a closed channel", call(2, begin(basicQos)), codeChannel},
	{"too high a channel", call(999, begin(channelOpen)), codeNotAllowed},
	{"a stray body", appendFrame(nil, frameBody, 1, []byte("x")), codeUnexpected},
	{"a body of 16 EiB", content(1<<64-1, "\x00\x00", "x"), codePrecondition},
	{"too long a body", content(1, "\x00\x00", "xx"), codeFrame},
	{"missing properties", content(1, "\x80\x00", "x"), codeSyntax},
	{"a string of 4 GiB", content(1, withHeaders([]byte("\x01aS\xff\xff\xff\xff")), "x"), codeSyntax},
	{"deep tables", content(1, withHeaders(nested(maxDepth+1)), "x"), codePrecondition},
	{"many fields", content(1, withHeaders(bytes.Repeat([]byte("\x00V"), maxFields+1)), "x"), codePrecondition},
}

func TestBadFramesAreRefused(t *testing.T) {
	r := start(t)
	for _, bad := range badFrames {
		want(t, bad.name, closeCode(r.exchangeBytes(append(opening(0), bad.sent...), true)), bad.code.number)
	}
	want(t, "AMQP 1.0", string(r.exchangeBytes([]byte("AMQP\x00\x01\x00\x00"), false)), protocolHeader)
	want(t, "a large frame before the login", closeCode(r.exchangeBytes([]byte(protocolHeader+"\x01\x00\x00\x00\x00\x40\x00"), false)), codeFrame.number)
}

func TestSilentClientsAreDropped(t *testing.T) {
	t.Parallel()
	want(t, "before the login", len(start(t, func(o *Options) { o.ConnectTimeout = time.Millisecond }).exchangeBytes(nil, false)), 0)
	r := start(t)
	want(t, "heartbeats", bytes.Contains(r.exchangeBytes(opening(1), false), appendFrame(nil, frameHeartbeat, 0, nil)), true)
	want(t, "reason", r.server.Clients()[0].Reason, errSilent.Error())
}

func FuzzConnection(f *testing.F) {
	for _, bad := range badFrames {
		f.Add(bad.sent)
	}
	f.Add(slices.Concat(
		call(1, begin(confirmSelect).octet(0)),
		call(1, begin(exchangeDeclare).short(0).shortstr("x").shortstr(kindTopic).octet(4).longstr(nil)),
		call(1, begin(queueDeclare).short(0).shortstr("").octet(4).longstr(nil)),
		call(1, begin(queueBind).short(0).shortstr("").shortstr("x").shortstr("#.a").octet(0).longstr(nil)),
		content(1, withHeaders(nested(2)), "x"),
		call(1, begin(basicGet).short(0).shortstr("q").octet(0)),
		call(1, begin(basicConsume).short(0).shortstr("q").shortstr("c").octet(0).longstr(nil)),
		call(1, begin(basicNack).longlong(1).octet(0)),
		call(1, begin(basicCancel).shortstr("c").octet(0))))
	r := start(f, func(o *Options) { o.MaxConnections = 1000 })
	r.AddQueue(queue.Options{Name: "q", DropOldest: true})
	f.Fuzz(func(t *testing.T, sent []byte) {
		one := *r
		one.t = t
		got := one.exchangeBytes(append(opening(0), sent[:min(len(sent), 1<<16)]...), true)
		for frames := (frameReader{in: bufio.NewReader(bytes.NewReader(got))}); len(got) > 0; {
			f, err := frames.next(maxFrameBytes)
			must(t, err)
			got = got[len(f.payload)+frameOverhead:]
		}
	})
}

// Whatever properties are accepted give a well-formed delivery, which a second pass leaves as it is.
func FuzzProperties(f *testing.F) {
	f.Add([]byte(withHeaders(nested(3).field(field{"d", 'D', []byte{2, 0, 0, 0, 5}}).field(textField("sluice-key", "k")))))
	f.Add([]byte("\x99\xc0\x01a\x02\x01\x0210\x01m\x00\x00\x00\x00\x00\x00\x00\x01"))
	pass := func(b []byte) ([]byte, bool) {
		var m, stored router.Message
		d := decoder{rest: b}
		if p := d.properties(); d.bad || setProperties(&m, p, "q", 0) != nil || stored.Decode(m.AppendHead(nil)) != nil {
			return nil, false
		}
		return new(envelopeOf(&stored, 0)).encode(maxFrameBytes), true
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		once, ok := pass(b)
		if !ok {
			return
		}
		d := decoder{rest: once}
		if p := d.properties(); d.bad || len(d.rest) > 0 || table(p[propHeaders]).check(-1) != nil {
			t.Fatalf("the delivery is malformed: %q", once)
		}
		if twice, ok := pass(once); ok && !bytes.Equal(once, twice) {
			t.Fatalf("%q became %q", once, twice)
		}
	})
}
