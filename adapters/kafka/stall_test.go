package kafka

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/test/rig/loopback"
)

// sendAllBut sends a request without its last bytes.
func (p *peer) sendAllBut(request kmsg.Request, version int16, missing int) {
	request.SetVersion(version)
	data := encodeRequest(request)
	go func() { _, _ = p.Write(data[:len(data)-missing]) }() // it ends with the connection
}

func wideProduce(topic string) *kmsg.ProduceRequest {
	request := produceRequest(topic, 0, nil)
	request.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, maxItems-1)
	return request
}

func TestAStalledClientGivesWayToThoseWhoWait(t *testing.T) {
	loopback.NeedTCPInfo(t)
	large := map[string]func() kmsg.Request{
		"batch": func() kmsg.Request { return produceRequest("plant", 0, make([]byte, 1<<20)) },
		"request": func() kmsg.Request {
			return &kmsg.FetchRequest{Rack: strings.Repeat("x", 30_000), Topics: make([]kmsg.FetchRequestTopic, 2000), ForgottenTopics: make([]kmsg.FetchRequestForgottenTopic, 8000)}
		},
		"wide": func() kmsg.Request { return wideProduce("plant") },
	}
	for name, request := range large {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			for range 3 {
				r.dial().sendAllBut(request(), map[bool]int16{false: 9, true: 11}[name == "request"], 100)
			}
			r.wantStallEnded()
		})
	}
	t.Run("response", func(t *testing.T) {
		t.Parallel()
		r := start(t)
		must(t, r.Try(&router.Message{Topic: "factory/a", Payload: make([]byte, 1200<<10)}))
		fetch := fetchRequest("plant", 0, 0)
		for range 2 {
			p := fetch.Topics[0].Partitions[len(fetch.Topics[0].Partitions)-1]
			p.Partition++
			fetch.Topics[0].Partitions = append(fetch.Topics[0].Partitions, p)
		}
		for range 2 {
			p := r.dial()
			for range 30 { // more than the sockets hold
				p.send(fetch)
			}
		}
		r.wantStallEnded()
	})
}

func (r *rig) wantStallEnded() {
	r.t.Helper()
	eventually(r.t, "a connection to end", func() bool { return strings.Contains(r.Log(), "ended a Kafka connection") })
	if !strings.Contains(r.Log(), "others wait for") {
		r.t.Fatal("it ended for another cause")
	}
}

func TestASlowClientThatHoldsUpNobodyIsLeftAlone(t *testing.T) {
	t.Parallel()
	p, request := start(t).dial(), produceRequest("plant", 0, seal(numbered(-1, -1, 0, 10_000)))
	request.SetVersion(9)
	data := encodeRequest(request)
	_, err := p.Write(data[:len(data)-100])
	must(t, err)
	time.Sleep(2500 * time.Millisecond)
	_, err = p.Write(data[len(data)-100:])
	must(t, err)
	wantCode(t, "producing", receive[*kmsg.ProduceResponse](p, request).Topics[0].Partitions[0].ErrorCode, nil)
}

func TestProducesThatNameManyPartitionsShareABudget(t *testing.T) {
	r := start(t)
	answers := ask[*kmsg.ProduceResponse](r.dial(), wideProduce("plant")).Topics[0].Partitions
	equal(t, "answers", len(answers), maxItems-1)
	equal(t, "the last one's code", answers[maxItems-2].ErrorCode, answers[0].ErrorCode)
	const clients = 40
	before := liveBytes()
	for range clients {
		r.dial().sendAllBut(wideProduce("plant"), 9, 10)
	}
	eventually(t, "the requests", func() bool { return r.server.Stats().PacketsReceived == clients+1 })
	for range 10 {
		time.Sleep(20 * time.Millisecond)
		if grown := liveBytes() - before; grown > 4<<20 {
			t.Fatalf("they keep %d bytes", grown)
		}
	}
}
