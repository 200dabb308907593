package uplink

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
)

func TestPowerCutsInMidDrainLoseNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.streams[0].Shards = 2
		random := rand.New(rand.NewPCG(1, 0))
		// Requests of every kind are counted, so the cuts fall on each step of a transaction.
		requests := r.Fault(kfake.Fault{Observe: true, Count: -1})
		for seed := range uint64(12) {
			r.open().publish(500, 100)
			hits := requests.Hits()
			r.start()
			r.await("the moment of the cut", func(s Status) bool {
				return requests.Hits() > hits+4+random.IntN(30) || s.Forwards[0].Backlog == 0
			})
			r.cutPower(seed)
		}
		r.start().drain()
		n, duplicates := uint64(r.published), uint64(r.checkDelivered())
		r.wantAudit(audit.Counts{Stored: n, Arrived: n, Duplicates: duplicates})
	})
}

func TestExactlyOnceOutlivesTheStateFileAndCompaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), true)
	r.streams[0].Shards = 2
	r.start().publish(500, 0)
	r.drain()
	r.link.Cut()
	r.publish(100, 0)
	r.awaitDown("broker")
	r.stop()
	must(t, os.Remove(filepath.Join(r.gateway.Dir, "state.db")))
	r.link.Restore()

	// Meanwhile another gateway has written much to the same partition.
	other := newRig(t, r.cloud, true)
	other.options.Gateway, other.forwards[0].Topic = sharingAPartitionWith("line-1"), "other"
	other.start()
	for range 12 {
		other.publish(1, 0)
		other.drain()
	}
	r.Compact()
	if s := r.start().drain(); s.Forwards[0].Sent != 100 {
		t.Errorf("status is %+v", s)
	}
	r.checkDelivered()
}

func sharingAPartitionWith(gateway string) string {
	other := gateway + "x"
	for state.Partition(other, 3) != state.Partition(gateway, 3) {
		other += "x"
	}
	return other
}

func TestCommitWhoseAnswerIsLostIsNotRepeated(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), true)
	r.start().drain()
	for range 3 {
		commit := r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Observe: true, When: func(kmsg.Request) bool {
			r.link.Cut()
			return true
		}})
		r.publish(100, 0)
		awaitHits(t, commit, 1)
		r.awaitDown("broker")
		r.link.Restore()
		r.drain()
	}
	r.checkDelivered()
}

func TestGatewaysWithOneIDAreReportedAndNeitherLosesAnything(t *testing.T) {
	t.Parallel()
	first := newRig(t, newCloud(t), true)
	first.options.timeScale = 200
	second := newRig(t, first.cloud, true)
	second.forwards[0].Topic = "second"
	first.start().publish(10, 0)
	first.drain()
	second.start().publish(10, 0)
	second.drain()
	first.publish(10, 0)
	first.awaitDown(`another gateway is using the same id, "line-1"`)
	if log := first.Log(); !strings.Contains(log, "event=link") || !strings.Contains(log, "give each its own gateway.id") {
		t.Error(log)
	}

	// The second is quiet, so the first goes on.
	first.drain()
	first.checkDelivered()
	if report := first.auditWith(audit.Options{}); !report.Total.Explained() || len(report.Warnings) != 1 || !strings.Contains(report.Warnings[0], "two gateways") {
		t.Errorf("%+v", report)
	}
}

func TestExactlyOnceSaysWhatTheClusterLacksAndKeepsTheBacklog(t *testing.T) {
	t.Parallel()
	initProducer := []kmsg.Key{kmsg.InitProducerID}
	for says, fault := range map[string]kfake.Fault{
		`no working transactions, which exactly_once needs; set delivery = "at_least_once"`: {Keys: initProducer, Err: kerr.UnsupportedForMessageFormat},
		"transaction.state.log.replication.factor":                                          {Keys: []kmsg.Key{kmsg.FindCoordinator}, Err: kerr.CoordinatorNotAvailable},
		`Write on the transactional id "sluice.line-1/cloud"`:                               {Keys: initProducer, Err: kerr.TransactionalIDAuthorizationFailed},
		"exactly_once needs the state topic sluice.state: access denied":                    {Topic: "sluice.state", Err: kerr.TopicAuthorizationFailed},
	} {
		t.Run(fault.Err.Message, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, newCloud(t), true)
			fault.Count = -1
			handle := r.Fault(fault)
			r.start().publish(10, 0)
			r.awaitDown(says)
			handle.Remove()
			r.drain()
			r.checkDelivered()
		})
	}
}

func TestClusterThatLacksTheRequestsOfTransactionsIsNamed(t *testing.T) {
	t.Parallel()
	versions := kversion.Stable()
	for _, key := range []kmsg.Key{kmsg.AddPartitionsToTxn, kmsg.EndTxn} {
		versions.SetMaxKeyVersion(int16(key), -1)
	}
	r := newRig(t, newCloud(t, kfake.MaxVersions(versions)), true)
	r.start().awaitDown("no working transactions")
}

func TestTransactionsGetLongerOnALinkTooSlowForThem(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), true)
	r.options.Cluster.Limit, r.options.transactionTimeout = cluster.NewLimit(20_000), 700*time.Millisecond
	// Kafka's clock starts at the first record, and the second takes a second.
	r.open().publish(1, 0)
	r.publish(1, 20_000)
	// The stand-in keeps an id's first timeout, so only the asking can be seen.
	longer := r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Observe: true, When: func(req kmsg.Request) bool {
		return req.(*kmsg.InitProducerIDRequest).TransactionTimeoutMillis == 1400
	}})
	r.start()
	awaitHits(t, longer, 1)
}

func TestExactlyOnceOutlivesAFolderRestoredFromABackup(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), true)
	r.start().publish(10, 0)
	r.drain()
	r.uplink.Close()
	r.publish(10, 0)
	backup := r.Cut(0)
	r.stop()
	// Kafka's cursor moves on to an epoch that the backup lacks.
	r.start().publish(10, 0)
	r.drain()
	r.stop()
	r.gateway.Dir = backup
	r.start().publish(10, 0)
	r.drain()
	r.checkDelivered()
	r.wantAudit(audit.Counts{Stored: 40, Arrived: 40})
}

func TestOldStateFileMakesNoGapOfWhatWasSentAndRemoved(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), true)
	r.start().publish(10, 0)
	r.drain()
	old := r.stopWithState()
	r.start().publish(10, 0)
	r.drain()
	r.stop()
	r.open().publish(1, 0)
	must(t, r.Stream("telemetry").Shards()[0].Trim(20))
	r.stop()
	r.restoreState(old)
	r.start().drain()
	r.checkDelivered()
	if strings.Contains(r.Log(), "event=gap") {
		t.Error(r.Log())
	}
}

func TestExactlyOnceOutlivesARenameAndItsUndoing(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), true)
	for _, names := range [][2]string{{"cloud", ""}, {"europe", "cloud"}, {"cloud", "europe"}} {
		r.options.Name, r.options.RenamedFrom = names[0], names[1]
		r.start().publish(10, 0)
		r.drain()
		r.stop()
		must(t, os.Remove(filepath.Join(r.gateway.Dir, "state.db")))
	}
	r.open().checkDelivered()
}

func (r *rig) stopWithState() []byte {
	r.stop()
	saved, err := os.ReadFile(filepath.Join(r.gateway.Dir, "state.db"))
	must(r.t, err)
	return saved
}

func (r *rig) restoreState(saved []byte) {
	must(r.t, os.WriteFile(filepath.Join(r.gateway.Dir, "state.db"), saved, 0o600))
}
