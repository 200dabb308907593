//go:build system

package system

import (
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A sessionClient is an MQTT 3.1.1 client whose power is never cut. It keeps its side
// of a persistent session exactly as the standard describes.
type sessionClient struct {
	id, filter string
	qos        byte
	conn       net.Conn
	// seen says that it has had a CONNACK, and subscribed a SUBACK.
	seen, subscribed bool

	// As a publisher it sends numbers up to limit, at QoS 2 and retained.
	limit, sent int
	stored      atomic.Int64 // how many have had their PUBREC
	completed   int

	// As a subscriber it lists the numbers that it takes.
	got  []int
	held map[uint16]bool
}

const retainedTopics = 5

func packetIDOf(n int) uint16 { return uint16(n%20) + 1 }

func (s *sessionClient) send(p packets.ControlPacket) { _ = p.Write(s.conn) } // the next read fails too

func (s *sessionClient) ack(kind byte, id uint16) {
	first := kind << 4
	if kind == packets.Pubrel {
		first |= 2
	}
	_, _ = s.conn.Write([]byte{first, 2, byte(id >> 8), byte(id)})
}

func (s *sessionClient) publish(n int, again bool) {
	p := packets.NewControlPacket(packets.Publish).(*packets.PublishPacket)
	p.Qos, p.Retain, p.Dup, p.MessageID = 2, true, again, packetIDOf(n)
	p.TopicName, p.Payload = fmt.Sprint("plant/", n%retainedTopics), []byte(strconv.Itoa(n))
	s.send(p)
}

// run serves one connection, until it is lost or done says so.
func (s *sessionClient) run(addr string, done func() bool) (err error) {
	if s.conn, err = net.Dial("tcp", addr); err != nil {
		return nil
	}
	defer s.conn.Close()
	_ = s.conn.SetDeadline(time.Now().Add(time.Minute))
	connect := packets.NewControlPacket(packets.Connect).(*packets.ConnectPacket)
	connect.ProtocolName, connect.ProtocolVersion, connect.ClientIdentifier = "MQTT", 4, s.id
	s.send(connect)
	for err == nil && !done() {
		p, lost := packets.ReadPacket(s.conn)
		if lost != nil {
			return nil
		}
		err = s.take(p)
		for ; s.sent < min(s.limit, s.completed+8); s.sent++ {
			s.publish(s.sent, false)
		}
	}
	return err
}

func (s *sessionClient) take(packet packets.ControlPacket) error {
	id := packet.Details().MessageID
	switch p := packet.(type) {
	case *packets.ConnackPacket:
		return s.resume(p)
	case *packets.SubackPacket:
		s.subscribed = true
	case *packets.PubrecPacket:
		if due := packetIDOf(int(s.stored.Add(1)) - 1); id != due {
			return fmt.Errorf("PUBREC %d came when %d was due", id, due)
		}
		s.ack(packets.Pubrel, id)
	case *packets.PubcompPacket:
		s.completed++
	case *packets.PublishPacket:
		if !s.held[id] {
			n, _ := strconv.Atoi(string(p.Payload))
			s.got = append(s.got, n)
		}
		if p.Qos == 1 {
			s.ack(packets.Puback, id)
			break
		}
		s.held[id] = true
		s.ack(packets.Pubrec, id)
	case *packets.PubrelPacket:
		delete(s.held, id)
		s.ack(packets.Pubcomp, id)
	}
	return nil
}

func (s *sessionClient) resume(connack *packets.ConnackPacket) error {
	switch {
	case connack.ReturnCode != 0: // the disk has gone already
		return nil
	case s.seen && !connack.SessionPresent:
		return fmt.Errorf("the session of %s is gone", s.id)
	case s.filter != "" && !s.subscribed:
		p := packets.NewControlPacket(packets.Subscribe).(*packets.SubscribePacket)
		p.MessageID, p.Topics, p.Qoss = 1, []string{s.filter}, []byte{s.qos}
		s.send(p)
	}
	s.seen = true
	for n := s.completed; n < s.sent; n++ {
		if n < int(s.stored.Load()) {
			s.ack(packets.Pubrel, packetIDOf(n))
		} else {
			s.publish(n, true)
		}
	}
	return nil
}

func TestPowerCutsKeepSessionsRetainedMessagesAndQueues(t *testing.T) {
	t.Parallel()
	random := seeded(t)
	volume := newDisk(t, 512<<20)
	daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: `
[streams.plant]
filters = ["plant/#"]
`})
	subscriber := func(id, filter string, qos byte) *sessionClient {
		s := &sessionClient{id: id, filter: filter, qos: qos, held: map[uint16]bool{}}
		must(t, s.run(daemon.Addr, func() bool { return s.subscribed }))
		return s
	}
	online, away := subscriber("online", "plant/#", 2), subscriber("away", "plant/+", 2)
	worker := subscriber("worker", "$queue/jobs/plant/#", 1)
	device := &sessionClient{id: "device", limit: 1 << 30}

	cuts := scaled(20, 200)
	for cut := range cuts {
		var clients sync.WaitGroup
		for _, s := range []*sessionClient{device, online, worker}[:2+cut%2] {
			clients.Go(func() {
				if err := s.run(daemon.Addr, func() bool { return false }); err != nil {
					t.Error(err)
				}
			})
		}
		awaitMore(t, daemon, 10+random.Int64N(300), "PUBRECs", device.stored.Load)
		cutPower(t, volume, daemon)
		clients.Wait()
		must(t, daemon.Start())

		stored := int(device.stored.Load())
		late := &sessionClient{id: fmt.Sprint("late-", cut), filter: fmt.Sprint("plant/", (stored-1)%retainedTopics), qos: 1}
		must(t, late.run(daemon.Addr, func() bool { return len(late.got) > 0 }))
		if len(late.got) == 0 || late.got[0] < stored-1 {
			t.Fatalf("after cut %d the retained value is %v, though %d was acknowledged", cut, late.got, stored-1)
		}
	}

	total := device.sent
	device.limit = total
	must(t, device.run(daemon.Addr, func() bool { return device.completed == total }))
	all := make([]int, total)
	for n := range all {
		all[n] = n
	}
	for _, s := range []*sessionClient{online, away} {
		must(t, s.run(daemon.Addr, func() bool { return len(s.got) >= total }))
		if !slices.Equal(s.got, all) {
			t.Errorf("%s took %d messages, which are not the %d sent, once each and in order", s.id, len(s.got), total)
		}
	}
	jobs, counted := map[int]bool{}, 0
	must(t, worker.run(daemon.Addr, func() bool {
		for ; counted < len(worker.got); counted++ {
			jobs[worker.got[counted]] = true
		}
		return len(jobs) == total
	}))
	if !slices.Equal(slices.Sorted(maps.Keys(jobs)), all) {
		t.Errorf("the Queue gave %d of %d jobs", len(jobs), total)
	}

	must(t, daemon.Stop())
	var kept []int
	must(t, daemon.Export("plant", func(record sluice.Record) {
		n, _ := strconv.Atoi(string(record.Bytes()))
		kept = append(kept, n)
	}))
	if !slices.Equal(kept, all) {
		t.Errorf("the Stream holds %d messages, which are not the %d sent, once each and in order", len(kept), total)
	}
	t.Logf("%d messages through %d cuts; the Queue repeated %d", total, cuts, len(worker.got)-total)
}
