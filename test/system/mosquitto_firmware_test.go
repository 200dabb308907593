//go:build system

package system

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// onEachBroker runs a test against Mosquitto, which shows that it asks for what Mosquitto does, and against Sluice.
func onEachBroker(t *testing.T, test func(t *testing.T, addr string, isSluice bool)) {
	t.Helper()
	t.Run("Mosquitto", func(t *testing.T) {
		addr := bridgeAddr(t)
		startRemote(t, addr, "max_queued_messages 1000")
		test(t, addr, false)
	})
	t.Run("Sluice", func(t *testing.T) {
		test(t, startDaemon(t, sluice.Options{TOML: "[storage]\nwrite_budget = \"off\""}).Addr, true)
	})
}

func wireConnected(t *testing.T, addr string, login wireLogin) *wireConn {
	t.Helper()
	c := wireDial(t, addr, login.version)
	c.send(login.encode())
	if p := c.next(); p.kind != wireConnack || p.codes[1] != 0 {
		t.Fatalf("CONNECT got %v", p)
	}
	return c
}

func (c *wireConn) expect(kind byte) wirePacket {
	c.t.Helper()
	p := c.next()
	if p.kind != kind {
		c.t.Fatalf("got %v, want %s", p, wireNames[kind])
	}
	return p
}

func (c *wireConn) subscribe(filter string, qos byte) *wireConn {
	c.t.Helper()
	c.send(wireFilters(wireSubscribe, c.version, 1, nil, wireFilter{filter, qos}))
	if p := c.expect(wireSuback); p.codes[0] != qos {
		c.t.Fatalf("SUBSCRIBE got %v", p)
	}
	return c
}

// firmwareSlips break the standard. A slip is sent after a proper CONNECT, unless it is one. Those that
// publish do so to the Topic "t". The answer is the types of the packets that come after CONNACK.
var firmwareSlips = []struct {
	name            string
	versions        []byte
	sent, answer    string
	publishes, ends bool
}{
	{name: "CONNECT with QoS 1 in its flags", versions: []byte{mqtt31}, sent: "12 0f 0006 4d5149736470 03 02 003c 0001 61"},
	{name: "CONNECT with QoS 2 in its flags", versions: []byte{mqtt31}, sent: "14 0f 0006 4d5149736470 03 02 003c 0001 61"},
	{name: "CONNECT that starts as TLS does", versions: []byte{mqtt31}, sent: "16 0f 0006 4d5149736470 03 02 003c 0001 61"},
	{name: "CONNECT with every flag", versions: []byte{mqtt31}, sent: "1f 0f 0006 4d5149736470 03 02 003c 0001 61"},
	{name: "the reserved connect flag", versions: []byte{mqtt31}, sent: "10 0f 0006 4d5149736470 03 03 003c 0001 61"},
	{name: "a will's flags and no will", versions: []byte{mqtt31}, sent: "10 0f 0006 4d5149736470 03 2a 003c 0001 61"},
	{name: "flags for an absent name and password", versions: []byte{mqtt31}, sent: "10 0f 0006 4d5149736470 03 c2 003c 0001 61"},
	{name: "only the length of a password", versions: []byte{mqtt31}, sent: "10 14 0006 4d5149736470 03 c2 003c 0001 61 0001 75 0006"},
	{name: "a user name in Latin-1", versions: []byte{mqtt31}, sent: "10 16 0006 4d5149736470 03 c2 003c 0001 61 0002 6dfc 0001 70"},
	{name: "a client id of 40 bytes", versions: []byte{mqtt31}, sent: "10 36 0006 4d5149736470 03 02 003c 0028" + strings.Repeat("61", 40)},
	{name: "a padded length", versions: []byte{mqtt311}, sent: "10 8d 80 00 0004 4d515454 04 02 003c 0001 61"},
	{name: "Authentication Data and no method", versions: []byte{mqtt5}, sent: "10 12 0004 4d515454 05 02 003c 04 16000178 0001 61"},
	{name: "a will with a wildcard in its Response Topic", versions: []byte{mqtt5}, sent: "10 18 0004 4d515454 05 06 003c 00 0001 61 04 08000123 0001 77 0000"},

	{name: "DUP at QoS 0", versions: []byte{mqtt31, mqtt311}, sent: "38 04 0001 74 78", publishes: true},
	{name: "DUP at QoS 0", versions: []byte{mqtt5}, sent: "38 05 0001 74 00 78", publishes: true},
	{name: "Payload Format Indicator 2", versions: []byte{mqtt5}, sent: "30 07 0001 74 02 0102 78", publishes: true},
	{name: "a wildcard in a Response Topic", versions: []byte{mqtt5}, sent: "30 09 0001 74 04 08000123 78", publishes: true},
	{name: "an empty Response Topic", versions: []byte{mqtt5}, sent: "30 08 0001 74 03 080000 78", publishes: true},
	{name: "a Subscription Identifier in PUBLISH", versions: []byte{mqtt5}, sent: "30 07 0001 74 02 0b01 78", publishes: true},
	{name: "PUBREL with no flags", versions: []byte{mqtt31}, sent: "34 06 0001 74 0001 78  60 02 0001", answer: "PUBREC PUBCOMP", publishes: true},
	{name: "PUBREL with a reason code", versions: []byte{mqtt31, mqtt311}, sent: "34 06 0001 74 0001 78  62 03 0001 00", answer: "PUBREC PUBCOMP", publishes: true},

	{name: "flags in acks", versions: []byte{mqtt31, mqtt311, mqtt5}, sent: "42 02 0009  72 02 0009  52 02 0009", answer: "PUBREL"},
	{name: "surplus bytes in acks", versions: []byte{mqtt31, mqtt311, mqtt5}, sent: "40 05 0009 000000  70 05 0009 000000  50 05 0009 000000", answer: "PUBREL"},
	{name: "PINGREQ with flags and a body", versions: []byte{mqtt31, mqtt311, mqtt5}, sent: "c2 01 00", answer: "PINGRESP"},
	{name: "PINGRESP", versions: []byte{mqtt31, mqtt311, mqtt5}, sent: "d0 00"},
	{name: "SUBACK and UNSUBACK", versions: []byte{mqtt31, mqtt311}, sent: "90 03 0001 00  b0 02 0001"},

	{name: "SUBSCRIBE and UNSUBSCRIBE with other flags", versions: []byte{mqtt31}, sent: "80 06 0001 0001 73 00  aa 05 0002 0001 73", answer: "SUBACK UNSUBACK"},
	{name: "SUBSCRIBE and UNSUBSCRIBE with no filter", versions: []byte{mqtt31}, sent: "82 02 0001  a2 02 0002", answer: "SUBACK UNSUBACK"},
	{name: "SUBSCRIBE padded with zeros", versions: []byte{mqtt31, mqtt311}, sent: "82 0a 0001 0001 73 00 00000000", answer: "SUBACK"},
	{name: "No Local in a shared subscription", versions: []byte{mqtt5}, sent: "82 10 0001 00 000a 2473686172652f672f73 04", answer: "SUBACK"},

	{name: "CONNECT with flags", versions: []byte{mqtt311}, sent: "12 0d 0004 4d515454 04 02 003c 0001 61", ends: true},
	{name: "the name of 3.1 and the level of 3.1.1", versions: []byte{mqtt311}, sent: "10 0f 0006 4d5149736470 04 02 003c 0001 61", ends: true},
	{name: "the name of 3.1.1 and the level of 3.1", versions: []byte{mqtt31}, sent: "10 0d 0004 4d515454 03 02 003c 0001 61", ends: true},
	{name: "the reserved connect flag", versions: []byte{mqtt311}, sent: "10 0d 0004 4d515454 04 03 003c 0001 61", ends: true},
	{name: "a will's flags and no will", versions: []byte{mqtt311}, sent: "10 0d 0004 4d515454 04 2a 003c 0001 61", ends: true},
	{name: "a password and no name", versions: []byte{mqtt311}, sent: "10 10 0004 4d515454 04 42 003c 0001 61 0001 70", ends: true},
	{name: "a flag for an absent password", versions: []byte{mqtt311}, sent: "10 10 0004 4d515454 04 c2 003c 0001 61 0001 75", ends: true},
	{name: "surplus bytes in CONNECT", versions: []byte{mqtt31}, sent: "10 10 0006 4d5149736470 03 02 003c 0001 61 00", ends: true},
	{name: "SUBSCRIBE with no flags", versions: []byte{mqtt311}, sent: "80 06 0001 0001 73 00", ends: true},
	{name: "PUBREL with no flags", versions: []byte{mqtt311, mqtt5}, sent: "60 02 0001", ends: true},
	{name: "reserved bits in a filter's QoS", versions: []byte{mqtt31, mqtt311}, sent: "82 06 0001 0001 73 05", ends: true},
	{name: "packet identifier 0", versions: []byte{mqtt31, mqtt311}, sent: "32 06 0001 74 0000 78", ends: true},
}

func TestFirmware_SlipsAreToleratedAsByMosquitto(t *testing.T) {
	t.Parallel()
	onEachBroker(t, func(t *testing.T, addr string, _ bool) {
		for _, slip := range firmwareSlips {
			for _, version := range slip.versions {
				t.Run(fmt.Sprint(slip.name, " at level ", version), func(t *testing.T) {
					sent, err := hex.DecodeString(strings.ReplaceAll(slip.sent, " ", ""))
					must(t, err)
					watcher := wireConnected(t, addr, wireLogin{version: mqtt311, clean: true}).subscribe("t", 0)
					if sent[0]>>4 != wireConnect {
						sent = append(wireLogin{version: version, id: "a", clean: true}.encode(), sent...)
					}
					c := wireDial(t, addr, version)
					c.send(append(sent, wireFilters(wireUnsubscribe, version, 99, nil, wireFilter{filter: "end"})...))
					var answer []string
					p := c.next()
					for ; p.kind != wireClosed && p.id != 99; p = c.next() {
						if p.kind != wireConnack && p.kind != wireDisconnect {
							answer = append(answer, wireNames[p.kind])
						}
					}
					if got, ended := strings.Join(answer, " "), p.kind == wireClosed; got != slip.answer || ended != slip.ends {
						t.Fatalf("the answer is %q, and closed is %v; want %q and %v", got, ended, slip.answer, slip.ends)
					}
					if slip.publishes && watcher.expect(wirePublish).payload != "x" {
						t.Error("the payload has changed")
					}
				})
			}
		}
	})
}

// A device restarts between PUBREC and PUBREL, and counts its packet identifiers from 1 again.
func TestFirmware_ANewMessageUnderAnUnreleasedIDIsDelivered(t *testing.T) {
	t.Parallel()
	onEachBroker(t, func(t *testing.T, addr string, isSluice bool) {
		watcher := wireConnected(t, addr, wireLogin{version: mqtt311, clean: true}).subscribe("t", 0)
		device := wireLogin{version: mqtt311, id: "device"}
		c := wireConnected(t, addr, device)
		c.send(wireMessage{topic: "t", payload: "before", qos: 2}.encode(mqtt311, 2))
		c.expect(wirePubrec)

		c = wireConnected(t, addr, device)
		for i, payload := range []string{"first", "second", "third"} {
			id := uint16(i + 1)
			for range 2 { // a true repeat is still delivered once
				c.send(wireMessage{topic: "t", payload: payload, qos: 2}.encode(mqtt311, id))
				c.expect(wirePubrec)
			}
			c.send(wireAck(wirePubrel, id))
			c.expect(wirePubcomp)
		}
		want := []string{"first", "second", "third"}
		if isSluice { // Mosquitto delivers only at PUBREL
			want = slices.Insert(want, 0, "before")
		}
		for _, payload := range want {
			if got := watcher.expect(wirePublish).payload; got != payload {
				t.Fatalf("got %q, want %q", got, payload)
			}
		}
	})
}

func TestFirmware_TopicsMayBeAsDeepAsInMosquitto(t *testing.T) {
	t.Parallel()
	onEachBroker(t, func(t *testing.T, addr string, _ bool) {
		for _, levels := range []int{100, 201} {
			topic, wild := strings.Repeat("level/", levels-1)+"end", strings.Repeat("+/", levels-1)+"end"
			expect := func(c *wireConn, payload string) {
				t.Helper()
				if p := c.expect(wirePublish); p.topic != topic || p.payload != payload {
					t.Fatalf("at %d levels, got %v", levels, p)
				}
			}
			live := wireConnected(t, addr, wireLogin{version: mqtt311, id: fmt.Sprint("live", levels)}).subscribe(wild, 1)
			device := wireConnected(t, addr, wireLogin{version: mqtt311, clean: true, will: &wireMessage{topic: topic, payload: "will"}})
			device.send(wireMessage{topic: topic, payload: "value", qos: 1, retain: true}.encode(mqtt311, 1))
			device.expect(wirePuback)
			expect(live, "value")
			expect(wireConnected(t, addr, wireLogin{version: mqtt5, clean: true}).subscribe(topic, 0), "value")
			device.Close()
			expect(live, "will")
		}
		c := wireConnected(t, addr, wireLogin{version: mqtt311, clean: true})
		c.send(wireMessage{topic: strings.Repeat("level/", 201) + "end", qos: 1}.encode(mqtt311, 1))
		c.expect(wireClosed)
	})
}

func firmwareSmallLogin(limit int) wireLogin {
	properties := wireProperties{{id: propPacketSize, number: uint32(limit)}, {id: propAliasMaximum, number: 5}, {id: propSessionExpiry, number: 1 << 31}}
	return wireLogin{version: mqtt5, id: fmt.Sprint("small", limit), clean: true, properties: properties}
}

func TestFirmware_AClientWithASmallMaximumPacketSizeIsServed(t *testing.T) {
	t.Parallel()
	onEachBroker(t, func(t *testing.T, addr string, isSluice bool) {
		smallest := 11 // Mosquitto's CONNACK
		if isSluice {
			smallest = 7 // a PUBLISH of one byte
		}
		for limit := smallest; limit <= 24; limit++ {
			c, topic := wireDial(t, addr, mqtt5), string(rune('A'+limit))
			expect := func(kind byte) wirePacket {
				t.Helper()
				p := c.expect(kind)
				if p.size > limit || kind == wireConnack && p.codes[1] != 0 {
					t.Fatalf("with a limit of %d, got %v of %d bytes", limit, p, p.size)
				}
				return p
			}
			c.send(firmwareSmallLogin(limit).encode())
			expect(wireConnack)
			c.send(wireFilters(wireSubscribe, mqtt5, 1, nil, wireFilter{filter: topic}))
			expect(wireSuback)
			// The first earns the Topic an alias where there is room, and the last fits only without that.
			const overhead = 6
			for _, size := range []int{1, limit, limit - overhead} {
				c.send(wireMessage{topic: topic, payload: strings.Repeat("x", size)}.encode(mqtt5, 0))
			}
			for _, size := range []int{1, limit - overhead} {
				if got := len(expect(wirePublish).payload); got != size {
					t.Fatalf("with a limit of %d, got a payload of %d bytes, want %d", limit, got, size)
				}
			}
			c.send(wireMessage{topic: "$SYS/forbidden", qos: 1}.encode(mqtt5, 2))
			expect(wirePuback)
			c.send(wireMessage{topic: "#"}.encode(mqtt5, 0))
			expect(wireDisconnect)
		}
	})
}

// Mosquitto checks only its CONNACK and PUBLISH, so this is of Sluice alone.
func TestFirmware_NoRefusalIsOverTheMaximumPacketSize(t *testing.T) {
	t.Parallel()
	const tooLarge = 0x95
	addr := startDaemon(t, sluice.Options{TOML: "[storage]\nwrite_budget = \"off\""}).Addr
	manyFilters := slices.Repeat([]wireFilter{{filter: "a"}}, 30)
	noID, badWill := firmwareSmallLogin(20), firmwareSmallLogin(20)
	noID.id, badWill.will = "", &wireMessage{topic: "a", qos: 3}
	for name, c := range map[string]struct {
		login wireLogin
		then  []byte
		want  string
	}{
		"no CONNACK fits":               {firmwareSmallLogin(4), nil, ""},
		"an assigned id does not fit":   {noID, nil, fmt.Sprint("CONNACK ", tooLarge)},
		"CONNECT is malformed":          {badWill, nil, fmt.Sprint("CONNACK ", 0x81)},
		"only a bare reason code fits":  {firmwareSmallLogin(5), wireMessage{topic: "$SYS/a", qos: 1}.encode(mqtt5, 1), fmt.Sprint("CONNACK 0 PUBACK ", 0x87)},
		"SUBACK does not fit":           {firmwareSmallLogin(21), wireFilters(wireSubscribe, mqtt5, 1, nil, manyFilters...), fmt.Sprint("CONNACK 0 DISCONNECT ", tooLarge)},
		"UNSUBACK does not fit, either": {firmwareSmallLogin(22), wireFilters(wireUnsubscribe, mqtt5, 1, nil, manyFilters...), fmt.Sprint("CONNACK 0 DISCONNECT ", tooLarge)},
	} {
		conn := wireDial(t, addr, mqtt5)
		conn.send(slices.Concat(c.login.encode(), c.then, wireFrame(wireDisconnect<<4)))
		var got []string
		for p := conn.next(); p.kind != wireClosed; p = conn.next() {
			if p.size > int(c.login.properties.number(propPacketSize)) {
				t.Errorf("%s: got %v of %d bytes", name, p, p.size)
			}
			got = append(got, fmt.Sprint(wireNames[p.kind], " ", p.codes[len(p.codes)-1]))
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
