package source_test

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/adapters/source"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
)

func TestAReadingsForm(t *testing.T) {
	at := time.UnixMilli(1700000000123)
	for _, c := range []struct {
		source.Reading
		want string
	}{
		{source.Reading{Value: 71.5, Quality: source.Good}, `{"value":71.5,"quality":"good","timestamp_ms":1700000000123}`},
		{source.Reading{Value: float32(0.1), Quality: source.Good}, `{"value":0.1,"quality":"good","timestamp_ms":1700000000123}`},
		{source.Reading{Value: uint64(math.MaxUint64), Quality: source.Good}, `{"value":18446744073709551615,"quality":"good","timestamp_ms":1700000000123}`},
		{source.Reading{Value: "a\"\n", Quality: source.Uncertain, Reason: "why"}, `{"value":"a\"\n","quality":"uncertain","timestamp_ms":1700000000123,"reason":"why"}`},
		{source.Reading{Value: 7, Quality: source.Bad, Reason: `"gone"`}, `{"value":null,"quality":"bad","timestamp_ms":1700000000123,"reason":"\"gone\""}`},
		{source.Reading{Value: math.NaN(), Quality: source.Good}, `{"value":null,"quality":"bad","timestamp_ms":1700000000123,"reason":"the value is NaN"}`},
		{source.Reading{Value: []float32{1, float32(math.Inf(-1))}, Quality: source.Good}, `{"value":null,"quality":"bad","timestamp_ms":1700000000123,"reason":"the value is -Inf"}`},
		{source.Reading{Value: "M\xfcller", Quality: source.Good}, `{"value":null,"quality":"bad","timestamp_ms":1700000000123,"reason":"the text is not UTF-8"}`},
	} {
		c.Time = at
		if got := string(c.Append(nil)); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

type rig struct {
	*source.Source
	t       *testing.T
	gateway *accesstest.Gateway
	stream  *stream.Stream
}

func start(t *testing.T, o source.Options) *rig {
	g := accesstest.Start(t, accesstest.Options{FullWait: time.Hour}) // which a Source must not wait out
	r := &rig{t: t, gateway: g, stream: g.AddStream(stream.Options{Name: "s", Filters: []string{"#"}, MaxBytes: 1 << 20})}
	o.Kind, o.Name, o.Handle = "modbus", "press", g.Trusted()
	for i := range o.Points {
		o.Points[i].Topic = o.Points[i].Name
	}
	r.Source = source.New(o)
	t.Cleanup(r.Close)
	return r
}

func (r *rig) read(point int, values ...any) {
	for _, v := range values {
		r.Publish(point, source.Reading{Value: v, Quality: source.Good})
	}
}

// stored lists the readings, as in "temp=1 temp=bad".
func (r *rig) stored() string {
	r.t.Helper()
	_ = r.gateway.Storage().Store.Flush()
	var all []string
	for _, m := range r.gateway.Stored(r.stream) {
		var reading struct {
			Value   json.RawMessage
			Quality source.Quality
		}
		if err := json.Unmarshal(m.Payload, &reading); err != nil {
			r.t.Fatal(err)
		}
		if reading.Quality == source.Bad {
			reading.Value = []byte("bad")
		}
		all = append(all, fmt.Sprintf("%s=%s", m.Topic, reading.Value))
	}
	return strings.Join(all, " ")
}

func (r *rig) expect(want string) {
	r.t.Helper()
	if got := r.stored(); got != want {
		r.t.Errorf("stored %q, want %q", got, want)
	}
}

func TestWhichReadingsArePublished(t *testing.T) {
	for name, c := range map[string]struct {
		point  source.Point
		values []any
		want   string
	}{
		"all by default":        {source.Point{}, []any{1, 1}, "p=1 p=1"},
		"changes":               {source.Point{OnChange: true}, []any{1, 1, 2, "a", "a", true}, `p=1 p=2 p="a" p=true`},
		"a slow drift":          {source.Point{OnChange: true, Deadband: 0.5}, []any{1.0, 1.2, 1.4, 1.6, 1.2, 1.1}, "p=1 p=1.6 p=1.1"},
		"just the deadband":     {source.Point{OnChange: true, Deadband: 0.1}, []any{0.2, 0.3, float32(0.4), 1000.1, 1000.2}, "p=0.2 p=0.3 p=0.4 p=1000.1 p=1000.2"},
		"long whole numbers":    {source.Point{OnChange: true, Deadband: 1}, []any{int64(1 << 60), int64(1<<60 + 1)}, "p=1152921504606846976 p=1152921504606846977"},
		"a value that goes bad": {source.Point{OnChange: true, Deadband: 5}, []any{1, math.NaN(), math.NaN(), 1}, "p=1 p=bad p=1"},
	} {
		t.Run(name, func(t *testing.T) {
			c.point.Name = "p"
			r := start(t, source.Options{Points: []source.Point{c.point}})
			r.read(0, c.values...)
			r.expect(c.want)
		})
	}
}

func TestAMachineThatStopsGivesOneBadReadingForEachPoint(t *testing.T) {
	r := start(t, source.Options{Points: []source.Point{{Name: "a", OnChange: true}, {Name: "b"}}, MaxSilence: time.Nanosecond})
	if s := r.Status(); s.State != source.Connecting || s.Error != "" {
		t.Errorf("at first: %+v", s)
	}
	r.SetUp()
	r.read(0, 1)
	r.Fail("no answer")
	r.Fail("refused")
	r.Confirm()
	r.expect("a=1 a=bad b=bad")
	if s := r.Status(); s.State != "down" || s.Error != "refused" || s.BadPoints != 2 {
		t.Errorf("while down: %+v", s)
	}
	r.SetUp()
	r.read(0, 1)
	r.expect("a=1 a=bad b=bad a=1")
	if s := r.Status(); s.State != "up" || s.BadPoints != 1 || s.FirstBad != "b: no answer" || s.Published != 4 {
		t.Errorf("when up again: %+v", s)
	}
}

func TestAnUnchangedValueIsRepeatedOnlyAfterMaxSilence(t *testing.T) {
	for silence, want := range map[time.Duration]string{time.Nanosecond: "a=1 a=2 a=2", time.Hour: "a=1"} {
		r := start(t, source.Options{Points: []source.Point{{Name: "a", OnChange: true, Deadband: 5}, {Name: "unread"}}, MaxSilence: silence})
		r.read(0, 1, 2)
		r.Confirm()
		r.expect(want)
	}
}

func TestAChangeThatFindsNoRoomIsALossAndIsStoredOnceThereIsRoom(t *testing.T) {
	r := start(t, source.Options{Points: []source.Point{{Name: "log"}, {Name: "door", OnChange: true}}})
	full := r.gateway.AddStream(stream.Options{Name: "full", Filters: []string{"#"}, MaxBytes: 1 << 20, Readers: []stream.Reader{{Name: "cloud"}}})
	r.gateway.CloseStream("s")
	r.stream = full
	for size := 64 << 10; size > 0; size /= 4 {
		for before := r.Status().NotStored; r.Status().NotStored == before; {
			r.read(0, []byte(accesstest.Noise(int(r.Status().Published), size)))
		}
	}
	open := []byte(accesstest.Noise(0, 400))
	r.read(1, open, open)
	lost := r.Status().NotStored
	r.gateway.AwaitLosses(fmt.Sprint("stream full lost no_room ", lost))
	if strings.Contains(r.stored(), "door=") {
		t.Fatal("the Stream was not full")
	}

	r.gateway.AddStream(stream.Options{Name: "full", Filters: []string{"#"}, MaxBytes: 8 << 20, Readers: []stream.Reader{{Name: "cloud"}}})
	r.gateway.Until("the door's value is stored", func() bool { return strings.Contains(r.stored(), "door=") })
	r.Close()
	if all := strings.Fields(r.stored()); slices.IndexFunc(all, func(s string) bool { return strings.HasPrefix(s, "door=") }) != len(all)-1 {
		t.Error("more than the door's value was stored again")
	}
	r.gateway.AwaitLosses(fmt.Sprint("stream full lost no_room ", lost))
}
