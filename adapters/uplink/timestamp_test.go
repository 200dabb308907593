package uplink

import (
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/test/rig/kafka"
)

func (r *rig) setClock(to time.Time) {
	off := time.Until(to)
	r.gateway.Wall = func() time.Time { return time.Now().Add(off) }
}

func TestWrongClockGivesTheSendingTimeAndKeepsTheOriginal(t *testing.T) {
	for name, wall := range map[string]time.Time{
		"1970": time.Unix(30, 0), "2099": time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC),
		"a year back": time.Now().AddDate(-1, 0, 0), "a year on": time.Now().AddDate(1, 0, 0),
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, r *rig) {
				// The stand-in does not put its own time on records, as Kafka does in this topic.
				must(t, r.CreateTopic("sluice.state", 1, state.Settings()))
				r.write(&kgo.Record{Topic: "sluice.state", Key: []byte("now")})
				r.setClock(wall)
				r.start().Send("factory/a", "x")
				r.drain()
				got := r.read("telemetry")[0]
				micros, _ := strconv.ParseInt(kafka.Header(got, record.TimeHeader), 10, 64)
				if !near(got.Timestamp, time.Now()) || !near(time.UnixMicro(micros), wall) {
					t.Errorf("the timestamp is %s, and the header %s", got.Timestamp, time.UnixMicro(micros))
				}
			})
		})
	}
}

func TestRefusedTimestampIsNeverTheRecordsFault(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.Fault(kfake.Fault{Keys: produce, Topic: "telemetry", Err: kerr.InvalidTimestamp, Count: 2})
		r.start().publish(1, 0)
		if s := r.drain(); s.Forwards[0].SetAside != 0 || r.checkDelivered() != 0 {
			t.Errorf("status is %+v", s)
		}
	})
}

func TestUnsetClockWithNoWordFromKafkaLeavesTheTimestampOut(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: "sluice.state", Err: kerr.TopicAuthorizationFailed, Count: -1})
	r.setClock(time.Unix(30, 0))
	r.start().Send("factory/a", "x")
	r.drain()
	if got := r.read("telemetry")[0].Timestamp; !got.Equal(noTimestamp) {
		t.Errorf("the timestamp is %s", got)
	}
}

func TestTimestampIsTheArrivalUnlessKafkaWouldRefuseOrDeleteIt(t *testing.T) {
	const day = 24 * time.Hour
	now := moment{time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), true}
	usual := cluster.Topic{Retention: 7 * day, Behind: cluster.Forever, Ahead: time.Hour}
	strict := cluster.Topic{Retention: cluster.Forever, Behind: time.Hour, Ahead: time.Minute}
	for _, c := range []struct {
		topic cluster.Topic
		age   time.Duration
		kept  bool
	}{
		{usual, 6 * day, true}, {usual, 7*day - time.Minute, false}, {usual, -30 * time.Minute, true}, {usual, -time.Hour, false},
		{strict, 30 * time.Minute, true}, {strict, time.Hour, false}, {strict, -time.Minute, false},
	} {
		want := now.Time
		if c.kept {
			want = now.Add(-c.age)
		}
		if got := (&topic{Topic: c.topic}).timestamp(now.Add(-c.age), now); !got.Equal(want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestTimeIsLearntFromAnAnnouncementThatIsAnsweredLate(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	must(t, r.CreateTopic("sluice.state", 1, state.Settings()))
	r.write(&kgo.Record{Topic: "sluice.state", Key: []byte("now")})
	late := r.Fault(kfake.Fault{Keys: produce, Topic: "sluice.state", Err: kerr.RequestTimedOut, Count: -1})
	r.setClock(time.Now().AddDate(-1, 0, 0))
	r.options.announceWait = 100 * time.Millisecond
	r.start().drain()
	late.Remove()
	r.await("a true timestamp", func(Status) bool {
		r.Send("factory/a", "x")
		r.drain()
		got := r.read("telemetry")
		return near(got[len(got)-1].Timestamp, time.Now())
	})
}
