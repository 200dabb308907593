package mqtt

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/table"
)

func (r *rig) addJobs() *rig {
	r.AddQueue(queue.Options{Name: "jobs", Filters: []string{"jobs/#"}})
	return r
}

func TestDeliveriesCarryTheirTopicAndIdentifier(t *testing.T) {
	for _, filter := range []string{"$queue/subid/t/#", "$stream/subid/t/#", "$table/subid/t/#"} {
		t.Run(filter, func(t *testing.T) {
			r := start(t)
			r.AllowCreated(1)
			r.AddStream(stream.Options{Name: "subid", Filters: []string{"#"}})
			r.AddTable(table.Options{Name: "subid", Filters: []string{"#"}})
			s := r.connect(v5, "s")
			suback := s.ask(packets.Subscription{Filter: filter, Qos: 2, RetainAsPublished: true}, withID(42))
			want(t, "granted QoS", suback.ReasonCodes[0], 1)
			p := r.connect(v5, "p")
			p.publish("other", "x", 1)
			for _, payload := range []string{"small", strings.Repeat("large", 100_000)} {
				p.publish("t/0", payload, 1, retain, user("sluice-key", "k"))
				pk := s.receive(payload)
				want(t, "delivery", fmt.Sprintln(pk.TopicName, pk.Properties.SubscriptionIdentifier, pk.FixedHeader.Retain, property(pk, "sluice-key")), "t/0 [42] true k\n")
			}
			s.unsubscribe(filter)
			p.publish("t/0", "x", 1)
			s.expectSilence()
			want(t, "memory held", r.server.pending.Used(), 0)
		})
	}
}

func TestBadTapsAreRefusedWithAReason(t *testing.T) {
	r := start(t).addJobs()
	s := r.connect(v5, "s")
	for _, c := range []struct {
		filter, name, value string
		code                byte
		reason              string
	}{
		{"$queue/jobs/other/#", "", "", codeNotAccepted, "jobs/#"},
		{"$queue/absent", "", "", codeBadFilter, "no Queue absent"},
		{"$queue/new/a", "", "", codeQuota, ""},
		{"$queue/", "", "", codeBadFilter, "empty"},
		{"$queue/+/a", "", "", codeBadFilter, "name"},
		{"$table/absent", "", "", codeBadFilter, "no Table"},
		{"$stream/kept/", "", "", codeBadFilter, "empty"},
		{"$stream/kept", "stream-offset", "yesterday", codeNotAccepted, "earliest, latest or"},
		{"$stream/kept", "sluice-shard", "4", codeBadFilter, "Shards 0 to 0"},
		{"$queue/jobs", "sluice-prefetch", "0", codeNotAccepted, "from 1 to"},
	} {
		suback := s.ask(packets.Subscription{Filter: c.filter}, user(c.name, c.value))
		want(t, c.filter, suback.ReasonCodes[0], c.code)
		wantText(t, suback.Properties.ReasonString, c.reason)
	}
	want(t, "MQTT 3", r.connect(v311, "old").ask(packets.Subscription{Filter: "$queue/absent"}).ReasonCodes[0], codeFailed)
}

func TestQueueRedeliversWhatIsRefusedOrLeft(t *testing.T) {
	r := start(t).addJobs()
	a := r.connect(v5, "a").subscribe("$queue/jobs", 1)
	r.connect(v311, "p").publish("jobs/x", "job", 0)
	first := a.peek("job")
	b := r.connect(v5, "b").subscribe("$queue/jobs/jobs/#", 1)
	a.send(packets.Puback, packets.Packet{PacketID: first.PacketID, ReasonCode: codeFailed})
	second := b.peek("job")
	want(t, "attempt and DUP", fmt.Sprint(property(second, attemptProperty), second.FixedHeader.Dup), "2false")
	a.leave()
	b.Close()

	old := r.connect(v311, "old").subscribe("$queue/jobs", 1)
	old.receive("job")
	old.leave()
	r.Send("jobs/x", "next")
	r.connect(v5, "c").subscribe("$queue/jobs", 0).receive("next")
}

func TestQueueIsAckedOutOfOrderByReceipt(t *testing.T) {
	r := start(t).addJobs()
	r.pour("jobs/x", []string{"slow", "quick"})
	s := r.connect(v5, "s").subscribe("$queue/jobs", 1, user(ackProperty, "manual"))
	slow, quick := property(s.receive("slow"), receiptProperty), property(s.receive("quick"), receiptProperty)
	s.publish("$ack/"+quick, "", 1)
	for _, name := range []string{"$ack/" + quick, "$nack/nonsense"} {
		s.post(name, "", 1)
		want(t, name, s.expect(packets.Puback).ReasonCode, codeNotAccepted)
	}
	r.connect(v311, "another").publish("$nack/"+slow, "", 2)
	s.receive("slow")
	s.leave()
	last := r.connect(v5, "last").subscribe("$queue/jobs", 1)
	last.receive("slow")
	last.expectSilence()
}

func TestQueueConsumerResumesWithItsSession(t *testing.T) {
	r := start(t).addJobs()
	s := r.connect(v5, "s", persistent).subscribe("$queue/jobs", 1, withID(7))
	r.Send("jobs/x", "unacked")
	s.peek("unacked")
	r = r.afterCut(1).addJobs()
	s = r.connect(v5, "s", persistent)
	want(t, "identifier", fmt.Sprint(s.receive("unacked").Properties.SubscriptionIdentifier), "[7]")
}

func TestStreamStartsWhereAsked(t *testing.T) {
	r := start(t)
	payloads := numbered(0, 3, 1)
	for _, payload := range payloads {
		r.Send("kept/a", payload)
	}
	read := func(options ...option) *peer { return r.connect(v5, "").subscribe("$stream/kept", 1, options...) }
	second := read(user(startProperty, "earliest")).receive("0", "1")
	want(t, "place", property(second, shardProperty)+"/"+property(second, offsetProperty), "0/1")
	read(user(startProperty, property(second, timeProperty))).receive("1", "2")
	read(user(shardProperty, "0"), user(offsetProperty, "2")).receive("2")
	bare, latest := r.connect(v311, "").subscribe("$stream/kept", 0), read(user(startProperty, "latest"))
	r.Send("kept/a", "3")
	bare.receive("3")
	latest.receive("3")
}

func TestStreamGroupResumesAtItsFirstUnackedRecord(t *testing.T) {
	r := start(t)
	r.Groups().SetLimit(1)
	r.pour("kept/a", numbered(0, 3, 1))
	join := func() *peer {
		return r.connect(v5, "", window(1)).subscribe("$stream/kept", 1, user(groupProperty, "g"), user(startProperty, "earliest"))
	}
	s := join()
	s.receive("0")
	s.peek("1")
	s.leave()
	r = r.restart()
	join().receive("1", "2")
}

func TestSessionKeepsItsPlaceInEveryShard(t *testing.T) {
	wide := stream.Options{Name: "wide", Filters: []string{"wide/#"}, Shards: 4}
	r := start(t)
	r.AddStream(wide)
	r.Send("wide/x", "before the subscription")
	s := r.connect(v5, "s", persistent, window(1)).subscribe("$stream/wide", 1)
	var got []string
	take := func(n int) {
		for range n {
			pk := s.expect(packets.Publish)
			s.ack(packets.Puback, pk.PacketID)
			got = append(got, string(pk.Payload))
		}
	}
	payloads := numbered(10, 40, 1)
	for _, payload := range payloads[:20] {
		r.Send("wide/"+payload, payload)
	}
	take(7)
	s.expect(packets.Publish)
	s.leave()
	r = r.restart()
	r.AddStream(wide)
	s = r.connect(v5, "s", persistent, window(1))
	take(13)
	s.subscribe("$stream/wide", 1) // as clients do after every connect
	for _, payload := range payloads[20:] {
		r.Send("wide/"+payload, payload)
	}
	take(10)
	s.ping()
	slices.Sort(got)
	want(t, "delivered", fmt.Sprint(got), fmt.Sprint(payloads))
}

func TestTableGivesRowsAndThenChanges(t *testing.T) {
	r := start(t)
	r.AddTable(table.Options{Name: "state", Filters: []string{"s/#"}})
	r.Send("s/a", "old")
	r.Send("s/a", "row")
	s := r.connect(v311, "s").subscribe("$table/state", 1)
	want(t, "retain on a row", s.receive("row").FixedHeader.Retain, true)
	changes := r.connect(v5, "changes")
	changes.ask(packets.Subscription{Filter: "$table/state", RetainHandling: retainedNever})
	r.Send("s/b", "change")
	want(t, "retain on a change", s.receive("change").FixedHeader.Retain, false)
	r.Send("s/a", "")
	s.receive("")
	changes.receive("change", "")
}

func TestSubscriptionFollowsAStreamThatIsReopened(t *testing.T) {
	r := start(t)
	s := r.connect(v5, "s").subscribe("$stream/kept", 1)
	r.Send("kept/a", "before")
	s.receive("before")
	s.ping()
	r.CloseStream("kept")
	s.expectSilence()
	r.AddStream(r.kept.Options())
	r.Send("kept/a", "after")
	s.receive("after")
}

func TestSubscriptionFollowsEditsOfShardsInQuickSuccession(t *testing.T) {
	r := start(t)
	s := r.connect(v5, "s").subscribe("$stream/kept", 1)
	for o := r.kept.Options(); o.Shards < 5; {
		o.Shards++
		r.AddStream(o)
		r.Send("kept/a", "after an edit")
		s.receive("after an edit")
		s.ping()
	}
}

func TestSubscriptionToARemovedQueueEndsTheConnectionWithAReason(t *testing.T) {
	t.Parallel()
	r := start(t).addJobs()
	s := r.connect(v5, "s").subscribe("$queue/jobs/jobs/#", 1)
	r.CloseQueue("jobs")
	wantText(t, s.expectEnd(codeBadFilter), "$queue/jobs/jobs/# has ended")
}

// watchConns moves the rig to an address whose connections a test can look into.
func (r *rig) watchConns() <-chan *conn {
	opened := make(chan *conn, 1)
	front := listen.NewServer(r.server.options.Options, listen.Protocol{Name: "MQTT", Open: func(socket *listen.Conn) listen.Handler {
		c := r.server.newConn(socket)
		opened <- c.(*conn)
		return c
	}})
	r.t.Cleanup(front.Close)
	must(r.t, front.Set(r.addresses...))
	r.addr = strings.TrimPrefix(front.Stats().Listeners[0], "tcp://")
	return opened
}

// A window of one, freed only when the writer is at rest, is the least that there is to share.
func TestABacklogStarvesNothingElse(t *testing.T) {
	for filter, topic := range map[string]string{"alarm": "alarm", "$stream/alarms": "alarm", "$queue/jobs/jobs/#": "jobs/alarm"} {
		t.Run(filter, func(t *testing.T) {
			r := start(t).addJobs()
			r.AddStream(stream.Options{Name: "alarms", Filters: []string{"alarm"}})
			r.pour("kept/a", numbered(0, 100, 1))
			opened := r.watchConns()
			s := r.connect(v5, "s", window(1)).subscribe(filter, 1).subscribe("$stream/kept", 1, user(startProperty, "earliest"))
			held, next, c := s.peek("0"), 1, <-opened
			alarmWaits := func() bool {
				c.feedSubsMu.Lock()
				defer c.feedSubsMu.Unlock()
				c.mu.Lock()
				defer c.mu.Unlock()
				if sub := c.feedSubs[filter]; sub != nil {
					return !c.writing && sub.sources[0].due
				}
				return !c.writing && c.waiting.len() > 0
			}
			// Each round leaves the turns in another state.
			for round := range 4 {
				r.Send(topic, "alarm")
				for passed := 0; ; passed++ {
					for range round {
						s.ping()
					}
					r.Until("the alarm waits, and the writer is at rest", alarmWaits)
					s.ack(packets.Puback, held.PacketID)
					if held = s.expect(packets.Publish); held.TopicName == topic {
						break
					}
					want(t, "record", string(held.Payload), strconv.Itoa(next))
					if passed > 20 {
						t.Fatal("the alarm waits behind the backlog")
					}
					next++
				}
			}
		})
	}
}

func TestStoredFormOfAFeedSubscription(t *testing.T) {
	stored := (&feedSubscription{feedDetail: feedDetail{request: request{true, 1, "g", 2, 3, true, 4, true, true, "6,7"}, Positions: map[int]position{0: {0xab, 5}}}}).stored()
	want(t, "detail", string(stored.Detail),
		`{"earliest":true,"time":1,"group":"g","shard":2,"offset":3,"manual":true,"prefetch":4,"no_rows":true,"manual_commit":true,"position":"6,7","marks":{"0":"00000000000000ab/5"}}`)
}
