package state

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/router/loss"
)

// Kafka keeps these for ever, so every later version must write the same keys and read the same values.
func TestStoredForm(t *testing.T) {
	const head = `{"version":1,"gateway":"line-1","uplink":"cloud","folder":"F","run":"R"`
	const where = `{"namespace":"default","stream":"telemetry","shard":2,"epoch":"00000000000000ab","first":10,"next":20`
	r := Range{"default", "telemetry", 2, 0xab, 10, 20}
	for _, c := range []struct {
		entry      Entry
		key, value string
	}{
		{Entry{}, "connected", ""},
		{
			Entry{Cursors: map[string][]Position{"default/telemetry": {{Epoch: 0xab, Offset: 15}}}},
			"cursors", `,"cursors":{"default/telemetry":[{"epoch":"00000000000000ab","offset":15}]}`,
		},
		{
			Entry{Bounds: &Bounds{Range: r, From: 12, Sent: 15, Topic: "t", ExactlyOnce: true, Marks: []Mark{{12, 99}}}},
			"bounds/default/telemetry/2/00000000000000ab/R",
			`,"bounds":` + where + `,"from":12,"sent":15,"topic":"t","exactly_once":true,"marks":[{"offset":12,"time":99}]}`,
		},
		{
			Entry{Gap: &Gap{Range: r, Cause: "set_aside", Detail: "why", Widened: true, Declared: 99}},
			"gap/default/telemetry/2/00000000000000ab/10-20",
			`,"gap":` + where + `,"cause":"set_aside","detail":"why","widened":true,"declared":99}`,
		},
		{
			Entry{Arrivals: &Arrivals{r, []Slot{{10, 20, 98, 99}}}},
			"arrivals/default/telemetry/2/00000000000000ab/10/R",
			`,"arrivals":` + where + `,"slots":[{"first":10,"next":20,"from":98,"to":99}]}`,
		},
		{Entry{Account: &Account{98, 99}}, "account/R", `,"account":{"started":98,"time":99}`},
		{
			Entry{Loss: &Loss{loss.Kind{Where: "stream a/b", Outcome: loss.Lost, Cause: loss.NoRoom}, "a", "b", "t", 98, 99, 5, 7}},
			"loss/stream%20a%2Fb/lost/no_room/5/R",
			`,"loss":{"where":"stream a/b","outcome":"lost","cause":"no_room","namespace":"a","stream":"b","topic":"t","first":98,"last":99,"before":5,"count":7}`,
		},
		{Entry{Stretch: &Stretch{98, 99, "unclean_stop"}}, "stretch/F/unclean_stop/98", `,"stretch":{"from":98,"to":99,"reason":"unclean_stop"}`},
	} {
		e := c.entry
		e.Version, e.Gateway, e.Uplink, e.Folder, e.Run = 1, "line-1", "cloud", "F", "R"
		record := e.Record("sluice.state", 0)
		if string(record.Key) != "line-1/cloud/"+c.key || string(record.Value) != head+c.value+"}" {
			t.Errorf("got %s = %s", record.Key, record.Value)
		}
		if got, err := Decode(record); err != nil || !cmp.Equal(e, got) {
			t.Errorf("%s came back as %+v, %v", c.key, got, err)
		}
	}
	if got := Partition("line-1", 50); got != 6 {
		t.Errorf("line-1 is in partition %d", got)
	}
}

func TestLaterVersionIsRefused(t *testing.T) {
	if _, err := Decode(&kgo.Record{Value: []byte(`{"version":2}`)}); err == nil || !strings.Contains(err.Error(), "version is 2") {
		t.Error(err)
	}
}
