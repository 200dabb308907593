package uplink

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// A broker knows a repeat by its sequence numbers alone, and a failed batch may be stored all the same.
func TestRecordIsNotTakenForARepeatOfOneThatFailed(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		must(t, r.CreateTopic("telemetry", 1, nil))
		r.addAlarms(0)
		r.forwards[1].Topic, r.options.timeScale = "telemetry", 1
		r.start().publish(1, 0)
		r.drain()
		// The stand-in stores what it answers with a timeout.
		r.Fault(kfake.Fault{Keys: produce, Topic: "telemetry", Err: kerr.RequestTimedOut})
		failed := r.Fault(kfake.Fault{Keys: produce, Topic: "telemetry", Err: kerr.UnknownServerError})
		r.Send("alarms/fire", "fire")
		awaitHits(t, failed, 1)
		r.await("a pause", func(Status) bool { return strings.Contains(r.Log(), "is paused") })
		r.publish(1, 0)
		r.drain()
		r.checkDelivered()
	})
}

func TestTopicThatCannotStoreHoldsUpNoOther(t *testing.T) {
	for name, fault := range map[string]kfake.Fault{
		"no leader":  {Keys: produce, Err: kerr.LeaderNotAvailable},
		"timing out": {Keys: produce, Err: kerr.RequestTimedOut},
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, r *rig) {
				must(t, r.CreateTopic("telemetry", 3, nil))
				r.addAlarms(0)
				r.options.Cluster.Timeout = 2 * time.Second
				fault := fault
				fault.Topic, fault.Count = "telemetry", -1
				handle := r.Fault(fault)
				r.open().publish(2000, 100)
				r.start()
				r.alarmsPass("topic telemetry")
				handle.Remove()
				r.drain()
				r.checkDelivered()
			})
		})
	}
}

// Before Kafka 4, a denied topic fails the transaction as a whole.
func TestTopicDeniedToATransactionHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t, kfake.MaxVersions(kversion.V3_7_0())), true)
	r.addAlarms(0)
	fault := r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.AddPartitionsToTxn}, Topic: "telemetry", Err: kerr.TopicAuthorizationFailed, Count: -1})
	r.open().publish(500, 10)
	r.start()
	r.alarmsPass("topic telemetry: access denied")
	awaitHits(t, fault, fault.Hits()+2)
	if strings.Contains(r.Log(), "the link is down") {
		t.Error(r.Log())
	}
	fault.Remove()
	r.drain()
	r.checkDelivered()
}

// alarmsPass checks that the second forward delivers while the first is paused.
func (r *rig) alarmsPass(cause string) {
	r.t.Helper()
	for i := range 2 {
		r.Send("alarms/fire", strconv.Itoa(i))
		r.await("an alarm to pass", func(s Status) bool {
			return strings.Contains(s.Forwards[0].Paused, cause) && s.Forwards[1].Backlog == 0 && s.Forwards[1].Paused == ""
		})
	}
	if alarms := r.read("alarms"); len(alarms) != 2 {
		r.t.Errorf("%d alarms arrived", len(alarms))
	}
}
