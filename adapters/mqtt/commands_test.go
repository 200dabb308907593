package mqtt

import (
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/lines"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/stream"
)

// refused publishes at QoS 1, and wants a PUBACK with the code and the words.
func (p *peer) refused(code byte, reason, name, payload string, options ...option) packets.Packet {
	p.t.Helper()
	p.post(name, payload, 1, options...)
	pk := p.expect(packets.Puback)
	want(p.t, name+": code for "+pk.Properties.ReasonString, pk.ReasonCode, code)
	wantText(p.t, pk.Properties.ReasonString, reason)
	return pk
}

func TestPublishingStraightToAQueue(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		r := start(t).addJobs()
		other := r.AddQueue(queue.Options{Name: "other", Filters: []string{"#"}})
		p := r.connect(version, "p", persistent)
		p.publish("$queue/jobs", "one", 1)
		p.publish("$queue/jobs", "two", 2)
		want(t, "in another Queue", other.Stats().Messages, 0)
		s := r.afterCut(1).addJobs().connect(version, "s").subscribe("$queue/jobs", 1)
		want(t, "Topic", s.receive("one", "two").TopicName, "$queue/jobs")
	})
}

func TestARejectedMessageIsADeadLetter(t *testing.T) {
	r := start(t)
	r.AddQueue(queue.Options{Name: "dead"})
	r.AddQueue(queue.Options{Name: "jobs", DeadLetter: "dead"})
	s := r.connect(v5, "s").subscribe("$queue/jobs", 1, user("sluice-ack", "manual"))
	p := r.connect(v5, "p")
	p.publish("$queue/jobs", "bad", 1)
	p.publish("$reject/"+property(s.receive("bad"), "sluice-receipt"), "", 1)
	p.subscribe("$queue/dead", 1).receive("bad")
}

func TestAJobTooLargeForItsConsumerIsSetAsideAndNotLost(t *testing.T) {
	r := start(t)
	r.AddQueue(queue.Options{Name: "dead"})
	r.AddQueue(queue.Options{Name: "jobs", DeadLetter: "dead"})
	r.connect(v5, "s", func(pk *packets.Packet) { pk.Properties.MaximumPacketSize = 64 }).subscribe("$queue/jobs", 1)
	r.connect(v5, "p").publish("$queue/jobs", strings.Repeat("x", 100), 1)
	r.AwaitLosses("queue jobs set_aside rejected 1")
	want(t, "dropped", r.server.SessionStats().Dropped, 1)
}

var inGroup = user("sluice-group", "g")

func (r *rig) keep(payloads ...string) {
	for _, payload := range payloads {
		r.Send("kept/a", payload)
	}
}

func TestOnlyACommitMovesAManualGroup(t *testing.T) {
	r := start(t)
	r.Groups().SetLimit(1)
	r.keep("0", "1", "2", "3")
	s := r.connect(v5, "s").subscribe("$stream/kept", 1, inGroup, user("sluice-commit", "manual"), user("stream-offset", "earliest"), user("sluice-prefetch", "1"))
	s.receive("0", "1", "2", "3")
	s.publish("$commit/kept", "", 1, inGroup, user("sluice-offset", "2"))
	r.afterCut(1).connect(v5, "s").subscribe("$stream/kept", 1, inGroup).receive("2", "3")
	r.keep("4")
	s.receive("4")
	s.unsubscribe("$stream/kept")
	s.subscribe("$stream/kept", 1, inGroup).receive("2", "3", "4")
}

func TestSeekingMovesAGroupAndItsMembers(t *testing.T) {
	r := start(t)
	r.Groups().SetLimit(1)
	r.keep("0", "1", "2")
	p := r.connect(v5, "p")
	p.publish("$seek/kept", "", 1, inGroup, user("sluice-offset", "1"))
	s := r.connect(v5, "s").subscribe("$stream/kept", 1, inGroup)
	arrived := property(s.receive("1", "2"), "sluice-time")
	p.publish("$seek/kept", "", 1, inGroup, user("stream-offset", "earliest"))
	s.receive("0", "1", "2")
	p.publish("$seek/kept", "", 1, inGroup, user("stream-offset", arrived))
	s.receive("2")
	s.unsubscribe("$stream/kept")
	r.keep("skipped")
	p.publish("$seek/kept", "", 1, inGroup, user("stream-offset", "latest"))
	r = r.afterCut(1)
	r.keep("new")
	r.connect(v5, "s").subscribe("$stream/kept", 1, inGroup).receive("new")
}

func TestBadCommandsAreRefusedWithAReason(t *testing.T) {
	r := start(t).addJobs()
	p, zero := r.connect(v5, "p"), user("sluice-offset", "0")
	p.refused(codeBadTopic, "no Queue absent", "$queue/absent", "x")
	p.refused(codeBadTopic, "invalid name", "$queue/jobs/a", "x")
	p.refused(codeBadTopic, "no Stream absent", "$seek/absent", "", inGroup, zero)
	p.refused(codeBadTopic, "Shards 0 to 0", "$commit/kept", "", inGroup, zero, user("sluice-shard", "1"))
	p.refused(codeNotAccepted, "stream-offset or sluice-offset", "$seek/kept", "", inGroup)
	p.refused(codeNotAccepted, "sluice-group", "$commit/kept", "", zero)
	p.refused(codeNotAccepted, "past 0", "$commit/kept", "", inGroup, user("sluice-offset", "1"))
	p.refused(codeNotAccepted, "in hex", "$commit/kept", "", inGroup, zero, user("sluice-epoch", "x"))
	p.refused(codeQuota, "max_groups", "$commit/kept", "", inGroup, zero)
	wantText(t, p.ask(packets.Subscription{Filter: "$stream/kept"}, user("sluice-commit", "manual")).Properties.ReasonString, "needs sluice-group")
}

func TestCommandsNeedTheirRights(t *testing.T) {
	r := start(t).addJobs().withACL("topic read kept/#\ntopic write jobs/#")
	r.Groups().SetLimit(1)
	p := r.connect(v5, "p")
	p.refused(codeDenied, "may not write", "$queue/jobs", "x")
	p.refused(codeDenied, "may not write", "$queue/absent", "x")
	for _, name := range []string{"$seek/kept", "$commit/kept"} {
		p.refused(codeDenied, "group", name, "", inGroup, user("sluice-offset", "0"))
	}
	r.withACL("topic write $queue/jobs\ntopic read $group/g")
	p.publish("$queue/jobs", "x", 1)
	p.publish("$seek/kept", "", 1, inGroup, user("sluice-offset", "0"))
}

func (r *rig) withACL(text string) *rig {
	rules, err := acl.Parse(text, lines.Check)
	must(r.t, err)
	r.gate.SetPolicy(&access.Policy{ACL: rules})
	return r
}

func TestAPositionResumesAStreamWithoutASession(t *testing.T) {
	r := start(t)
	r.keep("0", "1")
	ask := func(s *peer, options ...option) string {
		return property(s.ask(packets.Subscription{Filter: "$stream/kept", Qos: 1}, options...), "sluice-position")
	}
	want(t, "at the start", ask(r.connect(v5, "a"), user("stream-offset", "earliest")), "0000000000000000/0")
	epoch := property(r.connect(v5, "e").subscribe("$stream/kept", 1, user("sluice-position", "1")).receive("1"), "sluice-epoch")
	want(t, "at a later time", ask(r.connect(v5, "b"), user("stream-offset", "9000000000000000")), epoch+"/2")
	position := ask(r.connect(v5, "c"))
	r.keep("2")
	s := r.connect(v5, "d")
	want(t, "resumed", ask(s, user("sluice-position", position)), epoch+"/2")
	s.receive("2")
	r.connect(v5, "f").subscribe("$stream/kept", 1, user("sluice-position", "bad/2")).receive("0", "1", "2")
	for _, bad := range []string{"1,x", "x/1", "1/", "1/2/3"} {
		wantText(t, s.ask(packets.Subscription{Filter: "$stream/kept"}, user("sluice-position", bad)).Properties.ReasonString, "each Shard")
	}
	wantText(t, s.ask(packets.Subscription{Filter: "$stream/kept"}, user("sluice-position", "1"), user("sluice-shard", "1")).Properties.ReasonString, "Shards 0 to 0")
}

func TestASessionSkipsNothingWhenOffsetsRepeat(t *testing.T) {
	volatile := stream.Options{Name: "ram", Filters: []string{"ram/#"}, Engine: "memory"}
	r := start(t)
	r.AddStream(volatile)
	s := r.connect(v311, "s", persistent).subscribe("$stream/ram", 1)
	r.Send("ram/a", "old")
	s.receive("old")
	s.leave()
	r = r.restart()
	r.AddStream(volatile)
	r.Send("ram/a", "first")
	r.Send("ram/a", "second")
	r.connect(v311, "s", persistent).receive("first", "second")
}

func TestConnackNamesTheNamespaceIfAsked(t *testing.T) {
	r := start(t)
	want(t, "asked", property(r.connect(v5, "a", user("sluice-namespace", "")).connack, "sluice-namespace"), "default")
	want(t, "not asked", len(r.connect(v5, "b").connack.Properties.User), 0)
}
