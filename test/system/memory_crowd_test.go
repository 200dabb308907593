//go:build system

package system

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/test/rig/wait"
)

// errToldNoMemory is a refusal for lack of memory, in a protocol's own words.
var errToldNoMemory = errors.New("refused for lack of memory")

// A crowd is clients that hold their connections until it leaves.
type crowd struct {
	t       *testing.T
	sending sync.WaitGroup

	mu      sync.Mutex
	members []io.Closer
}

func newCrowd(t *testing.T) *crowd {
	c := &crowd{t: t}
	t.Cleanup(c.leave)
	return c
}

// arrive has clients come, 32 at a time, until all have or 50 were refused. Any other failure fails the test.
func (c *crowd) arrive(count int, client func(i int) error) (admitted, refused int) {
	c.t.Helper()
	var next, served, told atomic.Int64
	var arriving sync.WaitGroup
	for range 32 {
		arriving.Go(func() {
			for i := int(next.Add(1)); i <= count && told.Load() < 50 && !c.t.Failed(); i = int(next.Add(1)) {
				switch err := client(i); {
				case err == nil:
					served.Add(1)
				case errors.Is(err, errToldNoMemory):
					told.Add(1)
				default:
					c.t.Errorf("client %d was neither served nor told why: %v", i, err)
				}
			}
		})
	}
	arriving.Wait()
	if c.t.Failed() {
		c.t.FailNow()
	}
	return int(served.Load()), int(told.Load())
}

func (c *crowd) hold(member io.Closer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members = append(c.members, member)
}

// sendAll has each member send at once, without waiting for the gateway to read it. Every other one stalls just before its end.
func (c *crowd) sendAll(packet []byte) {
	for i, member := range c.members {
		c.sending.Go(func() { _, _ = member.(io.Writer).Write(packet[:len(packet)-i%2*100]) }) // it may be disconnected
	}
}

func (c *crowd) leave() {
	for _, member := range c.members {
		_ = member.Close()
	}
	c.members = nil
	c.sending.Wait()
}

// A crowdSocket closes with a reset, so that the gateway does not have to read what is still unsent.
type crowdSocket struct {
	io.Reader
	io.Writer
	tcp *net.TCPConn
}

func (s *crowdSocket) Close() error { return errors.Join(s.tcp.SetLinger(0), s.tcp.Close()) }

type webSocketWriter struct{ *websocket.Conn }

func (w webSocketWriter) Write(b []byte) (int, error) {
	return len(b), w.WriteMessage(websocket.BinaryMessage, b)
}

type webSocketReader struct{ *websocket.Conn }

// Read relies on the gateway's short answers each fitting the caller's buffer.
func (r webSocketReader) Read(b []byte) (int, error) {
	_, message, err := r.ReadMessage()
	return copy(b, message), err
}

// dialCrowd takes a URL with the scheme tcp, tls or ws.
func dialCrowd(url string) (*crowdSocket, error) {
	scheme, addr, _ := strings.Cut(url, "://")
	conn, err := net.DialTimeout("tcp", addr, wait.Timeout)
	if err != nil {
		return nil, err
	}
	s := &crowdSocket{conn, conn, conn.(*net.TCPConn)}
	// A small buffer keeps a thousand stalled senders from taking the kernel's memory for all TCP.
	err = errors.Join(conn.SetDeadline(time.Now().Add(wait.Timeout)), s.tcp.SetWriteBuffer(64<<10))
	switch scheme {
	case "tls":
		secure := tls.Client(conn, &tls.Config{InsecureSkipVerify: true, DynamicRecordSizingDisabled: true})
		s.Reader, s.Writer = secure, secure
	case "ws":
		dialer := websocket.Dialer{NetDial: func(string, string) (net.Conn, error) { return conn, nil }, Subprotocols: []string{"mqtt"}}
		ws, response, err := dialer.Dial(url, nil)
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		_ = response.Body.Close()
		s.Reader, s.Writer = webSocketReader{ws}, webSocketWriter{ws}
	}
	s.Reader = bufio.NewReader(s.Reader)
	return s, err
}

func crowdField(text string) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text...)
}

func crowdPacket(first byte, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.AppendUvarint([]byte{first}, uint64(len(body))), body...)
}

// crowdPublish is at QoS 1, in MQTT 5.
func crowdPublish(topic string, payload []byte) []byte {
	return crowdPacket(0x32, crowdField(topic), []byte{0, 1, 0}, payload)
}

// ask sends an MQTT packet, unless it is nil, and returns the body of the next that comes.
func (s *crowdSocket) ask(packet []byte) ([]byte, error) {
	in := s.Reader.(*bufio.Reader)
	if packet != nil {
		if _, err := s.Write(packet); err != nil {
			return nil, err
		}
	}
	if _, err := in.ReadByte(); err != nil {
		return nil, err
	}
	size, err := binary.ReadUvarint(in)
	body := make([]byte, size)
	if err == nil {
		_, err = io.ReadFull(in, body)
	}
	return body, err
}

// mqttOutcome judges a reason code, and the packet that has its words.
func mqttOutcome(code byte, body []byte) error {
	switch {
	case code == 0x97 && bytes.Contains(body, []byte("no memory")):
		return errToldNoMemory
	case code >= 0x80:
		return fmt.Errorf("code %#x in %q", code, body)
	}
	return nil
}

// connectCrowd speaks MQTT 5, and reports whether a session was present.
func connectCrowd(url, id string, persistent bool) (s *crowdSocket, present bool, err error) {
	if s, err = dialCrowd(url); err != nil {
		return nil, false, err
	}
	terms := []byte{5, 0x02, 0, 0, 0}
	if persistent {
		terms = []byte{5, 0, 0, 0, 5, 0x11, 0, 1, 0, 0}
	}
	body, err := s.ask(crowdPacket(0x10, crowdField("MQTT"), terms, crowdField(id)))
	if err == nil {
		err = mqttOutcome(body[1], body)
	}
	if err != nil {
		return nil, false, errors.Join(err, s.Close())
	}
	return s, body[0] == 1, nil
}

// subscribe asks at QoS 1 for PREFIX/0 and so on.
func (s *crowdSocket) subscribe(prefix string, count int) error {
	filters := []byte{0, 1, 0}
	for i := range count {
		filters = append(append(filters, crowdField(fmt.Sprintf("%s/%d", prefix, i))...), 1)
	}
	body, err := s.ask(crowdPacket(0x82, filters))
	if err != nil {
		return err
	}
	return mqttOutcome(slices.Max(body[len(body)-count:]), body)
}

func (c *crowd) overMQTT(url, prefix string) func(int) error {
	return func(i int) error {
		s, _, err := connectCrowd(url, fmt.Sprint(prefix, i), false)
		if err == nil {
			c.hold(s)
		}
		return err
	}
}

// leaveCrowdSession stores the session device-I, with subscriptions of its own.
func leaveCrowdSession(url string, i, subscriptions int) error {
	s, _, err := connectCrowd(url, fmt.Sprint("device-", i), true)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.subscribe(fmt.Sprintf("plant/device-%d/command", i), subscriptions)
}

func kafkaFrame(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("crowd")).AppendRequest(nil, request, 1)
}

// overKafka begins as every client does. A refusal that comes between the two requests has no words, so it is tried again.
func (c *crowd) overKafka(url string) func(int) error {
	join := func(s *crowdSocket) error {
		for _, request := range []kmsg.Request{&kmsg.ApiVersionsRequest{}, &kmsg.ListGroupsRequest{}} {
			var size uint32
			_, err := s.Write(kafkaFrame(request))
			if err := errors.Join(err, binary.Read(s, binary.BigEndian, &size)); err != nil {
				return err
			}
			body := make([]byte, size)
			if _, err := io.ReadFull(s, body); err != nil {
				return err
			}
			if int16(binary.BigEndian.Uint16(body[4:])) == kerr.ThrottlingQuotaExceeded.Code {
				return errToldNoMemory
			}
		}
		return nil
	}
	return func(int) (err error) {
		for range 5 {
			var s *crowdSocket
			if s, err = dialCrowd(url); err != nil {
				return err
			}
			if err = join(s); err == nil {
				c.hold(s)
				return nil
			}
			_ = s.Close()
			if !errors.Is(err, io.EOF) {
				break
			}
		}
		return err
	}
}

func largeKafkaProduce(size int) []byte {
	partitions := []kmsg.ProduceRequestTopicPartition{{Records: make([]byte, size)}}
	return kafkaFrame(&kmsg.ProduceRequest{Version: 3, Acks: 1, Topics: []kmsg.ProduceRequestTopic{{Topic: "crowd", Partitions: partitions}}})
}

// overAMQP has a stock client log in and open channels. The crowd then writes to its socket directly.
func (c *crowd) overAMQP(addr string, channels int) func(int) error {
	return func(int) error {
		s, err := dialCrowd("tcp://" + addr)
		if err != nil {
			return err
		}
		conn, err := amqp.Open(s, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{}}, Vhost: "/"})
		if errors.Is(err, amqp.ErrVhost) { // the library's word for any refusal of connection.open
			err = errToldNoMemory
		}
		for i := 0; i < channels && err == nil; i++ {
			_, err = conn.Channel()
		}
		if told, ok := errors.AsType[*amqp.Error](err); ok && told.Code == amqp.ResourceError && strings.Contains(told.Reason, "no memory") {
			err = errToldNoMemory
		}
		if err != nil {
			_ = s.Close()
			return err
		}
		c.hold(s)
		return nil
	}
}

// largeAMQPPublish is on channel 1.
func largeAMQPPublish(size int) (frames []byte) {
	add := func(kind byte, payload []byte) {
		frames = append(append(binary.BigEndian.AppendUint32(append(frames, kind, 0, 1), uint32(len(payload))), payload...), 0xCE)
	}
	add(1, []byte("\x00\x3c\x00\x28\x00\x00\x09amq.topic\x05crowd\x00"))
	add(2, append(binary.BigEndian.AppendUint64([]byte{0, 60, 0, 0}, uint64(size)), 0, 0))
	for part := range slices.Chunk(make([]byte, size), 16<<10) {
		add(3, part)
	}
	return frames
}

// overHTTP sends all but the end of a large request, and counts the answer if it is a refusal.
func (c *crowd) overHTTP(addr string, size int, refused *atomic.Int64) func(int) error {
	request := fmt.Appendf(nil, "POST /api/v1/reload HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%*s", size, size-100, "")
	return func(int) error {
		s, err := dialCrowd("tcp://" + addr)
		if err != nil {
			return err
		}
		c.hold(s)
		c.sending.Go(func() { _, _ = s.Write(request) }) // it may be disconnected
		c.sending.Go(func() {
			response, err := http.ReadResponse(s.Reader.(*bufio.Reader), nil)
			if err != nil {
				return // it waited its turn until the crowd left, or gave way to a later one
			}
			defer response.Body.Close()
			if response.StatusCode != http.StatusServiceUnavailable {
				c.t.Errorf("a request that never ended was answered with %s", response.Status)
			}
			refused.Add(1)
		})
		time.Sleep(200 * time.Millisecond) // so that the gateway starts on it before the next comes
		return nil
	}
}
