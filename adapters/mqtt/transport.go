package mqtt

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync"

	"github.com/gorilla/websocket"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
)

// maxRequestBytes caps the HTTP request that opens a WebSocket.
const maxRequestBytes = 32 << 10

// A link carries packets over a socket, perhaps through TLS and a WebSocket.
type link interface {
	io.ReadWriter
	CloseWrite() error
}

// handshake sets up the link, and returns what that tells of the client.
func (c *conn) handshake() (access.Credentials, error) {
	stream, who, err := c.socket.Secure()
	if err != nil {
		return who, err
	}
	c.link = stream.(link)
	if port := c.socket.Port; port.WebSocket() {
		ws, err := c.upgrade(stream, port.URL.Path)
		if err != nil {
			return who, fmt.Errorf("WebSocket: %w", err)
		}
		// A page from elsewhere is not local, though the browser that shows it is.
		c.link, who.Loopback = ws, who.Loopback && isLocal(c.origin)
	}
	if plain, ok := c.socket.Conn.(*net.TCPConn); ok && c.link == link(c.socket) {
		c.plain, err = plain.SyscallConn()
	}
	return who, err
}

// isLocal reports whether an Origin header is absent or names this machine.
func isLocal(origin string) bool {
	u, err := url.Parse(origin)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	return origin == "" || ip.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost")
}

var upgrader = websocket.Upgrader{
	Subprotocols:    []string{"mqtt", "mqttv3.1"},
	ReadBufferSize:  1 << 10,
	WriteBufferSize: 4 << 10,
	WriteBufferPool: new(sync.Pool),
	// A page is never served from an MQTT port, so every origin is another one.
	CheckOrigin: func(*http.Request) bool { return true },
}

// upgrade reads the request itself, so that WebSockets come under the same
// limits and deadlines as every other connection.
func (c *conn) upgrade(stream net.Conn, path string) (*mqttwire.WebSocket, error) {
	w := &response{stream: stream, in: bufio.NewReader(io.LimitReader(stream, maxRequestBytes)), header: http.Header{}}
	if _, err := w.in.Peek(1); listen.HungUp(err) {
		return nil, io.EOF
	}
	first, _ := w.in.Peek(w.in.Buffered())
	if err := c.socket.WrongProtocol(first); err != nil {
		return nil, err
	}
	request, err := http.ReadRequest(w.in)
	if os.IsTimeout(err) {
		return nil, listen.ErrSlowHandshake
	} else if err != nil {
		return nil, errors.New("the client sent no whole HTTP request of up to 32 KiB; check that it uses WebSocket, or give it the port of a tcp:// or tls:// listener")
	}
	if path != "" && request.URL.Path != path {
		http.NotFound(w, request)
		return nil, fmt.Errorf("the client asked for the path %q, and this listener serves only %q; correct it in the client, or take the path out of the listener's address", listen.Clip(request.URL.Path), path)
	}
	c.origin = strings.Clone(request.Header.Get("Origin"))
	c.socket.Charge(int64(len(c.origin)))
	if err := c.rules.Load().checkOrigin(c.origin); err != nil {
		http.Error(w, "this origin is not allowed", http.StatusForbidden)
		return nil, err
	}
	conn, err := upgrader.Upgrade(w, request, nil)
	if err != nil {
		return nil, fmt.Errorf("the client's HTTP request opens no WebSocket (%s); use an MQTT client, and have any proxy pass on the Upgrade and Connection headers", err.Error())
	}
	return mqttwire.NewWebSocket(conn, writeTimeout), nil
}

// A response is as much of an HTTP server as an upgrade needs.
type response struct {
	stream net.Conn
	in     *bufio.Reader
	header http.Header
}

func (r *response) Header() http.Header         { return r.header }
func (r *response) Write(p []byte) (int, error) { return r.stream.Write(p) }

func (r *response) WriteHeader(status int) {
	_, _ = fmt.Fprintf(r.stream, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n", status, http.StatusText(status))
}

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return r.stream, bufio.NewReadWriter(r.in, bufio.NewWriter(r.stream)), nil
}
