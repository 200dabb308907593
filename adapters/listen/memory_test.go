package listen

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/test/rig/loopback"
)

// An echo answers the first byte that it is sent, and then waits for the client to leave. It is never admitted.
type echo struct{ conn *Conn }

func (e echo) Serve() error {
	_, err := io.CopyN(e.conn, e.conn, 1)
	if err == nil {
		_, err = io.Copy(io.Discard, e.conn)
	}
	return err
}

func (e echo) End(error) { _ = e.conn.Close() }

func TestSilentSocketsGiveWayToALogin(t *testing.T) {
	loopback.NeedTCPInfo(t)
	memory := budget.New(1 << 20)
	s := NewServer(Options{Ports: new(Ports), MaxConnections: 1000, Memory: memory, Logger: slog.New(slog.DiscardHandler)}, Protocol{
		Name: "echo", Open: func(c *Conn) Handler { return echo{c} },
	})
	defer s.Close()
	must(t, s.Set(at("tcp://127.0.0.1:0")...))
	var last net.Conn
	for range 100 {
		var err error
		last, err = net.Dial("tcp", strings.TrimPrefix(s.Stats().Listeners[0], "tcp://"))
		must(t, err)
		defer last.Close()
	}
	_, err := io.WriteString(last, "x")
	must(t, err)
	if answer, err := readGreeting(last); answer != "x" || len(memory.Refusals()) != 1 || memory.Total() > memory.Ceiling(budget.Logins) {
		t.Errorf("it got %q (%v), with %d bytes counted and the refusals %+v", answer, err, memory.Total(), memory.Refusals())
	}
}

func TestASlowLoginKeepsItsPlaceWhileOthersWait(t *testing.T) {
	t.Parallel()
	memory := budget.New(1 << 10) // so that there is one login at a time
	s := NewServer(Options{Ports: new(Ports), MaxConnections: 10, Memory: memory, Logger: slog.New(slog.DiscardHandler)}, Protocol{
		Name: "echo", Open: func(c *Conn) Handler { return echo{c} },
	})
	defer s.Close()
	must(t, s.Set(at("tcp://127.0.0.1:0")...))
	var conns [2]net.Conn
	for i := range conns {
		c, err := net.Dial("tcp", strings.TrimPrefix(s.Stats().Listeners[0], "tcp://"))
		must(t, err)
		defer c.Close()
		_, err = io.WriteString(c, "x")
		must(t, err)
		conns[i] = c
	}
	must(t, conns[0].SetReadDeadline(time.Now().Add(muteWait+time.Second)))
	if _, err := io.ReadAll(conns[0]); !os.IsTimeout(err) {
		t.Errorf("it was ended (%v), with the refusals %+v", err, memory.Refusals())
	}
}

type readerConn struct {
	net.Conn
	io.Reader
}

func (c readerConn) Read(b []byte) (int, error) { return c.Reader.Read(b) }

func TestTLSIsReadLittlePastTheEndOfARecord(t *testing.T) {
	var stream []byte
	var ends []int
	for _, size := range []int{3, 0, 16400, readAheadBytes - 7, 16400, 16400, 1, 9000} {
		stream = append(binary.BigEndian.AppendUint16(append(stream, 23, 3, 3), uint16(size)), make([]byte, size)...)
		ends = append(ends, len(stream))
	}
	r, buf := &recordReader{Conn: readerConn{Reader: bytes.NewReader(stream)}, total: -1}, make([]byte, len(stream))
	for at, reads := 0, 0; at < len(stream); reads++ {
		for ends[0] <= at {
			ends = ends[1:]
		}
		n, err := r.Read(buf)
		must(t, err)
		if at += n; at > ends[0]+readAheadBytes || reads > 16 {
			t.Fatalf("read %d ended at %d, and its record at %d", reads, at, ends[0])
		}
	}
	handshake := &recordReader{Conn: readerConn{Reader: bytes.NewReader(bytes.Repeat(stream, 2))}}
	if _, err := io.Copy(io.Discard, handshake); !errors.Is(err, errLargeHandshake) {
		t.Errorf("an endless handshake gave %v", err)
	}
}
