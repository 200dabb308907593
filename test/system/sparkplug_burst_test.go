//go:build system

package system

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// sparkplugPayload is message n of a node, with n in each of so many metrics. Message 0 is its birth.
func sparkplugPayload(n, metrics int) []byte {
	number := func(field protowire.Number, value int) []byte {
		return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), uint64(value))
	}
	payload := number(3, n%256)
	for alias := range metrics {
		metric := slices.Concat(number(2, alias), number(10, n))
		if n == 0 {
			metric = protowire.AppendString(protowire.AppendTag(append(metric, number(4, 3)...), 1, protowire.BytesType), fmt.Sprint("m", alias))
		}
		payload = protowire.AppendBytes(protowire.AppendTag(payload, 2, protowire.BytesType), metric)
	}
	return payload
}

// sparkplugBurst sends messages 1 to count over MQTT 3.1.1, with no window. It returns with the ack of the last, which is at QoS 1.
func sparkplugBurst(t *testing.T, addr string, qos byte, count, metrics int) {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(wait.Timeout)))
	go func() { // a failure shows as a missing ack
		const topic = "spBv1.0/hall/NDATA/edge"
		out := bufio.NewWriter(conn)
		_, _ = out.WriteString("\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01b")
		for n := 1; n <= count; n++ {
			kind, body := byte(0x30), append([]byte{0, byte(len(topic))}, topic...)
			if qos == 1 || n == count {
				kind, body = 0x32, binary.BigEndian.AppendUint16(body, uint16(n%0xFFFF+1))
			}
			_, _ = out.Write(protowire.AppendBytes([]byte{kind}, append(body, sparkplugPayload(n, metrics)...)))
		}
		_ = out.Flush()
	}()
	const answerBytes = 4 // of a CONNACK, and of a PUBACK
	_, err = io.CopyN(io.Discard, conn, int64(answerBytes*(1+max(1, int(qos)*count))))
	must(t, err)
}

func TestSparkplugBurstIsDecodedWholeAndItsAckCoversTheReadings(t *testing.T) {
	t.Parallel()
	const count, metrics = 60_000, 3
	for qos := range byte(2) {
		t.Run(fmt.Sprint("QoS ", qos), func(t *testing.T) {
			daemon := startDaemon(t, sluice.Options{TOML: "[sparkplug]\n[streams.plant]\nfilters = ['plant/+/+/m0']\nshards = 1\n"})
			birth := &paho.Publish{Topic: "spBv1.0/hall/NBIRTH/edge", QoS: 1, Payload: sparkplugPayload(0, metrics)}
			_, err := accessLogin{id: "birth"}.connect(t, daemon).Publish(context.Background(), birth)
			must(t, err)
			sparkplugBurst(t, daemon.Addr, qos, count, metrics)
			daemon.Kill()
			must(t, daemon.Start())
			must(t, daemon.Stop())

			next := 0
			must(t, daemon.Export("plant", func(r sluice.Record) {
				if value, _ := sparkplugReading(t, r.Bytes()); value == fmt.Sprint(next) {
					next++
				} else if next <= count {
					t.Fatalf("reading %d is %s", next, value)
				}
			}))
			if next != count+1 {
				t.Errorf("the Stream has %d readings of %d", next, count+1)
			}
		})
	}
}
