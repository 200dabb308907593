package downlink

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/stream"
)

func (r *rig) sayEarlier(value string) {
	r.write([]*kgo.Record{{Value: []byte(value), Timestamp: time.Now().Add(-time.Minute)}})
}

func (r *rig) replaceWithASpare() {
	r.stop()
	r.gateway.Dir = ""
}

// backUp copies the files of a gateway that is stopped.
func (r *rig) backUp() string {
	dir := r.t.TempDir()
	must(r.t, os.CopyFS(dir, os.DirFS(r.gateway.Dir)))
	return dir
}

// openImage opens a copy of the folder as if it were of the whole disk, which cannot be told from the original.
func (r *rig) openImage(dir string) {
	r.gateway.Dir = dir
	r.open()
	must(r.t, r.Storage().Control.Commit(r.t.Context(), control.Change{Key: "downlink-start/default/" + commands}))
}

// startOffline has the gateway run for a moment with no way to Kafka.
func (r *rig) startOffline() {
	brokers := r.options.Cluster.Brokers
	away, err := kfake.NewCluster(kfake.NumBrokers(1))
	must(r.t, err)
	r.options.Cluster.Brokers = away.ListenAddrs()
	away.Close()
	r.start()
	r.awaitPaused("broker")
	r.stop()
	r.options.Cluster.Brokers = brokers
}

func (r *rig) denyStateTopic(keys ...kmsg.Key) {
	r.cloud.Fault(kfake.Fault{Keys: keys, Topic: "sluice.state", Err: kerr.TopicAuthorizationFailed, Count: -1})
}

func TestSpareGoesOnFromItsPredecessorWhateverItsStart(t *testing.T) {
	t.Parallel()
	for _, begin := range []Begin{Auto, Oldest, Newest} {
		t.Run(string(begin), func(t *testing.T) {
			r := newRig(t, 2)
			r.options.Begin = begin
			r.start()
			r.awaitWorking()
			r.say("run")
			r.want("run")
			r.replaceWithASpare()
			r.sayEarlier("waiting")
			r.options.Uplink = "renamed"
			r.start()
			r.want("waiting")
		})
	}
}

func TestSpareRepeatsNothingThatWasPublishedAsTheLinkFailed(t *testing.T) {
	r := newRig(t, 1)
	r.start()
	r.awaitWorking()
	fault := r.cloud.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "sluice.state", Err: kerr.NotEnoughReplicas, Count: -1})
	r.say("once")
	if s := r.awaitPaused("recording its position"); s.Received != 0 {
		t.Fatalf("it was published with no record of that: %+v", s)
	}
	r.replaceWithASpare()
	fault.Remove()
	r.start()
	r.want("once")
}

func TestRestartBetweenAClaimAndItsPublishLosesNothing(t *testing.T) {
	r := newRig(t, 1)
	r.gateway.FullWait = time.Millisecond
	r.stream.MaxBytes, r.stream.Readers = 256<<10, []stream.Reader{{Name: "slow"}}
	large := strings.Repeat("x", 300<<10)
	r.say(large)
	r.start()
	r.awaitPaused("too large")
	r.stop()
	r.stream.MaxBytes, r.options.Uplink = 4<<20, "renamed"
	r.start()
	r.want(large)
}

func TestRestoredImageGoesOnFromTheStateTopic(t *testing.T) {
	r := newRig(t, 1)
	r.say("before the backup")
	r.start()
	r.want("before the backup")
	r.stop()
	backup := r.backUp()
	r.say("after the backup")
	r.start()
	r.want("before the backup", "after the backup")
	r.stop()
	r.sayEarlier("waiting")
	r.openImage(backup)
	r.start()
	r.want("before the backup", "waiting")
}

func TestRestoredFilesWithoutTheStateTopicBeginAtTheTakeover(t *testing.T) {
	r := newRig(t, 1)
	r.denyStateTopic()
	r.start()
	r.awaitWorking()
	if folderCreated(r.Storage()) == 0 {
		t.Skip("this file system keeps no birth times")
	}
	r.stop()
	backup := r.backUp()
	r.sayEarlier("after the backup")
	r.start()
	if s := r.want("after the backup"); !strings.Contains(s.StateError, "TOPIC_AUTHORIZATION_FAILED") {
		t.Errorf("%+v", s)
	}
	r.stop()
	r.gateway.Dir = backup
	r.startOffline()
	r.say("new")
	r.start()
	r.want("new")
}

func TestPositionThatTheAccountCannotKeepUpIsNotTrusted(t *testing.T) {
	r := newRig(t, 1)
	r.start()
	r.awaitWorking()
	r.denyStateTopic(kmsg.Produce)
	r.sayEarlier("run")
	r.want("run")
	r.replaceWithASpare()
	r.start()
	r.say("new")
	r.want("new")
}

func TestWithNoPositionItBeginsWhenItTookOverWhateverItsClock(t *testing.T) {
	t.Parallel()
	for _, year := range []int{1970, 2026, 2099} {
		t.Run(strconv.Itoa(year), func(t *testing.T) {
			r := newRig(t, 1)
			must(t, r.cloud.CreateTopic("sluice.state", 1, state.Settings()))
			began := time.Now()
			r.gateway.Wall = func() time.Time { return time.Date(year, 1, 2, 0, 0, 0, 0, time.UTC).Add(time.Since(began)) }
			r.options.Begin = Auto
			r.sayEarlier("old")
			r.startOffline()
			// The stand-in does not put its own time on records, so one record stands for the present.
			now := time.Now().Add(-10 * time.Second)
			r.write([]*kgo.Record{{Topic: "sluice.state", Key: []byte("now"), Timestamp: now}, {Value: []byte("in between"), Timestamp: now}})
			r.start()
			r.want("in between")
		})
	}
}

func TestWithNoPositionAndNoClockItRunsNothingOld(t *testing.T) {
	t.Parallel()
	for name, wall := range map[string]time.Time{"unset": time.Unix(100, 0), "behind": time.Now().Add(-24 * time.Hour)} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			r.denyStateTopic()
			began := time.Now()
			r.gateway.Wall = func() time.Time { return wall.Add(time.Since(began)) }
			r.options.Begin = Auto
			r.sayEarlier("old")
			r.start()
			r.awaitWorking()
			r.say("new")
			r.want("new")
		})
	}
}

func TestSpareThatRetainsBeginsAtTheOldest(t *testing.T) {
	r := newRig(t, 1)
	r.options.Begin, r.options.Retain = Auto, true
	r.sayEarlier("recipe")
	r.start()
	r.want("recipe")
	r.replaceWithASpare()
	r.start()
	r.want("recipe")
}

func TestBrokersThatLeadElsewhereAndBackCostNoCommandAndRepeatNone(t *testing.T) {
	r := newRig(t, 1)
	r.options.Begin = Auto
	r.denyStateTopic()
	r.start()
	r.say("run")
	r.want("run")
	r.stop()
	r.sayEarlier("waiting")

	right := r.cloud
	wrong, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ClusterID("test"), kfake.SeedTopics(1, commands))
	must(t, err)
	t.Cleanup(wrong.Close)
	r.cloud, r.options.Cluster.Brokers = wrong, wrong.ListenAddrs()
	r.sayEarlier("an old test")
	r.start()
	r.awaitWorking()
	r.stop()

	r.options.Cluster.Brokers = right.ListenAddrs()
	r.start()
	r.want("run", "waiting")
}

func TestUplinkThatIsRenamedAndBackRepeatsNothing(t *testing.T) {
	r := newRig(t, 1)
	r.denyStateTopic()
	var want []string
	for i, name := range []string{"cloud", "hq", "cloud"} {
		want = append(want, strconv.Itoa(i))
		r.sayEarlier(want[i])
		r.options.Uplink = name
		r.start()
		r.want(want...)
		r.stop()
	}
}

func TestSiblingKeepsItsOwnPosition(t *testing.T) {
	r := newRig(t, 1)
	r.say("for both")
	r.start()
	r.want("for both")
	r.stop()
	r.options.Uplink, r.options.Siblings = "second", []string{"cloud"}
	r.start()
	r.want("for both", "for both")
}

func TestRestartSkipsNothingAfterKafkaHasLostRecords(t *testing.T) {
	t.Parallel()
	for _, uplink := range []string{"cloud", "renamed"} {
		t.Run(uplink, func(t *testing.T) {
			r := newRig(t, 1)
			r.say("kept")
			r.start()
			r.want("kept")
			r.stop()

			// The gateway has read up to an offset that the partition no longer has.
			r.open()
			stored, key := r.Storage().Control, "downlink/cloud/default/"+commands+"/0"
			value, err := stored.Get(key)
			must(t, err)
			value = []byte(strings.Replace(string(value), `"next":1`, `"next":100`, 1))
			must(t, stored.Commit(t.Context(), control.Change{Key: key, Value: value}))
			r.options.Uplink = uplink
			r.start()
			r.awaitWorking()
			r.stop()

			r.say("sent while it was off")
			r.start()
			r.awaitWorking()
			r.say("last")
			r.want("kept", "sent while it was off", "last")
		})
	}
}
