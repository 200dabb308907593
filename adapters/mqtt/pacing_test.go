package mqtt

import (
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/wal/pace"
)

func TestAClientThatWaitsForItsAcksIsNotHeldAndIsNamed(t *testing.T) {
	for name, publish := range map[string]func(*peer){
		"QoS 1":   func(p *peer) { p.publish("kept/a", "1", 1) },
		"QoS 2":   func(p *peer) { p.publish("kept/a", "1", 2) },
		"batches": func(p *peer) { p.publish("$batch", `[{"topic":"kept/a","payload":"1"}]`, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := startWith(t, accesstest.Options{Pacing: time.Hour}, nil)
			p := r.connect(v5, "press", persistent)
			before := r.Storage().Store.ForcedCommits().Senders
			for range 40 {
				publish(p)
			}
			r.WantForcedBy(pace.Who{Name: "press", Protocol: "MQTT 5", Namespace: "default", Address: "127.0.0.1"})
			want(t, "commits forced by nobody", unnamed(r.Storage().Store.ForcedCommits().Senders) < unnamed(before)+10, true)
		})
	}
}

func unnamed(senders []pace.Forced) uint64 {
	for _, f := range senders {
		if f.Who == (pace.Who{}) {
			return f.Commits
		}
	}
	return 0
}
