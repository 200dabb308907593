package listen

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// sniffBytes of a connection tell its protocol.
const sniffBytes = 16

// ErrNeedsTLS says that a client spoke the listener's own protocol, but in the clear.
var ErrNeedsTLS = errors.New("this listener needs TLS; turn TLS on in the client, or give it the port of a tcp:// listener")

// sniff names the protocol that begins with these bytes, if it knows one.
func sniff(first []byte) string {
	first = first[:min(len(first), sniffBytes)]
	begins := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool { return bytes.HasPrefix(first, []byte(p)) })
	}
	switch {
	case len(first) < 3:
	case first[0]>>4 == 1 && (bytes.Contains(first, []byte("\x00\x04MQTT")) || bytes.Contains(first, []byte("\x00\x06MQIs"))):
		return "MQTT"
	case first[0] == recordHandshake && first[1] == 3, isSSL2Hello(first):
		return "TLS"
	case begins("GET ", "POST ", "PUT ", "HEAD ", "OPTIONS ", "CONNECT ", "DELETE ", "PRI * "):
		return "HTTP"
	case begins("AMQP"):
		return "AMQP"
	case begins("PROXY ", "\r\n\r\n\x00\r\nQUIT"):
		return "PROXY"
	case len(first) >= 8 && begins("\x00\x00") && first[4] == 0 && first[6] == 0 && slices.Contains([]byte{3, 17, 18}, first[5]):
		return "Kafka" // a small request for metadata, for SASL or for the versions
	}
	return ""
}

func isSSL2Hello(first []byte) bool { return len(first) >= 3 && first[0] == 0x80 && first[2] == 1 }

// WrongProtocol says what to change if a client's first bytes, after any TLS, are of a protocol
// that the listener does not serve. It returns nil if they are the listener's, or of none that it knows.
func (c *Conn) WrongProtocol(first []byte) error {
	spoken, own := sniff(first), c.server.protocol.Name
	plain, webSocket := "tcp://", "ws://"
	if c.Port.TLS() {
		plain, webSocket = "tls://", "wss://"
	}
	switch {
	case spoken == "":
		return nil
	case spoken == "TLS" && c.Port.WebSocket():
		return errors.New("the client began a TLS handshake, and this listener has no TLS; give the client a ws:// address, or the port of a wss:// listener")
	case spoken == "TLS":
		return errors.New("the client began a TLS handshake, and this listener has no TLS; turn TLS off in the client, or give it the port of a tls:// listener")
	case spoken == "PROXY":
		return errors.New("the connection begins with a PROXY protocol header, which Sluice does not read; turn that off in the load balancer")
	case spoken == own && c.Port.WebSocket():
		return fmt.Errorf("the client sent %s with no WebSocket, and this listener needs one; turn WebSocket on in the client, or give it the port of a %s listener", own, plain)
	case spoken == own, spoken == "HTTP" && c.Port.WebSocket():
		return nil
	case spoken == "HTTP" && own == "MQTT":
		return fmt.Errorf("the client sent an HTTP request, and this listener has no WebSocket; turn WebSocket off in the client, or give it the port of a %s listener", webSocket)
	case spoken == "HTTP":
		return fmt.Errorf("the client sent an HTTP request, and this listener is for %s; check the client's port", own)
	}
	return fmt.Errorf("the client speaks %s, and this listener is for %s; give the client the port of a listener under [%s]", spoken, own, strings.ToLower(spoken))
}

// withoutTLS is WrongProtocol for the bytes that came in place of a handshake.
func (c *Conn) withoutTLS(first []byte) error {
	switch spoken := sniff(first); {
	case spoken == "":
		return fmt.Errorf("the client's first bytes, %q, are not TLS; turn TLS on in the client, or check its port", first)
	case spoken == "HTTP" && c.Port.WebSocket():
		return errors.New("the client sent plain HTTP, and this listener needs TLS; give the client a wss:// address, or the port of a ws:// listener")
	case spoken == c.server.protocol.Name:
		return fmt.Errorf("the client sent plain %s, and %w", spoken, ErrNeedsTLS)
	case spoken == "HTTP":
		return fmt.Errorf("the client sent plain HTTP, and this listener is for %s over TLS; check the client's port", c.server.protocol.Name)
	}
	return c.WrongProtocol(first)
}
