package operate

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// maxTapBytes caps what waits for a tap. What comes on top is counted as missed.
	maxTapBytes = 256 << 10
	// These space out the batches, so that a tap on a flood costs the line little.
	tapEvery                         = 20 * time.Millisecond
	tapBytesPerSecond, tapBurstBytes = 1 << 20, 4 << 20
)

// A Tap asks for live Messages.
type Tap struct {
	Namespace  string `json:"namespace,omitempty"`
	Filter     string `json:"filter"`
	MaxPayload int    `json:"max_payload,omitempty"`
}

type tap struct {
	maxPayload int
	wake       worker.Signal

	mu      sync.Mutex
	waiting []admin.Message
	bytes   int
}

func (*tap) Role(*router.Message) router.Role { return router.Subscriber }

func (*tap) Stage(*router.Publish, *router.Message, []*router.Binding) error { return nil }

func (t *tap) Deliver(m *router.Message, _ []*router.Binding) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bytes >= maxTapBytes {
		t.waiting[len(t.waiting)-1].Missed++ // since no later one may come to tell of it
		return
	}
	shown := admin.Show(m, t.maxPayload)
	t.waiting, t.bytes = append(t.waiting, shown), t.bytes+shown.Size()
	t.wake.Send()
}

func (t *tap) take() (batch []admin.Message, bytes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	batch, bytes, t.waiting, t.bytes = t.waiting, t.bytes, nil, 0
	return batch, bytes
}

func (r *Routes) tap(ctx context.Context, in Tap, send sender) error {
	n, err := r.namespace(in.Namespace)
	if err != nil {
		return err
	}
	t := &tap{maxPayload: in.MaxPayload, wake: worker.NewSignal()}
	b, err := access.Trusted(n).Bind(t, in.Filter, nil)
	if err != nil {
		return err
	}
	defer b.Remove()
	for pace := rate.NewLimiter(tapBytesPerSecond, tapBurstBytes); ; {
		batch, bytes := t.take()
		if err := send(batch); err != nil {
			return err
		}
		time.Sleep(tapEvery)
		if err := pace.WaitN(ctx, min(bytes, tapBurstBytes)); err != nil {
			return err
		}
		if !worker.Wait(ctx, t.wake) {
			return ctx.Err()
		}
	}
}
