package downlink

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestCommandThatNothingTakesIsLost(t *testing.T) {
	r := newRig(t, 1)
	r.to, r.stream.Filters = "press/{key}", []string{"press/1"}
	r.write([]*kgo.Record{
		{Topic: commands, Key: []byte("2"), Value: []byte("stop")},
		{Topic: commands, Key: []byte("1"), Value: []byte("start")},
	})
	r.start()
	r.await("both are published", func(s Status) bool { return s.Received == 2 })
	r.AwaitLosses("downlink cloud/" + commands + " lost no_destination 1")
}
