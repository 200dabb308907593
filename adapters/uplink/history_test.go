package uplink

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/uplink/audit"
)

func (r *rig) awaitMissing(records uint64, cause string) {
	r.t.Helper()
	r.await("records to be missing", func(s Status) bool {
		m := s.Forwards[0].Missing
		return m.Kept == records && strings.Contains(m.Cause, cause)
	})
}

func (r *rig) resendMissing() {
	r.t.Helper()
	_, err := r.uplink.Resend(r.t.Context(), Selection{Stream: "telemetry", Missing: true})
	must(r.t, err)
	if m := r.drain().Forwards[0].Missing; m != (Missing{}) {
		r.t.Fatalf("after the resend, %+v", m)
	}
}

func (r *rig) turnTo(c *cloud) {
	r.cloud, r.options.Cluster.Brokers = c, []string{c.link.Addr()}
}

func TestEveryRecordReachesTheLastOfManyTargets(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.streams[0].Shards = 2
		// Two of them have one id, as clusters that were set up from one recipe do.
		clouds := []*cloud{r.cloud, newCloud(t), newCloud(t, kfake.ClusterID("other"))}
		random := rand.New(rand.NewPCG(1, 0))
		for seed := range uint64(12) {
			r.turnTo(clouds[random.IntN(len(clouds))])
			r.forwards[0].Topic = []string{"telemetry", "telemetyr"}[random.IntN(2)]
			r.start().publish(20, 0)
			r.drain()
			if random.IntN(2) == 0 {
				r.cutPower(seed)
			} else {
				r.stop()
			}
		}
		r.turnTo(clouds[0])
		r.forwards[0].Topic = "telemetry"
		r.start().publish(1, 0)
		r.drain()
		r.resendMissing()
		numbers := map[string]bool{}
		for _, got := range r.read("telemetry") {
			numbers[string(got.Value)] = true
		}
		if len(numbers) != r.published {
			t.Fatalf("%d of %d arrived\n%s", len(numbers), r.published, r.Log())
		}
	})
}

func TestAuditFailsWhileAnotherClusterLacksWhatWasSent(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.start().publish(10, 0)
		r.drain()
		r.stop()
		r.turnTo(newCloud(t, kfake.ClusterID("other")))
		r.options.Name, r.options.RenamedFrom = "hq", "cloud"
		r.start().publish(5, 0)
		r.awaitMissing(10, "now lead to other")
		r.drain()
		r.stop()
		r.start().drain()
		if total := r.auditWith(audit.Options{Holdings: func() (audit.Holdings, error) { return r.uplink.Holdings(t.Context(), false), nil }}).Total; total.Unexplained != 10 {
			t.Errorf("%+v", total)
		}
		// A resend of a range counts too.
		_, err := r.uplink.Resend(t.Context(), Selection{Stream: "telemetry", From: 2, To: new(uint64(5))})
		must(t, err)
		r.awaitMissing(6, "now lead to other")
		kept := r.Stream("telemetry").KeptFrom(0)
		r.resendMissing()
		if after := r.Stream("telemetry").KeptFrom(0); kept != 0 || after != math.MaxUint64 {
			t.Errorf("records were kept from offset %d, and then from %d", kept, after)
		}
	})
}

func TestTopicOfATemplateThatIsMadeAgainIsNoticed(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.forwards[0].Topic = "{topic}"
		r.start().publish(devices, 0)
		r.drain()
		r.stop()
		must(t, r.DeleteTopic("factory.device-0"))
		r.start().publish(1, 0)
		r.awaitMissing(devices, "topic factory.device-0 was deleted and made again")
		r.resendMissing()
		if got := len(r.read("factory.device-0")); got != 2 {
			t.Errorf("the topic has %d records", got)
		}
	})
}

func TestStateTopicThatIsMadeAgainIsWrittenAgainAndCostsNoRecord(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.start().publish(10, 0)
		r.drain()
		must(t, r.DeleteTopic("sluice.state"))
		r.publish(10, 0)
		r.await("the new state topic", func(s Status) bool {
			return strings.Contains(r.Log(), "the state topic is not the one") && s.StateError == "" && s.State == "up"
		})
		if m := r.drain().Forwards[0].Missing; r.checkDelivered() != 0 || m != (Missing{}) {
			t.Errorf("%+v, or there are duplicates", m)
		}
		r.stop()
		if total := r.auditWith(audit.Options{}).Total; total != (audit.Counts{Stored: 20, Arrived: 20}) {
			t.Errorf("%+v", total)
		}
	})
}

func TestIdleForwardNoticesATopicThatIsMadeAgain(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.start().publish(10, 0)
		r.drain()
		r.stop()
		r.options.verifyAllEvery = 50 * time.Millisecond
		r.start().drain()
		awaitHits(t, r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Observe: true, Count: -1}), 6)
		if m := r.drain().Forwards[0].Missing; m != (Missing{}) {
			t.Fatalf("with nothing changed, %+v", m)
		}
		must(t, r.DeleteTopic("telemetry"))
		r.awaitMissing(10, "topic telemetry was deleted and made again")
		r.resendMissing()
		if got := len(r.read("telemetry")); got != 10 {
			t.Errorf("the topic has %d records", got)
		}
	})
}

func TestForwardWithATemplateNoticesAnotherClusterWithinASession(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	r.forwards[0].Topic, r.options.verifyAllEvery = "{topic}", 50*time.Millisecond
	r.start().publish(devices, 0)
	r.drain()
	other, err := kgo.NewClient(kgo.SeedBrokers(newCloud(t, kfake.ClusterID("other")).link.Addr()))
	must(t, err)
	t.Cleanup(other.Close)
	// The address now leads to the other cluster, and the producer is none the wiser.
	r.ControlKey(kmsg.Metadata.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		r.KeepControl()
		version := req.GetVersion()
		resp, err := other.SeedBrokers()[0].Request(t.Context(), req)
		if err == nil {
			resp.SetVersion(version)
		}
		return resp, err, true
	})
	r.awaitMissing(devices, "now lead to other")
}
