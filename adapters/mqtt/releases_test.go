package mqtt

import (
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/wal/pace"
)

// startPaced commits nothing during a test, unless somebody cannot wait or a write is lazy.
func startPaced(t *testing.T) *rig { return startWith(t, accesstest.Options{Pacing: time.Hour}, nil) }

// sendExactlyOnce has the payloads share a commit.
func (r *rig) sendExactlyOnce(name string, payloads []string) {
	r.t.Helper()
	var batch []*router.Message
	for _, payload := range payloads {
		batch = append(batch, &router.Message{Topic: name, Payload: []byte(payload), QoS: router.ExactlyOnce})
	}
	must(r.t, r.Try(batch...))
}

// take receives the payloads, and then answers each with PUBREC.
func (p *peer) take(payloads []string) (ids []uint16) {
	p.t.Helper()
	for _, payload := range payloads {
		ids = append(ids, p.peek(payload).PacketID)
	}
	for _, id := range ids {
		p.ack(packets.Pubrec, id)
	}
	return ids
}

func (p *peer) complete(ids []uint16) {
	p.t.Helper()
	for _, id := range ids {
		p.expectAck(packets.Pubrel, id)
	}
	for _, id := range ids {
		p.ack(packets.Pubcomp, id)
	}
}

func TestPubrelsShareTheNextCommitWhileNothingWaitsForTheWindow(t *testing.T) {
	for _, size := range []uint16{10, 100} {
		r := startPaced(t)
		s := r.connect(v5, "s", persistent, window(size)).subscribe("a", 2)
		r.sendExactlyOnce("a", numbered(0, 10, 1))
		ids := s.take(numbered(0, 10, 1))
		r.awaitWaiting(0)
		s.expectSilence()
		r.Send("kept/other", "x")
		s.complete(ids)
	}
}

func TestAFullWindowOfPubrelsIsCommittedAtOnceAndTogether(t *testing.T) {
	r := startPaced(t)
	s := r.connect(v5, "s", persistent, window(10)).subscribe("a", 2)
	r.sendExactlyOnce("a", numbered(0, 25, 1))
	rounds := r.Storage().Store.Stats().Rounds
	ids := s.take(numbered(0, 10, 1))
	s.expectAck(packets.Pubrel, ids[0])
	want(t, "commits", r.Storage().Store.Stats().Rounds-rounds, 1)
	s.complete(ids[1:])
	s.ack(packets.Pubcomp, ids[0])
	s.complete(s.take(numbered(10, 20, 1)))
	s.take(numbered(20, 25, 1))
}

func TestAMessageThatFindsTheWindowFullOfPubrelsDoesNotWaitForTheBudget(t *testing.T) {
	r := startPaced(t)
	s := r.connect(v5, "s", persistent, window(1)).subscribe("a", 2)
	r.sendExactlyOnce("a", []string{"first"})
	ids := s.take([]string{"first"})
	r.awaitWaiting(0)
	patient := &router.Publish{Messages: []*router.Message{{Topic: "a", Payload: []byte("second"), QoS: router.AtLeastOnce}}, Pace: pace.Patient}
	_, err := r.Handle("").Publish(t.Context(), patient)
	must(t, err)
	s.complete(ids)
	s.receive("second")
}

func TestASubscriberThatAnswersOneDeliveryAtATimeIsPacedOnlyOnce(t *testing.T) {
	r := startPaced(t)
	s := r.connect(v5, "s", persistent).subscribe("a", 2)
	r.sendExactlyOnce("a", numbered(0, 10, 1))
	var ids []uint16
	for _, payload := range numbered(0, 10, 1) {
		ids = append(ids, s.peek(payload).PacketID)
	}
	for i, id := range ids {
		s.ack(packets.Pubrec, id)
		if i == 0 {
			r.awaitWaiting(9)
			r.Send("kept/other", "x")
		}
		s.expectAck(packets.Pubrel, id)
	}
}
