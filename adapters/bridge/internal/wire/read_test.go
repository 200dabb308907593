package wire

import (
	"bufio"
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
)

func reading(data []byte, v311 bool) *Conn {
	return &Conn{options: Options{V311: v311, MaxPacketBytes: 1024}, in: bufio.NewReader(bytes.NewReader(data))}
}

// severalIdentifiers has them around one property of each shape, whose values look like more.
var severalIdentifiers = []byte{
	0x32, 38, 0, 1, 't', 0, 7, 30,
	11, 42, 1, 1, 2, 11, 11, 11, 11, 11, 0xff, 0xff, 0xff, 0x7f, 38, 0, 1, 11, 0, 1, 11, 9, 0, 1, 11, 35, 11, 11, 11, 1,
	'h', 'i',
}

func TestEveryIdentifierOfAPublishIsFound(t *testing.T) {
	p, err := reading(severalIdentifiers, false).read()
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(p.Properties.SubscriptionIdentifier, []int{42, 268_435_455, 1}) || p.TopicName != "t" || p.PacketID != 7 || string(p.Payload) != "hi" {
		t.Errorf("got %+v", p)
	}
}

func TestOutsizedPacketIsNotHeld(t *testing.T) {
	if _, err := reading([]byte{0x40, 0xff, 0xff, 0xff, 0x7f}, false).read(); !errors.Is(err, errMalformed) {
		t.Errorf("an outsized PUBACK gave %v", err)
	}
	c := reading([]byte{0x32, 0xff, 0xff, 0xff, 0x7f}, false)
	if _, err := c.read(); err == nil || cap(c.body) > 2*maxHeadBytes {
		t.Errorf("an outsized PUBLISH took %d bytes and gave %v", cap(c.body), err)
	}
}

func TestSizeIsWhatIsWritten(t *testing.T) {
	for _, v311 := range []bool{false, true} {
		for length := 0; length < 20_000; length += 1 + length/200 {
			var out bytes.Buffer
			c := &Conn{options: Options{V311: v311}, out: bufio.NewWriter(&out)}
			p := &packets.Packet{FixedHeader: packets.FixedHeader{Qos: 1}, PacketID: 7, TopicName: "t", Payload: make([]byte, length), Properties: packets.Properties{ContentType: strings.Repeat("x", length%300)}}
			c.Write(packets.Publish, p)
			c.Flush()
			if c.Size(p) != out.Len() {
				t.Fatalf("Size says %d of %d bytes", c.Size(p), out.Len())
			}
		}
	}
}

func TestRemoteWordsStayText(t *testing.T) {
	got := reason(&packets.Packet{ReasonCode: 0x97, Properties: packets.Properties{ReasonString: "full\n\x1b[2J" + strings.Repeat("x", 1000)}})
	if !strings.HasPrefix(got, `quota exceeded (0x97) "full\n\x1b[2J`) || len(got) > 200 {
		t.Errorf("got %s", got)
	}
}

func TestDisconnectWithOnlyACodeKeepsIt(t *testing.T) {
	if p, err := reading([]byte{0xe0, 1, 0x8e}, false).read(); err != nil || p.ReasonCode != 0x8e {
		t.Errorf("got %+v, %v", p, err)
	}
}

// Ending the connection instead would have the remote send it again for ever.
func TestPublishWhoseTopicIsNotTextCanStillBeAcknowledged(t *testing.T) {
	if p, err := reading([]byte{0x32, 6, 0, 1, 0xff, 0, 7, 0}, false).read(); err != nil || p.PacketID != 7 || p.TopicName != "\xff" {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestPublishKeepsPropertiesThatAreNotText(t *testing.T) {
	for _, odd := range []byte{0xff, 0, '\r'} {
		c := reading([]byte{0x32, 27, 0, 1, 't', 0, 8, 19, 3, 0, 1, odd, 8, 0, 1, odd, 38, 0, 1, odd, 0, 1, odd, 9, 0, 1, odd, 'h', 'i'}, false)
		p, err := c.read()
		if err != nil || p.Unusable != nil || p.PacketID != 8 || string(p.Payload) != "hi" {
			t.Fatalf("%#x gave %+v, %v", odd, p, err)
		}
		clear(c.body) // only the payload may point into it
		want, got := string([]byte{odd}), p.Properties
		if got.ContentType != want || got.ResponseTopic != want || string(got.CorrelationData) != want || !slices.Equal(got.User, []packets.UserProperty{{Key: want, Val: want}}) {
			t.Errorf("%#x gave %+v", odd, got)
		}
	}
}

func TestPublishWithBrokenPropertiesIsMalformed(t *testing.T) {
	for _, properties := range [][]byte{{1}, {2, 0, 0}, {3, 0, 2, 'x'}, {38, 0, 0}, {11}, {11, 0x80}, {11, 0xff, 0xff, 0xff, 0xff, 1}, {31, 0, 0}} {
		packet := append([]byte{0x30, byte(4 + len(properties)), 0, 1, 't', byte(len(properties))}, properties...)
		if _, err := reading(packet, false).read(); !errors.Is(err, errMalformed) {
			t.Errorf("%v gave %v", properties, err)
		}
	}
}

// Ending the connection instead would have the same answer come again for ever.
func TestAnswerWhoseReasonIsNotTextKeepsItsCode(t *testing.T) {
	for _, packet := range [][]byte{
		{0x40, 8, 0, 7, 0x87, 4, 31, 0, 1, 0xff},
		{0x90, 8, 0, 7, 4, 31, 0, 1, 0xff, 0x87},
		{0xe0, 6, 0x87, 4, 31, 0, 1, 0xff},
		{0x20, 7, 0, 0x87, 4, 31, 0, 1, 0xff},
	} {
		if p, err := reading(packet, false).read(); err != nil || p.ReasonCode != 0x87 {
			t.Errorf("%v gave %+v, %v", packet, p, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(severalIdentifiers, false)
	f.Add([]byte{0x20, 2, 0, 0, 0x90, 3, 0, 1, 1, 0x30, 3, 0, 1, 't', 0xd0, 0}, true)
	f.Add([]byte{0x20, 3, 0, 0, 0, 0x40, 3, 0, 1, 0x87, 0xe0, 1, 0x8e, 0xe0, 0}, false)
	f.Fuzz(func(t *testing.T, data []byte, v311 bool) {
		c := reading(data, v311)
		for p, err := c.read(); err == nil; p, err = c.read() {
			if len(p.Payload) > len(data) || cap(c.body) > 2*maxHeadBytes {
				t.Errorf("%d bytes gave a payload of %d, in a buffer of %d", len(data), len(p.Payload), cap(c.body))
			}
		}
	})
}
