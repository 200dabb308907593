package kafka

import (
	"runtime"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/stream"
)

func TestABatchForADeletedTopicIsNoRepeatInItsNamesake(t *testing.T) {
	r := start(t)
	p := r.dial()
	p.wantOffset("t", numbered(7, 0, 0, 1), 0)
	_, err := stream.Delete(r.ctx(), r.Trusted(), "t")
	must(t, err)
	wantCode(t, "producing", p.produce("t", numbered(7, 0, 0, 1)).ErrorCode, nil)
	equal(t, "records", r.count("t"), 1)
}

func TestAProducerOverItsRateHoldsUpNoOther(t *testing.T) {
	r := start(t)
	policy := *r.guard("", "slow", "fast")
	policy.Accounts = map[string]access.Account{"slow": {Rate: 1}}
	r.gate.SetPolicy(&policy)
	const count = 2 * partRecords
	slow, request := r.dialAs("slow"), produceRequest("plant", 0, seal(numbered(-1, -1, 0, count)))
	if told := ask[*kmsg.ProduceResponse](slow, request).ThrottleMillis; told < count/2*1000 {
		t.Fatalf("it is told to wait %d ms", told)
	}
	slow.send(request)
	eventually(t, "the second request", func() bool { return r.server.Stats().PacketsReceived == 4 })
	r.dialAs("fast").wantOffset("plant", numbered(-1, -1, 0, count), count)
	r.gate.SetPolicy(&access.Policy{Passwords: policy.Passwords})
	equal(t, "its offset, once the limit is lifted", receive[*kmsg.ProduceResponse](slow, request).Topics[0].Partitions[0].BaseOffset, 2*count)
}

func TestAForbiddenBatchIsCounted(t *testing.T) {
	r := start(t)
	r.guard("user a\ntopic read #", "a")
	r.dialAs("a").produce("plant", numbered(-1, -1, 0, 1))
	_, publishes := r.gate.Refusals()
	equal(t, "refusals", publishes, 1)
}

func liveBytes() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestRequestsThatWaitKeepLittle(t *testing.T) {
	r := start(t)
	var tags kmsg.Tags
	for key := range uint32(20_000) {
		tags.Set(key, nil)
	}
	forgetful, wide := fetchRequest("plant", 0, time.Hour), fetchRequest("plant", 0, time.Hour)
	forgetful.ForgottenTopics = make([]kmsg.FetchRequestForgottenTopic, 40_000)
	for len(wide.Topics[0].Partitions) < maxItems-1 {
		p := wide.Topics[0].Partitions[0]
		p.UnknownTags.Set(9, nil)
		wide.Topics[0].Partitions = append(wide.Topics[0].Partitions, p)
	}
	join := joinRequest("g", "", "plant")
	ask[*kmsg.JoinGroupResponse](r.dial(), join) // the others wait for this one to join again
	join.UnknownTags = tags
	before := liveBytes()
	for _, request := range []kmsg.Request{forgetful, wide, join} {
		for range 12 {
			r.dial().send(request)
		}
	}
	eventually(t, "the requests", func() bool { return r.server.Stats().PacketsReceived == 37 })
	ask[*kmsg.FetchResponse](r.dial(), &kmsg.FetchRequest{Rack: string(make([]byte, maxRequestBytes-100))}) // it has its turn after all those
	// The last of them may still be between its parsing and its wait.
	eventually(t, "them to keep at most 4 MiB", func() bool { return liveBytes()-before <= 4<<20 })
}
