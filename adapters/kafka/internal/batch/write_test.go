package batch

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/router"
)

func TestMessageWithNoKeyHasItsTopicOrItsSparkplugNode(t *testing.T) {
	for name, want := range map[string]string{"a/b": "a/b", "spBv1.0/plant/DDATA/edge/press": "plant/edge"} {
		w := NewWriter(nil, 0, "")
		w.Add(1, 0, &router.Message{Topic: name})
		var got kmsg.Record
		if err := got.ReadFrom(w.buf[HeadBytes:]); err != nil || string(got.Key) != want {
			t.Errorf("%s has the key %q, %v", name, got.Key, err)
		}
	}
}
