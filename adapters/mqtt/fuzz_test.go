package mqtt

import (
	"io"
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	mochi "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
)

func addSeeds(f *testing.F) {
	for _, c := range slices.Concat(badConnects, badPackets) {
		f.Add(c.version, fromHex(f, c.packet))
	}
	filters := packets.Subscriptions{{Filter: "#", Qos: 2}, {Filter: "$stream/kept/#", Qos: 1}, {Filter: "$share/g/+"}}
	for _, version := range []byte{v31, v311, v5} {
		f.Add(version, connectPacket(version, "id", persistent, withWill("a", "b"), user("k", "v")))
		f.Add(version, slices.Concat(
			encode(version, packets.Subscribe, packets.Packet{PacketID: 1, Filters: filters}, withID(300), user(startProperty, "earliest")),
			encode(version, packets.Publish, packets.Packet{FixedHeader: packets.FixedHeader{Qos: 2}, PacketID: 2, TopicName: "kept/a"}, retain, user("k", "v")),
			encode(version, packets.Pubrel, packets.Packet{PacketID: 2}),
			encode(version, packets.Pubrec, packets.Packet{PacketID: 1}),
			encode(version, packets.Unsubscribe, packets.Packet{PacketID: 3, Filters: filters}),
		))
	}
}

// FuzzDecode wants no panic, and a reason that a client can be given for each refusal.
func FuzzDecode(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, version byte, data []byte) {
		version = v31 + version%3
		for len(data) > 0 {
			start, size, err := mqttwire.Frame(data)
			var h packets.FixedHeader
			if err != nil || start == 0 || size > len(data) || h.Decode(data[0]) != nil {
				return
			}
			body, pk := slices.Clone(data[start:size]), new(packets.Packet)
			data = data[size:]
			switch h.Type {
			case packets.Connect:
				if version, err = connectVersion(body); err == nil {
					err = decodeConnect(version, body, pk)
				}
			case packets.Publish:
				err = decodePublish(version, h, body, pk)
			case packets.Subscribe, packets.Unsubscribe:
				err = decodeFilters(version, h, body, pk)
			case packets.Disconnect:
				_, err = decodeReason(&mqttwire.Cursor{Rest: body}, version, h.Type, &pk.Properties)
			default:
				_, _, err = decodeAck(version, h.Type, body)
			}
			if err == nil {
				continue
			}
			if why := explain(err); why.code <= codeFailed || !mqttwire.IsText(why.text) {
				t.Fatalf("code %#x for %q", why.code, err)
			}
		}
	})
}

// FuzzConnection wants any bytes to leave the broker with nothing held.
func FuzzConnection(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, version byte, data []byte) {
		r := start(t)
		p := r.connect(v31+version%3, "p")
		_, _ = p.Write(data)
		_ = p.Conn.(*net.TCPConn).CloseWrite()
		_ = p.SetReadDeadline(time.Now().Add(testTimeout))
		_, _ = io.Copy(io.Discard, p)
		r.awaitGone("p")
		want(t, "memory held", r.server.pending.Used(), 0)
		want(t, "subscriptions", r.server.SessionStats().Subscriptions, 0)
	})
}

// This is why only mochi's codec is used. Its Server judges a CONNECT before any
// hook sees it, and refuses the usual will that clears a retained status.
func TestMochiServerRefusesAnEmptyWill(t *testing.T) {
	connect := connectPacket(v311, "p", withWill("status", ""))
	theirs := mochi.New(&mochi.Options{Logger: slog.New(slog.DiscardHandler)})
	must(t, theirs.AddHook(new(auth.AllowHook), nil))
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		_, _ = near.Write(connect)
		_, _ = io.Copy(io.Discard, near)
	}()
	_ = far.SetDeadline(time.Now().Add(testTimeout))
	want[error](t, "mochi's Server", theirs.EstablishConnection("test", far), packets.ErrProtocolViolationWillFlagNoPayload)

	p := start(t).dial(v311)
	p.raw(connect)
	want(t, "this Server", p.expect(packets.Connack).ReasonCode, 0)
}
