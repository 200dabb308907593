package sparkplug

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
)

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// born sends the births of a node n with the metric a, and of its device d with b.
func (p *plant) born() {
	p.send("NBIRTH/n", seq(0), bdSeq(7), declared("a", 1, 1))
	p.send("DBIRTH/n/d", seq(1), declared("b", 2, 2))
	p.take()
}

func TestAnUnknownAliasIsADeadLetterAndTheOtherMetricsGoOn(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		p.send("NDATA/n", seq(2), changed(9, 0), changed(1, 5), changed(2, 0))
		p.send("NDATA/unborn", changed(1, 0), declared("c", 3, 6))
		p.send("NDATA/n", []byte("{}"))
		p.send("DCMD/n/d", declared("b", 2, 0))
		p.want("n/a 5", "unborn/c 6")
		p.wantDeadLetters("alias 9 is unknown", "lacks the present birth", "not Sparkplug B")
		if s := p.Decoder.Stats(); s.AwaitingBirth != 1 || s.AwaitingExample != "g/unborn" {
			t.Errorf("%+v", s)
		}
		p.send("NBIRTH/unborn", declared("x", 1, 1), declared("y", 1, 2))
		p.send("NDATA/unborn", changed(1, 0))
		p.want("unborn/c bad", "unborn/x 1", "unborn/y 2")
		if s := p.Decoder.Stats(); s.AwaitingBirth != 0 || !strings.Contains(s.LastFailure, "more than one metric") {
			t.Errorf("%+v", s)
		}
	})
}

func TestARebirthIsAskedForSeldom(t *testing.T) {
	o := defaults()
	o.Rebirth = true
	inPlant(t, o, func(p *plant) {
		for range 61 {
			p.send("NDATA/n", changed(1, 0))
			pass(time.Second)
		}
		got := p.take()
		if len(got) != 3 || got[0].Topic != "spBv1.0/g/NCMD/n" || !bytes.Contains(got[0].Payload, named("Node Control/Rebirth")) || !bytes.HasSuffix(got[0].Payload, append(typed(11), varint(14, 1)...)) {
			t.Fatalf("%v", got)
		}
		for i := range 100 {
			p.send(fmt.Sprint("NDATA/", i), changed(1, 0))
		}
		if got := len(p.take()); got != rebirthBurst {
			t.Errorf("%d nodes were asked at once", got)
		}
	})
}

func TestADeathMakesReadingsBadOnce(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		p.send("NDEATH/n", bdSeq(6))
		p.want()
		p.send("NDEATH/n", bdSeq(7))
		p.send("NDEATH/n", bdSeq(7))
		p.want("n/a bad", "n/bdSeq bad", "n/d/b bad")
		p.send("DDATA/n/d", seq(1), changed(2, 0))
		p.want()
		p.born()
		p.send("DDEATH/n/d", seq(2))
		p.want("n/d/b bad")
		p.send("NDEATH/n", bdSeq(7))
		p.want("n/a bad", "n/bdSeq bad")
		p.wantLosses("sparkplug set_aside rejected 1")
		p = p.restart()
		pass(time.Hour)
		p.want()
	})
}

func TestWhatANewBirthLacksBecomesBad(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		p.send("DBIRTH/n/e", seq(2), declared("c", 3, 3))
		p.take()
		p.send("NBIRTH/n", seq(0), bdSeq(8), declared("z", 1, 9))
		p.send("DDATA/n/d", seq(1), changed(2, 0))
		p.send("DBIRTH/n/e", seq(2), declared("c", 3, 4))
		p.want("n/a bad", "n/bdSeq 8", "n/e/c 4", "n/z 9")
		pass(time.Minute)
		p.want("n/d/b bad")
	})
}

func TestGapsInSeq(t *testing.T) {
	for name, c := range map[string]struct {
		from     int
		seqs     []int
		missing  uint64
		readings int
	}{
		"none, across 255":  {253, []int{254, 255, 0, 1}, 0, 4},
		"a gap":             {1, []int{2, 6, 200}, 196, 3},
		"one up to 255":     {250, []int{0}, 5, 1},
		"duplicates":        {1, []int{2, 2, 3, 4, 2, 3, 4, 5}, 0, 4},
		"one that is late":  {1, []int{3, 2, 4}, 1, 3},
		"one past 0":        {253, []int{2}, 4, 1},
		"0 alone":           {255, []int{1}, 1, 1},
		"a long one past 0": {230, []int{2}, 27, 0},
		"a missed birth":    {40, []int{2, 3}, 2, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inPlant(t, defaults(), func(p *plant) {
				p.send("NBIRTH/n", seq(c.from-1), declared("a", 1, 1))
				p.send("DBIRTH/n/d", seq(c.from), declared("b", 2, 2))
				p.take()
				for _, n := range c.seqs {
					p.send([]string{"NDATA/n", "DDATA/n/d"}[n%2], seq(n), changed(uint64(1+n%2), uint64(n)))
				}
				good := slices.DeleteFunc(p.take(), func(m router.Message) bool { return !bytes.Contains(m.Payload, []byte("good")) })
				if got := p.Decoder.Stats().Missing; got != c.missing || len(good) != c.readings {
					t.Errorf("%d are missing, and there are %d good readings", got, len(good))
				}
			})
		})
	}
}

func TestADuplicateBirthIsNoGap(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		p.send("NDATA/n", seq(2), changed(1, 5))
		p.send("NBIRTH/n", seq(0), bdSeq(7), declared("a", 1, 1))
		p.take()
		p.send("DDATA/n/d", seq(3), changed(2, 6))
		pass(time.Minute)
		p.want("n/d/b 6")
		p.wantLosses("")
	})
}

func TestAfterAGapDataThatContradictsTheBirthEndsItsAliases(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		p.send("DDATA/n/d", seq(3), changed(2, 5), aMetric(aliased(2), aDouble(1)))
		p.send("NDATA/n", seq(4), changed(1, 6))
		p.want("n/a 6", "n/d/b bad")
		p.wantLosses("sparkplug lost missing 1; sparkplug set_aside rejected 1")
	})
}

func TestAliasesSurviveAPowerCutAndSoDoesTheBdSeq(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		p = p.cut()
		p.send("DDATA/n/d", seq(77), changed(2, 0xFFFFFFFF))
		p.send("NDEATH/n", bdSeq(6))
		pass(time.Minute)
		p.want("n/d/b -1")
		p.send("NDEATH/n", bdSeq(7))
		p.want("n/a bad", "n/bdSeq bad", "n/d/b bad")
		p.wantLosses("")
	})
}

func TestAfterAStartTheDeathOfAMissedBirthCounts(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		p.send("NDEATH/n", bdSeq(8))
		p.want()
		p = p.restart()
		p.send("NDATA/n", seq(40), changed(1, 5))
		p.send("NDEATH/n", bdSeq(8))
		p.want("n/a 5", "n/a bad", "n/bdSeq bad", "n/d/b bad")
	})
}

func TestAnAckCoversAliasesAndReadings(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		readings := p.AddStream(stream.Options{Name: "readings", Filters: []string{"plant/g/n/z"}})
		p.born()
		for i := range uint64(2 * tableAllowance.burst) { // after which a birth with no ack would be stored later
			p.send("NBIRTH/n", seq(0), declared("y", i, 0))
		}
		p.post(router.AtLeastOnce, "NBIRTH/n", seq(0), declared("z", 1, 3))
		p.post(router.AtLeastOnce, "NDATA/n", seq(1), changed(1, 4))
		if got := p.Stored(readings); len(got) != 2 {
			t.Errorf("%d readings are on flash", len(got))
		}
		p = p.cut()
		p.send("NDATA/n", seq(5), changed(1, 5))
		p.send("DDATA/n/d", seq(6), changed(2, 0))
		p.want("n/z 5")
		p.wantDeadLetters("lacks the present birth")
	})
}

func TestTheWriteBudgetHoldsAnAckNoLongerForItsReadings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := openPlant(t, accesstest.Options{Pacing: time.Minute}, defaults())
		readings := p.AddStream(stream.Options{Name: "readings", Filters: []string{"plant/#"}})
		p.Start(defaults())
		began := time.Now()
		for i := range 3 {
			p.post(router.AtLeastOnce, "NDATA/n", seq(i), declared("a", 1, 1))
		}
		if took, got := time.Since(began), p.Stored(readings); took > 100*time.Millisecond || len(got) != 3 {
			t.Errorf("after %v, %d readings are on flash", took, len(got))
		}
	})
}

func TestSendersWaitForTheDecodingAndSubscribersDoNot(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		_, err := p.Router().Bind(p, "spBv1.0/g/NDATA/n", nil)
		p.must(err)
		p.pause()
		var senders sync.WaitGroup
		senders.Go(func() {
			p.post(router.AtMostOnce, "NDATA/n", seq(2), changed(1, 5))
			p.post(router.AtMostOnce, "NDATA/n", seq(3), changed(1, 6), text(5, strings.Repeat("x", aheadBytes)))
			p.post(router.AtMostOnce, "NDATA/n", seq(4), changed(1, 7))
		})
		synctest.Wait()
		p.want("spBv1.0/g/NDATA/n", "spBv1.0/g/NDATA/n")
		p.Router().Hold()() // a reload does not wait for them
		p.Start(defaults())
		senders.Wait()
		synctest.Wait()
		p.want("n/a 5", "n/a 6", "n/a 7", "spBv1.0/g/NDATA/n")
	})
}

func TestANodeThatDoesNotReturnAfterAStartGoesBadOnce(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		p = p.cut()
		pass(returnWithin + 2*time.Second)
		p.want("n/a bad", "n/bdSeq bad", "n/d/b bad")
		p = p.restart()
		pass(time.Minute)
		p.send("NDATA/n", seq(9), changed(1, 5))
		p.want("n/a 5")
	})
}

func TestABirthThatCannotBeDecodedEndsTheLast(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		p.send("NBIRTH/n", declared("z", 1, 1)[:4])
		p.want("n/a bad", "n/bdSeq bad")
		for _, p := range []*plant{p.cut(), p} {
			p.send("NDATA/n", changed(1, 0))
			p.send("DDATA/n/d", changed(2, 0))
			p.want()
		}
		if got := p.certificate("NBIRTH/n"); got != nil {
			t.Errorf("the certificate is still %q", got)
		}
	})
}

func TestABirthThatFailsToBeStoredIsStoredLater(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		p.Disk.OnSync(func(string) error { return errors.New("a bad card") })
		p.send("NBIRTH/n", seq(0), declared("z", 1, 1))
		p.send("NDATA/n", seq(1), changed(1, 2))
		p.want("n/a bad", "n/bdSeq bad", "n/z 1", "n/z 2")
		p.Disk.OnSync(nil)
		pass(2 * time.Minute)
		p = p.cut()
		p.send("NDATA/n", seq(2), changed(1, 3))
		p.want("n/z 3")
	})
}

func TestDataWritesNothingAndALoopOfBirthsLittle(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		before := p.controlRecords()
		for i := range 300 {
			p.send("DDATA/n/d", seq(2+i), changed(2, uint64(i)))
			pass(100 * time.Millisecond)
		}
		if got := p.controlRecords() - before; got != 0 {
			t.Fatalf("data made %d writes", got)
		}
		var last []byte
		for i := range uint64(1000) {
			last = slices.Concat(seq(0), bdSeq(i%256), declared(fmt.Sprint("m", i), 1, i))
			p.send("NBIRTH/n", last)
			pass(10 * time.Millisecond)
		}
		if got := p.controlRecords() - before; got > 30 {
			t.Fatalf("1000 births made %d writes", got)
		}
		early := p.cut()
		early.send("NDATA/n", changed(1, 0))
		early.want()
		pass(10 * time.Second)
		if got := p.certificate("NBIRTH/n"); !bytes.Equal(got, last) {
			t.Errorf("the certificate is %q", got)
		}
		pass(11 * time.Minute)
		p = p.cut()
		p.send("NDATA/n", changed(1, 0))
		p.want("n/m999 0")
	})
}

func TestReadingsReachSubscribersAtOnceWhenAStreamOrTheDiskIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := openPlant(t, accesstest.Options{FullWait: time.Minute}, defaults())
		p.AddStream(stream.Options{Name: "full", Filters: []string{"plant/g/n/a"}, MaxBytes: 64 << 10, Readers: []stream.Reader{{Name: "away"}}})
		roomy := p.AddStream(stream.Options{Name: "roomy", Filters: []string{"plant/g/n/b"}})
		p.Start(defaults())
		for i := range 2000 {
			p.post(router.AtLeastOnce, "NDATA/n", seq(i), aMetric(named("a"), typed(17), text(16, accesstest.Noise(i, 500))), declared("b", 2, uint64(i)))
			if i%100 == 99 {
				synctest.Wait()
				p.must(p.Storage().Store.Flush())
			}
		}
		lost := p.Decoder.Stats().NotStored
		if got, kept := len(p.take()), len(p.Stored(roomy)); got != 4000 || kept != 2000 || lost == 0 {
			t.Fatalf("the subscriber has %d and the other Stream %d, and %d are lost", got, kept, lost)
		}
		p.wantLosses(fmt.Sprint("stream full lost no_room ", lost))

		p.Disk.SetSize(1)
		pass(time.Minute)
		p.post(router.AtLeastOnce, "NBIRTH/m", declared("a", 1, 1))
		p.post(router.AtLeastOnce, "NDATA/m", changed(1, 2))
		synctest.Wait()
		p.want("m/a 1", "m/a 2")
	})
}

func TestAQueueThatOverflowsCountsItsLossesAndKeepsNoOldAliases(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.born()
		p.pause()
		memory := p.Storage().Memory
		memory.Resize(16 << 20)
		padding := text(5, strings.Repeat("x", int(memory.Ceiling(budget.Messages))))
		gone, leave := context.WithCancel(p.t.Context())
		leave()
		post := func(topic string, parts ...[]byte) {
			_, err := p.Router().Publish(gone, &router.Publish{Messages: []*router.Message{{Topic: "spBv1.0/g/" + topic, Payload: slices.Concat(parts...)}}})
			p.must(err)
		}
		post("NDATA/n", seq(2), changed(1, 4))
		post("NDATA/n", seq(3), padding)
		post("NDATA/n", seq(4), changed(1, 5))
		post("DBIRTH/n/d", seq(5), declared("z", 2, 0), padding)
		post("DDATA/n/d", seq(6), changed(2, 0))
		p.Start(defaults())
		synctest.Wait()
		p.want("n/a 4", "n/a 5", "n/a bad", "n/bdSeq bad", "n/d/b bad")
		p.wantLosses("sparkplug lost no_memory 2; sparkplug set_aside rejected 1")
	})
}

func TestStateIsCappedAndOfflineNodesGiveWay(t *testing.T) {
	o := defaults()
	o.MaxStateBytes = 64 << 10
	inPlant(t, o, func(p *plant) {
		for i := range 100 {
			p.send(fmt.Sprint("NBIRTH/gone", i), declared("a", 1, 1))
			p.send(fmt.Sprint("NDEATH/gone", i))
		}
		p.wantLosses("")
		for i := range 100 {
			p.send(fmt.Sprint("NBIRTH/", i), declared("a", 1, 1))
		}
		s := p.Decoder.Stats()
		if s.StateBytes > o.MaxStateBytes || !s.StateFull || s.Nodes < 30 || s.Nodes+int(s.DeadLetters) != 100 {
			t.Fatalf("%+v", s)
		}
		if p.certificate("NBIRTH/gone0") != nil {
			t.Error("a node that was forgotten has a certificate")
		}
		if again := p.restart().Decoder.Stats(); again.Nodes != s.Nodes || again.StateBytes > s.StateBytes {
			t.Errorf("%+v after a restart", again)
		}
	})
}

func TestABirthOfTenThousandMetrics(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		var metrics [][]byte
		for i := range uint64(10000) {
			metrics = append(metrics, declared(fmt.Sprint("Line/Station/Tag", i), i, i))
		}
		p.send("NBIRTH/n", metrics...)
		if got := len(p.take()); got != 10000 {
			t.Fatalf("%d readings", got)
		}
		p = p.cut()
		p.send("NDATA/n", changed(9999, 1))
		p.want("n/Line/Station/Tag9999 1")
	})
}

func TestCertificatesAreTheGatewaysOwn(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		all := p.AddStream(stream.Options{Name: "all", Filters: []string{"#"}})
		p.born()
		if got := p.certificate("DBIRTH/n/d"); !bytes.Equal(got, append(seq(1), declared("b", 2, 2)...)) || p.certificate("NBIRTH/n") == nil {
			t.Errorf("the certificate is %q", got)
		}
		if got := p.Stored(all); len(got) != 5 {
			t.Errorf("two births with three metrics are stored as %d messages", len(got))
		}
		if err := p.Try(&router.Message{Topic: "$sparkplug/certificates/spBv1.0/g/NBIRTH/n"}); !errors.Is(err, access.ErrDenied) {
			t.Errorf("a client's certificate: %v", err)
		}
	})
}

func TestNoReadingStaysGoodWhereNoneWillFollow(t *testing.T) {
	o := defaults()
	o.Retain = true
	inPlant(t, o, func(p *plant) {
		p.born()
		o.Retain = false
		p.Start(o)
		if got := p.retained("plant/g/n/a"); got != nil {
			t.Errorf("%s is still retained", got)
		}
		o.To = "moved/{name}"
		p.Start(o)
		p.send("NDATA/n", seq(2), changed(1, 5))
		p.want("moved/a 5", "n/a bad", "n/bdSeq bad", "n/d/b bad")

		p.close()
		Tidy(p.Storage(), "", func(string) *namespace.Namespace { return p.Gateway.Namespace })
		p.want("moved/a bad", "moved/bdSeq bad")
		facts, err := p.Storage().Control.Scan(keyPrefix)
		if used := p.Storage().Memory.Used(budget.Messages); err != nil || len(facts) > 0 || p.certificate("NBIRTH/n") != nil || used != 0 {
			t.Errorf("%q and %d bytes are left: %v", facts, used, err)
		}
	})
}
