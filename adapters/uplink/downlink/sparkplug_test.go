package downlink

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestKeyOfASparkplugNodeStandsForItsTopic(t *testing.T) {
	const birth = "spBv1.0/plant/NBIRTH/edge"
	for to, want := range map[string][2]string{"{key}": {birth, ""}, "remote/{key}": {"remote/" + birth, birth}} {
		t.Run(to, func(t *testing.T) {
			r := newRig(t, 1)
			r.to = to
			r.write([]*kgo.Record{{Key: []byte("plant/edge"), Headers: headers("sluice-topic", birth), Value: []byte("born")}})
			r.start()
			r.want("born")
			if m := r.messages()[0]; [2]string{m.Topic, string(m.Key)} != want {
				t.Errorf("%s gives the Topic %s and the key %q", to, m.Topic, m.Key)
			}
		})
	}
}
