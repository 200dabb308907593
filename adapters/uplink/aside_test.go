package uplink

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/test/rig/kafka"
)

// withTooLarge publishes 600 numbered Messages, and among them two that the topic will refuse.
func (r *rig) withTooLarge() (payload string) {
	must(r.t, r.CreateTopic("telemetry", 3, map[string]string{"max.message.bytes": "20000"}))
	payload = "large" + string(noise(30_000))
	r.open()
	for range 2 {
		r.publish(200, 100)
		r.Send("factory/device-1", payload)
	}
	r.publish(200, 100)
	return payload
}

func TestTooLargeRecordIsSetAsideAndCanBeRetried(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		payload := r.withTooLarge()
		if s := r.start().drain(); s.Forwards[0].SetAside != 2 || s.Forwards[0].Sent != 600 || r.checkDelivered() != 0 {
			t.Fatalf("status is %+v, or there are duplicates", s)
		}
		r.wantAudit(audit.Counts{Stored: 602, Arrived: 600, InGaps: 2})
		r.stop()
		r.start().drain()
		list, total, err := r.uplink.Asides("telemetry")
		if err != nil || total != 2 || !strings.HasSuffix(list[0].ID, "/200") || list[0].Bytes != len(payload) || !strings.Contains(list[0].Cause, "max.message.bytes") {
			t.Fatalf("%+v, %v", list, err)
		}

		if got, err := r.uplink.RetryAsides(t.Context(), "telemetry"); got != (Replayed{Refused: 2}) || r.drain().Forwards[0].SetAside != 2 {
			t.Fatalf("%+v, %v", got, err)
		}
		r.configure("telemetry", "max.message.bytes", "100000")
		if got, err := r.uplink.RetryAsides(t.Context(), "telemetry"); got != (Replayed{Sent: 2}) || r.drain().Forwards[0].SetAside != 0 {
			t.Fatalf("%+v, %v", got, err)
		}
		for _, got := range r.read("telemetry") {
			if resent := kafka.Header(got, record.ResendHeader) != ""; resent != (string(got.Value) == payload) {
				t.Fatalf("%s is marked %t", kafka.Header(got, record.IDHeader), resent)
			}
		}
		r.wantAudit(audit.Counts{Stored: 602, Arrived: 602, Resent: 2})
	})
}

func TestTooLargeRecordIsFoundWhenTheLimitMayNotBeRead(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
		r.withTooLarge()
		if s := r.start().drain(); s.Forwards[0].SetAside != 2 {
			t.Errorf("status is %+v", s)
		}
		r.checkDelivered()
		// To keep the order, a refusal may make the uplink replace its producer. Only the new one may repeat what had no answer.
		producerOf := map[string]int64{}
		for _, got := range r.read("telemetry") {
			id := kafka.Header(got, record.IDHeader)
			if earlier, repeated := producerOf[id]; repeated && earlier == got.ProducerID {
				t.Fatalf("one producer sent %s twice", id)
			}
			producerOf[id] = got.ProducerID
		}
	})
}

func TestInvalidRecordIsFoundInItsBatch(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.options.Compression = "none"
		must(t, r.CreateTopic("telemetry", 1, nil))
		r.Fault(kfake.Fault{Keys: produce, Topic: "telemetry", Err: kerr.InvalidRecord, Count: -1, When: func(req kmsg.Request) bool {
			for _, topic := range req.(*kmsg.ProduceRequest).Topics {
				if bytes.Contains(topic.Partitions[0].Records, []byte("against the schema")) {
					return true
				}
			}
			return false
		}})
		r.open().publish(300, 0)
		r.Send("factory/a", "against the schema")
		r.publish(300, 0)
		if s := r.start().drain(); s.Forwards[0].SetAside != 1 {
			t.Errorf("status is %+v", s)
		}
		r.checkDelivered()
	})
}

func TestTopicThatRefusesEverythingPausesBeforeTheBacklogIsSpent(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		fault := r.Fault(kfake.Fault{Keys: produce, Topic: "telemetry", Err: kerr.InvalidRecord, Count: -1})
		r.open().publish(500, 0)
		r.start().await("a pause", func(s Status) bool { return strings.Contains(s.Forwards[0].Paused, "every record") })
		fault.Remove()
		aside := r.drain().Forwards[0].SetAside
		if got, err := r.uplink.RetryAsides(t.Context(), "telemetry"); aside > 2*maxInvalid || got != (Replayed{Sent: aside}) {
			t.Fatalf("%d were set aside; %+v, %v", aside, got, err)
		}
		r.wantAudit(audit.Counts{Stored: 500, Arrived: 500, Resent: aside})
	})
}

func TestDiscardedRecordsStayDeclared(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	r.withTooLarge()
	r.start().drain()
	if n, err := r.uplink.DiscardAsides("telemetry"); n != 2 {
		t.Fatal(n, err)
	}
	r.stop()
	if s := r.start().drain(); s.Forwards[0].SetAside != 0 {
		t.Errorf("status is %+v", s)
	}
	r.wantAudit(audit.Counts{Stored: 602, Arrived: 600, InGaps: 2})
}

func TestSetAsideRecordHasTheStoredForm(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false).start()
	a := r.uplink.Forwards[0].Aside
	must(t, a.Add(t.Context(), forward.ID{Gateway: "g", Namespace: "n", Stream: "s", Shard: 1, Epoch: 0xab, Offset: 7}.String(), "why", []byte("message")))
	page := &r.uplink.page
	r.uplink.Close()
	must(t, a.Log().Read(0, page))
	want := `{"version":1,"id":"g/n/s/1/00000000000000ab/7","cause":"why"}` + "\nmessage"
	if got := string(page.Records[0].Data); got != want || a.Log().Name() != "default/aside/telemetry/cloud" {
		t.Errorf("%s holds %q", a.Log().Name(), got)
	}
}

func TestResendByTimeMarksItsRecordsAndLeavesTheCursor(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.streams[0].Shards = 2
		r.start()
		var ends []time.Time
		for range 3 {
			r.publish(50, 0)
			_, wall := r.Storage().Clock.Stamp()
			ends = append(ends, time.UnixMicro(wall))
		}
		r.drain()
		resent, err := r.uplink.Resend(t.Context(), Selection{Stream: "telemetry", Since: ends[0], Until: ends[1]})
		if err != nil || resent[0].Sent+resent[1].Sent != 50 || r.drain().Forwards[0].Sent != 150 || r.checkDelivered() != 0 {
			t.Fatalf("%+v, %v", resent, err)
		}
		r.wantAudit(audit.Counts{Stored: 150, Arrived: 150, Resent: 50})
	})
}

func TestResendSaysWhyItCannot(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false).start()
	r.publish(10, 0)
	r.drain()
	r.link.Cut()
	r.awaitDown("broker")
	for want, s := range map[string]Selection{
		"does not forward": {Stream: "other"}, "no Shard 1": {Stream: "telemetry", Shard: new(1)}, "is down": {Stream: "telemetry"},
	} {
		if _, err := r.uplink.Resend(t.Context(), s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// fillWithTooLarge publishes records that the topic refuses until the Stream takes no more, and counts them.
func (r *rig) fillWithTooLarge() (taken uint64) {
	for r.Try(&router.Message{Topic: "factory/camera", Payload: noise(30_000)}) == nil {
		taken++
	}
	return taken
}

func (r *rig) withSmallStreamAndTopic() {
	must(r.t, r.CreateTopic("telemetry", 3, map[string]string{"max.message.bytes": "20000"}))
	r.gateway.FullWait, r.streams[0].MaxBytes = time.Millisecond, 1<<20
}

func TestStreamThatFilledWithRefusedRecordsInAnOutageSetsThemAllAside(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.withSmallStreamAndTopic()
		taken := r.open().fillWithTooLarge()
		if s := r.start().drain(); s.Forwards[0].SetAside != taken || r.Stream("telemetry").Bytes() > 5<<18 {
			t.Fatalf("%d were taken, the Stream has %d bytes, and status is %+v", taken, r.Stream("telemetry").Bytes(), s)
		}
		if got, err := r.uplink.RetryAsides(t.Context(), "telemetry"); got != (Replayed{Refused: taken}) || r.drain().Forwards[0].SetAside != taken {
			t.Fatalf("%+v, %v", got, err)
		}
	})
}

func TestForwardWaitsWhereThereIsNoRoomToSetAside(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.withSmallStreamAndTopic()
		r.streams[0].Readers = []stream.Reader{{Name: "away"}} // which keeps the originals
		taken := r.open().fillWithTooLarge()
		f := r.start().await("a pause", func(s Status) bool { return strings.Contains(s.Forwards[0].Paused, "no room") }).Forwards[0]
		if f.Backlog == 0 || f.SetAside == 0 {
			t.Fatalf("%+v", f)
		}
		r.configure("telemetry", "max.message.bytes", "100000")
		r.drain()
		_, err := r.uplink.RetryAsides(t.Context(), "telemetry")
		if got := len(r.read("telemetry")); err != nil || uint64(got) != taken {
			t.Fatalf("%d of %d arrived; %v", got, taken, err)
		}
	})
}

func TestSetAsideRecordsOutlastARemovalAndFollowARename(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	r.withTooLarge()
	r.start().drain()
	r.stop()
	r.options.Name = "other"
	if holds := r.open().Stream("telemetry").Holds(); len(holds) != 1 || holds[0] != (stream.Hold{Reader: "cloud", Records: 2}) {
		t.Fatalf("%+v", holds)
	}
	r.Stop()
	r.options.Name, r.options.RenamedFrom = "hq", "cloud"
	if s := r.open().start().drain(); s.Forwards[0].SetAside != 2 || stream.CountAside(r.Storage(), "default", "telemetry") != 2 {
		t.Fatalf("%+v", s)
	}
	r.stop()
	r.options.Name, r.options.RenamedFrom = "other", ""
	must(t, r.open().Stream("telemetry").Release(t.Context(), "hq"))
	if kept := stream.CountAside(r.Storage(), "default", "telemetry"); kept != 0 {
		t.Fatalf("%d are kept after the release", kept)
	}
}
