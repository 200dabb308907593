package uplink

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/loss"
)

func (r *rig) lose(where string, outcome loss.Outcome, cause loss.Cause, n uint64) {
	r.Storage().Losses.Counter(where, outcome, cause).Add(n)
}

// fromBothSides stops the Uplink, which makes its last report, and checks an audit from the cloud and one from the gateway.
func (r *rig) fromBothSides(o audit.Options, check func(*audit.Report)) {
	r.t.Helper()
	r.uplink.Close()
	r.Compact()
	check(r.auditWith(o))
	o.Holdings = func() (audit.Holdings, error) { return Holdings(r.t.Context(), r.Storage(), r.options, true), nil }
	check(r.auditWith(o))
}

func (r *rig) wantVerdict(o audit.Options, verdict audit.Verdict, missing ...audit.Missing) {
	r.t.Helper()
	r.fromBothSides(o, func(report *audit.Report) {
		r.t.Helper()
		if report.Verdict != verdict || !slices.Equal(report.Missing, missing) {
			r.t.Fatalf("want %s with %+v, got %+v", verdict, missing, report)
		}
	})
}

func reasons(report *audit.Report) (list []string) {
	for _, s := range report.Unvouched {
		list = append(list, s.Reason)
	}
	return list
}

func (r *rig) wantUnvouched(o audit.Options, want ...string) {
	r.t.Helper()
	r.fromBothSides(o, func(report *audit.Report) {
		r.t.Helper()
		if !slices.Equal(reasons(report), want) || report.Verdict == audit.Complete && len(want) > 0 {
			r.t.Fatalf("want %v, got %+v", want, report)
		}
	})
}

func TestAnAuditIsNotOKWhileAGatewayIsUnheard(t *testing.T) {
	for reason, want := range map[string]bool{"silent": false, "no_state_topic": false, "unclean_stop": true} {
		if r := (audit.Report{Verdict: audit.Unvouched, Unvouched: []audit.Stretch{{Reason: reason}}}); r.OK() != want {
			t.Errorf("%s: ok is %v", reason, r.OK())
		}
	}
}

// editState makes the state topic anew from the records for which edit returns true.
func (r *rig) editState(edit func(*kgo.Record) bool) {
	r.uplink.Close()
	records := slices.DeleteFunc(r.read("sluice.state"), func(got *kgo.Record) bool { return !edit(got) })
	must(r.t, r.DeleteTopic("sluice.state"))
	must(r.t, r.CreateTopic("sluice.state", 3, state.Settings()))
	r.write(records...)
}

func TestAuditCountsWhatWasNotStoredOnceAcrossAcksAndRestarts(t *testing.T) {
	inBothModes(t, func(_ *testing.T, r *rig) {
		r.start().publish(10, 0)
		r.drain()
		r.wantVerdict(audit.Options{}, audit.Complete)

		r.start().drain()
		r.lose("stream telemetry", loss.Refused, loss.NoRoom, 7)
		refused := audit.Missing{Outcome: loss.Refused, Cause: loss.NoRoom, Count: 7}
		// No record wakes the Uplink.
		r.await("the refusals to be reported", func(Status) bool { return r.auditWith(audit.Options{}).Verdict == audit.Refused })
		r.wantVerdict(audit.Options{}, audit.Refused, refused)

		r.lose("stream telemetry", loss.Lost, loss.NoRoom, 29000)
		r.Storage().Losses.Acknowledge(loss.Kind{Where: "stream telemetry", Outcome: loss.Lost, Cause: loss.NoRoom}, 29000)
		r.stop()
		r.start().drain()
		r.lose("stream telemetry", loss.Lost, loss.NoRoom, 14)
		r.stop()
		r.start().drain()
		r.wantVerdict(audit.Options{}, audit.Lost, audit.Missing{Outcome: loss.Lost, Cause: loss.NoRoom, Count: 29014}, refused)
		r.wantUnvouched(audit.Options{})
	})
}

func TestOnlyPlacesOnTheWayIntoAForwardedStreamConcernAnAudit(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false).open()
	for where, want := range map[string]bool{
		"stream telemetry": true, "storage": true, "publishers": true, "mqtt plant/publishers": true, "kafka producers": true,
		"route sessions": true, "stream raw, for route:clean": true, "input door": true, "bridge hq": true, "transactions": true, loss.Elsewhere: true, "a place yet to come": true,
		"stream other": false, "stream plant/telemetry": false, "stream telemetry, for cloud": false, "queue jobs": false, "sessions": false,
		"mqtt subscribers": false, "plant/queues made by clients": false, "uplink cloud": false, "downlink cloud/orders": false, "output lamp": false,
		"sessions plant": false, "sessions route": false, "transactions sessions": true, "mqtt sessions/publishers": true, "amqp publishers": true,
		"retained messages": false, "plant/retained messages": false, "table plant/state": false, "kafka plant/consumers": false,
		"streams made by clients, for groups": false, "plant/streams made by clients": false, "stream telemetry, for groups": false,
	} {
		l, got := concerns(r.options, loss.Kind{Where: where, Outcome: loss.Lost, Cause: loss.Invalid})
		if got != want || (l.Stream != "") != (where == "stream telemetry") {
			t.Errorf("%s gave %+v, %v", where, l, got)
		}
	}
}

func TestAuditListsDenialsWithoutCallingThemMissing(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	r.start().publish(1, 0)
	r.drain()
	r.lose("publishers", loss.Refused, loss.Denied, 3)
	r.fromBothSides(audit.Options{}, func(report *audit.Report) {
		if report.Verdict != audit.Complete || len(report.NotStored) != 1 || report.NotStored[0].Count != 3 {
			t.Errorf("%+v", report)
		}
	})
}

func TestAuditCoversAStreamThatNeverStoredAnything(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	r.start().drain()
	r.lose("stream telemetry", loss.Lost, loss.DiskFault, 3)
	for _, o := range []audit.Options{{}, {Topic: "telemetry"}} {
		r.wantVerdict(o, audit.Lost, audit.Missing{Outcome: loss.Lost, Cause: loss.DiskFault, Count: 3})
	}
}

func TestStateTopicKeepsCountsThatAPowerCutTookFromTheGateway(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.start().publish(1, 0)
		r.drain()
		r.lose("storage", loss.Lost, loss.DiskFault, 10)
		must(t, r.Storage().State.Save())
		onFlash := r.Cut(0)
		r.lose("storage", loss.Lost, loss.DiskFault, 90)
		r.stop()
		r.gateway.Dir = onFlash
		r.start().drain()
		r.wantVerdict(audit.Options{}, audit.Lost, audit.Missing{Outcome: loss.Lost, Cause: loss.DiskFault, Count: 100})
	})
}

func TestAuditNamesAPowerCutOnlyInPeriodsThatHaveIt(t *testing.T) {
	inBothModes(t, func(_ *testing.T, r *rig) {
		r.start().publish(10, 0)
		r.drain()
		r.cutPower(1)
		r.start().drain()
		r.wantVerdict(audit.Options{}, audit.Unvouched)
		r.wantUnvouched(audit.Options{}, "unclean_stop")
		r.wantVerdict(audit.Options{Since: time.Now().Add(time.Second)}, audit.Complete)
		r.wantVerdict(audit.Options{Until: time.Now().Add(-time.Hour)}, audit.Complete)
	})
}

func TestAuditNamesTheEndOfAFolderThatWasReplacedOrRestored(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.start().publish(10, 0)
		r.drain()
		r.stop()
		backup := t.TempDir()
		must(t, os.CopyFS(backup, os.DirFS(r.gateway.Dir)))
		for range 2 {
			r.start().publish(10, 0)
			r.drain()
			r.stop()
		}
		r.gateway.Dir = backup
		r.start().publish(5, 0)
		r.drain()
		r.wantUnvouched(audit.Options{}, "folder_restored")
		if s := r.auditGateway().Unvouched[0]; !strings.Contains(s.Detail, "at offset 30 or later") {
			t.Errorf("%+v", s)
		}

		r.stop()
		r.gateway.Dir = ""
		r.start().publish(1, 0)
		r.drain()
		r.wantUnvouched(audit.Options{}, "folder_restored", "folder_replaced")
	})
}

func TestAuditFromTheCloudNamesTheTimeSinceASilentGatewaysLastReport(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	// The stand-in does not stamp the state topic's records, as Kafka does.
	after := func(silence time.Duration, want ...string) {
		t.Helper()
		last := time.Now().Add(-silence).Truncate(time.Second)
		r.editState(func(got *kgo.Record) bool { got.Timestamp = last; return true })
		report := r.auditWith(audit.Options{})
		if !slices.Equal(reasons(report), want) || !report.Gateways[0].LastReport.Equal(last) {
			t.Errorf("after %s: %+v", silence, report)
		}
	}
	r.start().publish(10, 0)
	r.drain()
	after(30 * time.Minute)
	if report := r.auditWith(audit.Options{Until: time.Now().Add(-time.Minute)}); !slices.Equal(reasons(report), []string{"silent"}) {
		t.Errorf("a period that ended after the last report gave %+v", report)
	}
	after(2*time.Hour, "silent")

	r.Fault(kfake.Fault{Keys: produce, Topic: "telemetry", Err: kerr.TopicAuthorizationFailed, Count: -1})
	r.publish(5, 0)
	r.start().await("a pause", func(s Status) bool { return s.Forwards[0].Paused != "" })
	after(2*time.Minute, "silent")
}

func TestIdleGatewaySaysThatItIsThere(t *testing.T) {
	inBothModes(t, func(_ *testing.T, r *rig) {
		r.start().publish(1, 0)
		r.drain()
		r.uplink.Close()
		r.options.accountEvery = time.Millisecond
		r.start().drain()
		for range 2 {
			now := time.Now()
			r.await("another report", func(Status) bool { return r.auditWith(audit.Options{}).Gateways[0].LastReport.After(now) })
		}
	})
}

func TestAuditDoesNotVouchForAGatewayThatGivesNoAccount(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	r.start().publish(10, 0)
	r.drain()
	r.editState(func(got *kgo.Record) bool { return !strings.Contains(string(got.Key), "/account/") })
	if report := r.auditWith(audit.Options{}); report.Verdict != audit.Unvouched || !slices.Equal(reasons(report), []string{"no_account"}) {
		t.Errorf("%+v", report)
	}
}

func TestALongHistoryOfLossesIsReportedOnceAndInParts(t *testing.T) {
	t.Parallel()
	const hours = 2*maxLossesPerReport + 10
	r := newRig(t, newCloud(t), false)
	setClock := r.withClock()
	r.open()
	for hour := range hours {
		setClock(time.Now().Add(time.Duration(hour-hours) * time.Hour))
		r.Storage().Losses.List() // which sees the step
		r.lose("stream telemetry", loss.Lost, loss.NoRoom, 1)
		r.Storage().Losses.List()
	}
	setClock(time.Now())
	reported := func() (n int) {
		for _, got := range r.read("sluice.state") {
			if e, _ := state.Decode(got); e.Loss != nil {
				n++
			}
		}
		return n
	}
	r.start().drain()
	r.await("the history to be reported", func(Status) bool { return reported() >= hours })
	r.stop()
	r.start().drain()
	r.uplink.Close()
	if diff := cmp.Diff(hours+1, reported()); diff != "" {
		t.Errorf("a restart should repeat only the newest: %s", diff)
	}
	r.wantVerdict(audit.Options{}, audit.Lost, audit.Missing{Outcome: loss.Lost, Cause: loss.NoRoom, Count: hours})

	// A new state topic gets only the newest, whose number tells of the others.
	r.stop()
	must(t, r.DeleteTopic("sluice.state"))
	r.start().drain()
	r.wantVerdict(audit.Options{}, audit.Lost, audit.Missing{Outcome: loss.Lost, Cause: loss.NoRoom, Count: hours})
}
