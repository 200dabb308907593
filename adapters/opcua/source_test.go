package opcua

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
	"github.com/sluice-mq/sluice/adapters/source"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
)

// A plant is a source on a fake, whose points p0, p1 and so on start with their own numbers.
type plant struct {
	*fake
	gateway *accesstest.Gateway
	stream  *stream.Stream
	source  *source.Source
	stop    func()
	options Options
}

func pointsOf(f *fake, count int) (points []Point) {
	for i := range count {
		name := fmt.Sprint("p", i)
		points = append(points, Point{name, orPanic(ParseNode("nsu=urn:plant;s=" + name))})
		f.values["ns=1;s="+name] = int32(i)
	}
	return points
}

func startPlant(t *testing.T, count int, change func(*fake, *Options, *source.Options)) *plant {
	g := accesstest.Start(t, accesstest.Options{})
	p := &plant{gateway: g, stream: g.AddStream(stream.Options{Name: "s", Filters: []string{"#"}, MaxBytes: 8 << 20})}
	shared := source.Options{Kind: "opcua", Name: "oven", Handle: g.Trusted(), ChangesOnly: true}
	var o Options
	p.fake = startFake(t, func(f *fake) {
		o = Options{Connection: f.connection(), Points: pointsOf(f, count), Interval: 100 * time.Millisecond, TimeScale: 100}
		if change != nil {
			change(f, &o, &shared)
		}
	})
	for _, point := range o.Points {
		shared.Points = append(shared.Points, source.Point{Name: point.Name, Topic: point.Name})
	}
	p.source = source.New(shared)
	t.Cleanup(p.source.Close)
	p.options, p.stop = o, Start(o, p.source)
	t.Cleanup(p.stop)
	return p
}

// readings lists those of a point, as in "1 bad 2".
func (p *plant) readings(point string) string {
	_ = p.gateway.Storage().Store.Flush()
	var all []string
	for _, m := range p.gateway.Stored(p.stream) {
		var r struct{ Value json.RawMessage }
		if m.Topic == point && json.Unmarshal(m.Payload, &r) == nil {
			all = append(all, strings.Replace(string(r.Value), "null", "bad", 1))
		}
	}
	return strings.Join(all, " ")
}

func (p *plant) await(point, want string) {
	p.t.Helper()
	defer func() {
		if p.t.Failed() {
			p.t.Logf("%s has %q, and the status is %+v", point, p.readings(point), p.source.Status())
		}
	}()
	awaitThat(p.t, point+" has "+want, func() bool { return p.readings(point) == want })
}

func TestChangesArePublishedAndAcknowledgedAndTheSessionIsClosed(t *testing.T) {
	p := startPlant(t, 2, nil)
	p.await("p1", "1")
	p.notify(changeOf(1, int32(7), ua.StatusGood))
	p.notify(changeOf(99, int32(8), ua.StatusGood))
	p.notify(changeOf(1, int32(9), ua.StatusBadSensorFailure))
	p.await("p1", "1 7 bad")
	if s := p.source.Status(); s.State != link.Up || s.FirstBad != "p1: BadSensorFailure" {
		t.Errorf("%+v", s)
	}
	awaitThat(t, "each message is acknowledged once", func() bool {
		var acks []uint32
		for _, r := range requestsOf[*ua.PublishRequest](p.fake) {
			for _, ack := range r.SubscriptionAcknowledgements {
				acks = append(acks, ack.SequenceNumber)
			}
		}
		return slices.Equal(acks, []uint32{1, 2, 3, 4})
	})
	p.stop()
	awaitThat(t, "the session is closed", func() bool { return len(requestsOf[*ua.CloseSessionRequest](p.fake)) == 1 })
	p.await("p0", "0")
}

func TestAnOverflowIsCounted(t *testing.T) {
	p := startPlant(t, 1, nil)
	p.await("p0", "0")
	p.notify(changeOf(0, int32(5), 0x480))
	p.await("p0", "0 5")
	p.gateway.AwaitLosses("opcua oven lost missing 1")
}

func TestASkippedMessageIsAskedForAgainAndPublishedOnceInItsPlace(t *testing.T) {
	p := startPlant(t, 1, nil)
	p.await("p0", "0")
	p.with(func() {
		sub := p.subscriptions[0]
		late := sub.message(changeOf(0, int32(1), ua.StatusGood))
		p.push(sub.message(changeOf(0, int32(2), ua.StatusGood)))
		p.push(late)
		sub.message(changeOf(0, int32(3), ua.StatusGood))
		p.push(faultOf(ua.StatusBadResponseTooLarge))
		p.push(sub.message(nil))
	})
	p.await("p0", "0 1 2 3")
	if got := p.gateway.Losses(); got != "" {
		t.Error(got)
	}
}

func TestAMessageThatComesAfterTwoGapsIsNotPublishedAgain(t *testing.T) {
	p := startPlant(t, 1, nil)
	p.await("p0", "0")
	p.with(func() {
		var messages []ua.Response
		for i := range int32(5) {
			messages = append(messages, p.subscriptions[0].message(changeOf(0, i+1, ua.StatusGood)))
		}
		for _, i := range []int{1, 3, 0, 2, 4} {
			p.push(messages[i])
		}
	})
	awaitThat(t, "the last has come", func() bool { return strings.HasSuffix(p.readings("p0"), "5") })
	if got := p.readings("p0"); got != "0 1 2 3 4 5" {
		t.Error(got)
	}
}

func TestAfterALostMessageEachPointHasItsPresentValue(t *testing.T) {
	for _, lost := range []uint32{1, 1000} {
		p := startPlant(t, 2, nil)
		p.await("p0", "0")
		p.with(func() {
			p.values["ns=1;s=p0"] = 5
			p.subscriptions[0].last += lost
		})
		p.notify(changeOf(1, int32(6), ua.StatusGood))
		p.await("p0", "0 5")
		p.await("p1", "1 6")
		p.gateway.AwaitLosses(fmt.Sprint("opcua oven lost missing ", lost))
	}
}

func TestASubscriptionThatEndsIsMadeAnewUnderTheNewIndex(t *testing.T) {
	for name, end := range map[string]func(*plant){
		"a status change": func(p *plant) {
			p.push(p.subscriptions[0].message(&ua.StatusChangeNotification{Status: ua.StatusBadTimeout, DiagnosticInfo: &ua.DiagnosticInfo{}}))
		},
		"a lost session": func(p *plant) { p.push(faultOf(ua.StatusBadSessionIDInvalid)) },
		"a restart":      func(p *plant) { p.conn.Close() },
		"a huge message": func(p *plant) { p.push(p.subscriptions[0].message(changeOf(0, make([]byte, 4<<20), ua.StatusGood))) },
	} {
		t.Run(name, func(t *testing.T) {
			p := startPlant(t, 1, nil)
			p.await("p0", "0")
			p.with(func() {
				p.namespaces, p.values["ns=2;s=p0"] = slices.Insert(p.namespaces, 1, "urn:other"), 5
				end(p)
			})
			p.await("p0", "0 bad 5")
		})
	}
}

func TestAPointByIndexReadsNoOtherVariableAfterItsNamespaceMoved(t *testing.T) {
	for name, after := range map[string]struct {
		change func(*plant)
		want   string
	}{
		"within a session": {func(p *plant) { p.notify(changeOf(0, nil, ua.StatusBadNodeIDUnknown)) }, "0 bad 5"},
		"across a restart": {
			func(p *plant) {
				p.stop()
				p.t.Cleanup(Start(p.options, p.source))
			}, "0 5",
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := startPlant(t, 1, func(_ *fake, o *Options, _ *source.Options) { o.Points[0].Node = orPanic(ParseNode("ns=1;s=p0")) })
			p.await("p0", "0")
			p.with(func() {
				p.namespaces, p.values["ns=1;s=p0"], p.values["ns=2;s=p0"] = slices.Insert(p.namespaces, 1, "urn:other"), 666, 5
			})
			after.change(p)
			awaitThat(t, "it has a value", func() bool { return len(strings.Fields(p.readings("p0"))) == len(strings.Fields(after.want)) })
			if got := p.readings("p0"); got != after.want {
				t.Error(got)
			}
			wantPart(t, p.source.Status().Warning, `replace "ns=1;" with "nsu=urn:plant;"`)
		})
	}
}

func TestAServerThatHangsIsGivenUp(t *testing.T) {
	f := startFake(t, func(f *fake) {
		f.fault = func(r ua.Request) ua.StatusCode {
			_, publishes := r.(*ua.PublishRequest)
			_, closes := r.(*ua.CloseSessionRequest)
			f.hung = (f.hung || publishes) && !closes
			return ua.StatusGood
		}
	})
	to := source.New(source.Options{Kind: "opcua", Name: "oven", Handle: accesstest.Start(t, accesstest.Options{}).Trusted(), Points: []source.Point{{Name: "p0", Topic: "p0"}}})
	defer to.Close()
	session := orPanic(Connect(t.Context(), f.connection()))
	defer session.Close()
	o := Options{Interval: 10 * time.Millisecond}
	f.with(func() { o.Points = pointsOf(f, 1) })
	s := newSubscriber(session, o, to, time.Hour)
	if err := s.maintain(t.Context()); err != nil {
		t.Fatal(err)
	}
	session.timeout = 100 * time.Millisecond // only now, as setting up must outwait any pause of the test
	wantPart(t, s.run(t.Context()).Error(), "does not answer")
}

func TestASubscriptionThatIsSilentWhileTheServerAnswersIsGivenUp(t *testing.T) {
	f := startFake(t, nil)
	session := orPanic(Connect(t.Context(), f.connection()))
	defer session.Close()
	s := &subscriber{session: session, subscriptions: []*subscription{{keepAlive: time.Second, heard: time.Now().Add(-time.Hour)}}}
	if err := s.checkAlive(t.Context()); err != nil {
		t.Fatal("after what may have been a pause of the gateway:", err)
	}
	wantPart(t, fmt.Sprint(s.checkAlive(t.Context())), "subscription has stopped")
}

func TestAnUnknownNodeIsOneBadPointUntilItIsThere(t *testing.T) {
	p := startPlant(t, 3, func(f *fake, o *Options, _ *source.Options) {
		delete(f.values, "ns=1;s=p1")
		o.Points[2].Node = orPanic(ParseNode("nsu=urn:later;i=7"))
	})
	awaitThat(t, "it was tried again", func() bool { return len(requestsOf[*ua.CreateMonitoredItemsRequest](p.fake)) > 2 })
	p.with(func() {
		p.namespaces, p.values["ns=1;s=p1"], p.values["ns=2;i=7"] = append(p.namespaces, "urn:later"), 5, 6
	})
	p.await("p1", "bad 5")
	p.await("p2", "bad 6")

	p.notify(changeOf(1, nil, ua.StatusBadNodeIDUnknown))
	p.await("p1", "bad 5 bad 5")
	p.await("p0", "0")
}

func TestPointsAreSpreadOverWhatTheServerAllows(t *testing.T) {
	p := startPlant(t, 30, func(f *fake, _ *Options, _ *source.Options) { f.perCall, f.perSubscription, f.inAll = 4, 7, 25 })
	for i := range 25 {
		p.await(fmt.Sprint("p", i), fmt.Sprint(i))
	}
	p.await("p29", "bad")
	wantPart(t, p.source.Status().FirstBad, "p25: BadTooManyMonitoredItems")
	p.with(func() { p.inAll = 0 })
	p.await("p29", "bad 29")
	if got := len(requestsOf[*ua.CreateSubscriptionRequest](p.fake)); got != 5 {
		t.Errorf("it made %d subscriptions", got)
	}
}

func TestManyPointsGoInSeveralChunks(t *testing.T) {
	p := startPlant(t, 1200, nil)
	awaitThat(t, "all have a value", func() bool { return p.source.Status().Published == 1200 })
	p.await("p1199", "1199")
}

func TestAServerThatTakesOnePublishRequestAtATime(t *testing.T) {
	p := startPlant(t, 1, func(f *fake, _ *Options, _ *source.Options) {
		f.fault = func(r ua.Request) ua.StatusCode {
			if _, ok := r.(*ua.PublishRequest); ok && len(f.conn.waiting) > 0 {
				return ua.StatusBadTooManyPublishRequests
			}
			return ua.StatusGood
		}
	})
	want := "0"
	for i := range int32(5) {
		p.await("p0", want)
		p.notify(changeOf(0, i+1, ua.StatusGood))
		want += fmt.Sprint(" ", i+1)
	}
	p.await("p0", want)
}

func TestTheChannelIsRenewedWithNoValueLost(t *testing.T) {
	p := startPlant(t, 1, func(f *fake, _ *Options, _ *source.Options) { f.lifetime = 100 })
	want := "0"
	for i, renewals := range []int{1, 2, 6} {
		p.await("p0", want)
		awaitThat(t, "it is renewed", func() bool { return len(requestsOf[*ua.OpenSecureChannelRequest](p.fake)) >= 2+renewals })
		p.notify(changeOf(0, int32(i+1), ua.StatusGood))
		want += fmt.Sprint(" ", i+1)
	}
	p.await("p0", want)
}

func TestAnUnchangedValueIsRepeatedOnlyWhenTheServerHasNoMore(t *testing.T) {
	p := startPlant(t, 2, func(_ *fake, _ *Options, o *source.Options) { o.MaxSilence = time.Nanosecond })
	p.await("p0", "0 0")
	p.with(func() {
		first := p.subscriptions[0].message(changeOf(1, int32(7), ua.StatusGood))
		first.MoreNotifications = true
		p.push(first)
	})
	p.await("p1", "1 1 7")
	p.notify(changeOf(0, int32(5), ua.StatusGood))
	p.notify(nil)
	p.await("p0", "0 0 5 5 5")
}

func TestAWrongPasswordIsTriedSeldom(t *testing.T) {
	f := startFake(t, func(f *fake) { f.fault = refuse[*ua.ActivateSessionRequest](ua.StatusBadUserAccessDenied) })
	c := f.connection()
	c.Username, c.Password = "line-1", "hunter2"
	_, err := Connect(t.Context(), c)
	r := &runner{link: link.New(link.Options{})}
	got := fmt.Sprint(r.delayAfter(err), r.delayAfter(err), r.delayAfter(err), r.delayAfter(err))
	if got != "1m0s 10m0s 35m0s 35m0s" || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("after %q it waits %s", err, got)
	}
}

func TestDoctorNamesBadPointsAndWhatTheServerGrants(t *testing.T) {
	f := startFake(t, nil)
	o := Options{Connection: f.connection(), Interval: 10 * time.Millisecond}
	f.with(func() {
		o.Points = pointsOf(f, 2)
		delete(f.values, "ns=1;s=p0")
	})
	got := fmt.Sprint(Diagnose(t.Context(), o))
	for _, want := range []string{"{login  ok anonymous", "{point p0 failed BadNodeIdUnknown correct", "1 of 2 have", "warning the server samples every 100ms"} {
		wantPart(t, got, want)
	}
	o.Trust = Trust{}
	steps := Diagnose(t.Context(), o)
	if last := steps[len(steps)-1]; last.Outcome != source.Failed || !strings.Contains(last.Remedy, "add server_fingerprint = ") {
		t.Errorf("%+v", last)
	}
}

func FuzzNotification(f *testing.F) {
	sub := &fakeSubscription{kept: map[uint32]*ua.NotificationMessage{}}
	f.Add(orPanic(ua.Encode(sub.message(changeOf(0, []string{"a"}, 0x480)).NotificationMessage)))
	f.Add(orPanic(ua.Encode(sub.message(&ua.StatusChangeNotification{DiagnosticInfo: &ua.DiagnosticInfo{}}).NotificationMessage)))
	g := accesstest.Start(f, accesstest.Options{})
	to := source.New(source.Options{Kind: "opcua", Name: "oven", Handle: g.Trusted(), Points: []source.Point{{Name: "p", Topic: "p"}}})
	f.Cleanup(to.Close)
	f.Fuzz(func(t *testing.T, message []byte) {
		s, sub := newSubscriber(&Session{}, Options{Points: make([]Point, 1)}, to, time.Hour), &subscription{}
		s.items[0].in = sub
		if err := s.takeMessage(sub, wire.NewReader(message)); err == nil && len(s.acks) != 1 {
			t.Error("it was taken, and not acknowledged")
		}
	})
}
