package mqtt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/queue"
)

const pair = `[{"topic": "kept/a", "payload": "note"}, {"topic": "$queue/jobs", "payload": "job"}]`

// wantPairs counts how often both messages of the pair are stored.
func (r *rig) wantPairs(n int) {
	r.t.Helper()
	want(r.t, "in the Stream", len(r.payloads()), n)
	want(r.t, "in the Queue", r.Queues().Get("jobs").Stats().Messages, uint64(n))
}

func TestABatchCarriesAllOfAMessage(t *testing.T) {
	r := start(t)
	r.connect(v5, "p").publish("$batch", "\ufeff"+`[
		{"topic": "kept/a", "payload_base64": "AP8=", "key": "k", "tags": ["t"], "headers": [["h", "v"], ["sluice-time", "1"]],
		 "content_type": "c", "reply_to": "r", "correlation": "7", "expiry_seconds": 60, "retain": true},
		{"topic": "kept/b", "tags": null}]`+"\r\n", 1)
	stored := r.Stored(r.kept)
	m := stored[0]
	want(t, "first", fmt.Sprintf("%x %s %v %v %s %s %s %t %t %s", m.Payload, m.Key, m.Tags, m.Headers, m.ContentType, m.ReplyTo, m.Correlation, m.Expires > 0, m.Retain, m.Sender),
		"00ff k [t] [{h v}] c r 7 true true p")
	want(t, "second", fmt.Sprint(stored[1].Topic, stored[1].Key == nil, stored[1].QoS == router.AtLeastOnce), "kept/btrue true")
}

func TestABatchAtQoS2IsStoredOnceAcrossAPowerCut(t *testing.T) {
	r := start(t).addJobs()
	p := r.connect(v311, "p", persistent)
	p.expectAck(packets.Pubrec, p.post("$batch", pair, 2))
	r = r.afterCut(1).addJobs()
	r.connect(v311, "p", persistent).publish("$batch", pair, 2)
	r.wantPairs(1)
}

func TestNobodyGetsPartOfARefusedBatch(t *testing.T) {
	r := start(t).withACL("topic readwrite kept/#\ntopic write $queue/+")
	r.AddQueue(queue.Options{Name: "small", MaxBytes: 256 << 10})
	live, p := r.connect(v5, "live").subscribe("kept/#", 0), r.connect(v5, "p")
	for _, c := range []struct {
		code           byte
		reason, second string
	}{
		{codeDenied, "may not write", `{"topic": "secret"}]`},
		{codeBadTopic, "no Queue absent", `{"topic": "$queue/absent"}]`},
		{codeBadTopic, "invalid", `{"topic": "kept/#"}]`},
		{codeQuota, "no room", `{"topic": "$queue/small", "payload": "` + strings.Repeat("x", 300_000) + `"}]`},
		{codeBadPayload, "number 2: it has no topic", `{}]`},
		{codeBadPayload, `unknown field "body"`, `{"topic": "kept/b", "body": ""}]`},
		{codeBadPayload, "payload cannot be a JSON number", `{"topic": "kept/b", "payload": 1}]`},
		{codeBadPayload, "_base64 twin", `{"topic": "kept/b", "payload": "", "payload_base64": ""}]`},
		{codeBadPayload, "a name and a value", `{"topic": "kept/b", "headers": [["h"]]}]`},
		{codeBadPayload, "not UTF-8", "{\"topic\": \"kept/b\", \"payload\": \"\xff\"}]"},
		{codeBadPayload, "command", `{"topic": "$ack/1-1-1"}]`},
		{codeBadPayload, "does not end", `{"topic": "kept/b"}`},
		{codeBadPayload, "follows", `{"topic": "kept/b"}][]`},
		{codeBadPayload, "1000 messages", strings.Repeat(`{"topic": "kept/b"},`, 1000) + `{}]`},
		{codeBadPayload, "headers and tags", `{"topic": "kept/b", "tags": [` + strings.Repeat(`"",`, maxBatchLabels) + `""]}]`},
	} {
		p.refused(c.code, c.reason, "$batch", `[{"topic": "kept/a"}, `+c.second)
	}
	p.refused(codeBadPayload, "no messages", "$batch", "")
	p.refused(codeBadPayload, "start with [", "$batch", `{"topic": "kept/a"}`)
	live.ping()
	want(t, "stored", len(r.payloads()), 0)
}

func TestATransactionIsHiddenUntilItsCommit(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		r := start(t).addJobs()
		live, p := r.connect(v5, "live").subscribe("#", 0), r.connect(version, "p")
		p.publish("$txn/prepare/mes/1", pair, 1)
		p.publish("$txn/prepare/mes/2", pair, 2)
		p.publish("$txn/rollback/mes/2", "", 1)
		live.ping()
		r.wantPairs(0)
		p.publish("$txn/commit/mes/1", "", 1)
		p.publish("$txn/commit/mes/1", "", 2)
		live.receive("note")
		r.wantPairs(1)
	})
}

func TestAProducerThatReturnsIsAsked(t *testing.T) {
	r := start(t).addJobs()
	first, second := r.connect(v5, "first"), r.connect(v5, "second").subscribe("$txn/check/mes", 1)
	first.publish("$txn/prepare/mes/1", pair, 1)
	second.expectSilence()
	first.Close()
	want(t, "Topic", second.receive("1").TopicName, "$txn/check/mes")

	r = r.afterCut(1).addJobs()
	r.connect(v5, "other").subscribe("$txn/check/erp", 1).expectSilence()
	p := r.connect(v5, "third").subscribe("$txn/check/mes", 1)
	p.receive("1")
	p.publish("$txn/commit/mes/1", "", 1)
	r.wantPairs(1)
}

func TestRefusalsSayWhatBecameOfATransaction(t *testing.T) {
	r := start(t).addJobs()
	p := r.connect(v5, "p")
	p.publish("$txn/prepare/mes/yes", pair, 1)
	p.publish("$txn/prepare/mes/no", pair, 1)
	p.refused(codeQuota, "max_open", "$txn/prepare/mes/third", pair)
	p.publish("$txn/commit/mes/yes", "", 1)
	p.publish("$txn/rollback/mes/no", "", 1)
	for name, outcome := range map[string]string{"rollback/mes/yes": "committed", "prepare/mes/yes": "committed", "commit/mes/no": "rolled_back", "commit/mes/third": "unknown"} {
		want(t, name, property(p.refused(codeNotAccepted, "transaction", "$txn/"+name, pair), "sluice-outcome"), outcome)
	}
	p.refused(codeBadTopic, "PRODUCER/ID", "$txn/begin/mes/1", pair)
	p.refused(codeBadTopic, "the transaction has an invalid name", "$txn/prepare/mes", pair)
	p.refused(codeBadTopic, "no Queue absent", "$txn/prepare/mes/1", `[{"topic": "$queue/absent"}]`)
	r.wantPairs(1)
}

func TestATransactionNeedsItsRightsAtBothEnds(t *testing.T) {
	const all, part = "topic write kept/#\ntopic write $queue/jobs", "topic write kept/#"
	r := start(t).addJobs().withACL(part)
	p := r.connect(v5, "p")
	p.refused(codeDenied, "may not write", "$txn/prepare/mes/1", pair)
	r.withACL(all)
	p.publish("$txn/prepare/mes/1", pair, 1)
	r.withACL(part)
	p.refused(codeDenied, "may not write", "$txn/commit/mes/1", "")
	r.wantPairs(0)
	r.withACL(all)
	p.publish("$txn/commit/mes/1", "", 1)
	r.wantPairs(1)
}
