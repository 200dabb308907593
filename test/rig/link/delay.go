package link

import (
	"bytes"
	"io"
	"time"
)

// maxOnTheWay caps the writes that a delay holds. It is far more than any test's link carries in a round trip.
const maxOnTheWay = 1024

// A delay passes each write on late, and in order.
type delay struct {
	flow   *flow
	by     time.Duration
	onward chan delayedWrite
}

type delayedWrite struct {
	data []byte
	due  time.Time
}

func (l *Link) delayed(f *flow, to io.Writer) io.Writer {
	d := &delay{flow: f, by: time.Duration(l.oneWay.Load())}
	if d.by == 0 {
		return to
	}
	d.onward = make(chan delayedWrite, maxOnTheWay)
	l.workers.Go(func() {
		for {
			select {
			case p := <-d.onward:
				time.Sleep(time.Until(p.due))
				if _, err := to.Write(p.data); err != nil {
					f.end()
				}
			case <-f.ctx.Done():
				return
			}
		}
	})
	return d
}

func (d *delay) Write(p []byte) (int, error) {
	select {
	case d.onward <- delayedWrite{bytes.Clone(p), time.Now().Add(d.by)}:
		return len(p), nil
	case <-d.flow.ctx.Done():
		return 0, io.ErrClosedPipe
	}
}
