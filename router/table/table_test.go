package table_test

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal"
)

const maxBytes = 4 << 20

// A rig has the Table "state" on t/#, and keeps retained Messages.
type rig struct {
	*accesstest.Gateway
	t               *testing.T
	state, retained *table.Table
}

func start(t *testing.T, dir string) *rig {
	g := accesstest.Start(t, accesstest.Options{Dir: dir})
	retained, err := g.OpenRetained("wal", maxBytes)
	if err != nil {
		t.Fatal(err)
	}
	return &rig{g, t, g.AddTable(table.Options{Name: "state", Filters: []string{"t/#"}, MaxBytes: maxBytes}), retained}
}

func (r *rig) restart() *rig {
	r.Stop()
	return start(r.t, r.Dir)
}

func value(topic, payload string) *router.Message {
	return &router.Message{Topic: topic, Payload: []byte(payload), Retain: true}
}

func (r *rig) put(messages ...*router.Message) {
	r.t.Helper()
	if err := r.Try(messages...); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) read(filter string) *accesstest.Consumer {
	return r.Consume(0, func(o feed.Options) (feed.Feed, error) { return table.Read(r.Handle(""), "state", filter, o) })
}

func (r *rig) retainedRows(filter string) map[string]string {
	r.t.Helper()
	return r.Consume(0, func(o feed.Options) (feed.Feed, error) { return table.ReadRetained(r.Handle(""), filter, o) }).Rows()
}

// follow applies a reader's Deliveries to its rows, up to a change that it makes for the purpose.
func (r *rig) follow(c *accesstest.Consumer, rows map[string]string) map[string]string {
	r.t.Helper()
	r.Send("t/end", "")
	for {
		switch m := c.Take().Message; {
		case m.Topic == "t/end":
			return rows
		case len(m.Payload) == 0:
			delete(rows, m.Topic)
		default:
			rows[strings.Clone(m.Topic)] = string(m.Payload)
		}
	}
}

func (r *rig) bothHold(want map[string]string) {
	r.t.Helper()
	for name, got := range map[string]map[string]string{"retained": r.retainedRows("t/#"), "state": r.follow(r.read(""), map[string]string{})} {
		if !maps.Equal(got, want) {
			r.t.Fatalf("%s has %d rows, want %d:\n%.300s", name, len(got), len(want), fmt.Sprintf("%.20q", got))
		}
	}
}

// churn writes 10 MiB to one row.
func (r *rig) churn() (last string) {
	for i := range 100 {
		var batch []*router.Message
		for j := range 25 {
			last = accesstest.Padded(fmt.Sprint(i, j), 4096)
			batch = append(batch, value("t/hot", last))
		}
		r.put(batch...)
	}
	return last
}

func TestReaderGetsRowsAndThenChanges(t *testing.T) {
	r := start(t, "")
	r.put(value("t/b", "b1"), value("t/a", "a1"), value("t/b", "b2"), value("t/c", "c1"), value("t/c", ""))
	c, narrow := r.read(""), r.read("t/b")
	r.put(value("t/d", "d1"))
	if d := c.Expect("a1", "b2"); !d.Current || d.Offset != 2 {
		t.Errorf("a row: %+v", d)
	}
	narrow.Expect("b2")
	r.put(value("t/a", ""), value("t/b", "b3"))
	if d := c.Expect("d1", ""); d.Current || d.Message.Topic != "t/a" {
		t.Errorf("a deletion: %+v", d)
	}
	narrow.Expect("b3")
	r.Until("it counts 2 rows", func() bool { return r.state.Stats().Rows == 2 })
}

func TestKeyNamesTheRowExceptForRetainedMessages(t *testing.T) {
	r := start(t, "")
	for _, row := range [][3]string{{"t/a", "k1", "1"}, {"t/a", "k2", "2"}, {"t/b", "k1", "3"}} {
		m := value(row[0], row[2])
		m.Key = []byte(row[1])
		r.put(m)
	}
	c := r.read("")
	c.Expect("2", "3")
	c.ExpectNothing()
	if got := r.retainedRows("#"); !maps.Equal(got, map[string]string{"t/a": "2", "t/b": "3"}) {
		t.Error(got)
	}
}

func TestRetainedMessagesMatchAsLiveOnesDo(t *testing.T) {
	r := start(t, "")
	long := "a/" + strings.Repeat("x", 1000)
	for _, name := range []string{"a", "a/", "a/b", "a/b/c", "ab", "/a", "$x/a", long + "/1", long + "/2"} {
		r.put(value(name, "v"))
	}
	r.Send("a/z", "not retained")
	for filter, want := range map[string]int{
		"#": 8, "a": 1, "a/#": 6, "a/+": 2, "a/+/#": 5, "+": 2, "+/a": 1, "$x/#": 1, "b": 0, long + "/1": 1, long + "/+": 2, long: 0,
	} {
		if got := r.retainedRows(filter); len(got) != want {
			t.Errorf("%.20s matched %d, want %d", filter, len(got), want)
		}
	}
}

func TestRetainedFeedWaitsForAPublishThatIsNotYetSynced(t *testing.T) {
	r := start(t, "")
	if _, err := r.Handle("").Publish(t.Context(), &router.Publish{Messages: []*router.Message{value("a", "v")}}); err != nil {
		t.Fatal(err)
	}
	if got := r.retainedRows("a"); got["a"] != "v" {
		t.Error(got)
	}
}

func TestExpiredRowGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "")
		m := value("t/a", "new")
		m.Expires = r.Storage().Clock.Now() + 5e6
		r.put(value("t/a", "old"), m)
		r.bothHold(map[string]string{"t/a": "new"})
		time.Sleep(20 * time.Second)
		r.bothHold(nil)
		if r.retained.Stats().Rows != 0 {
			t.Errorf("%+v", r.retained.Stats())
		}
	})
}

func TestCompactionKeepsRowsAndASlowReaderCatchesUp(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	r.put(value("t/cold", "1"), value("t/doomed", "1"), value("t/changed", "1"))
	slow := r.read("")
	rows := r.follow(slow, map[string]string{})
	r.put(value("t/doomed", ""), value("t/changed", "2"))
	want := map[string]string{"t/cold": "1", "t/changed": "2", "t/hot": r.churn()}
	r.Until("it is compacted", func() bool { return r.state.Stats().Bytes < maxBytes/4 })
	for !maps.Equal(rows, want) {
		if m := slow.Take().Message; len(m.Payload) == 0 {
			delete(rows, m.Topic)
		} else {
			rows[strings.Clone(m.Topic)] = string(m.Payload)
		}
	}
	r.bothHold(want)
	r.restart().bothHold(want)
}

func TestFullTableRefusesNewRowsButNotChangesOrDeletions(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	big := accesstest.Noise(1, 16<<10)
	var err error
	rows := 0
	for ; err == nil; rows++ {
		err = r.Try(value(fmt.Sprint("t/", rows), big))
	}
	if !errors.Is(err, wal.ErrFull) || rows < 120 || rows > 129 {
		t.Fatalf("after %d rows: %v", rows, err)
	}
	for i := range 400 {
		r.put(value(fmt.Sprint("t/", i%100), big))
	}
	r.put(value("t/0", ""), value("t/1", ""))
	r.put(value("t/new", big))
	if s := r.state.Stats(); s.Bytes > maxBytes {
		t.Errorf("%+v", s)
	}
}

func TestPrefetchHoldsAReaderBack(t *testing.T) {
	r := start(t, "")
	r.put(value("t/a", "a"), value("t/b", "b"))
	c := r.Consume(1, func(o feed.Options) (feed.Feed, error) { return table.Read(r.Handle(""), "state", "", o) })
	d := c.Expect("a")
	c.ExpectNothing()
	c.Answer(d, feed.Ack)
	c.Expect("b")
}
