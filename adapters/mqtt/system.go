package mqtt

import (
	"context"
	"io"
	"runtime/metrics"
	"slices"
	"strconv"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/router/topic"
)

// The broker's figures are under the names that Mosquitto gives them. They act
// as retained Messages but come from memory, since each change would wear the flash.

const brokerPrefix = access.SystemPrefix + "broker/"

type figure struct{ topic, value string }

func (s *Server) figures(t *tenant) []figure {
	stats, sessions := s.NamespaceStats(t.namespace), t.sessions.Stats()
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	figures := []figure{
		{brokerPrefix + "version", "sluice version " + s.options.Version},
		{brokerPrefix + "uptime", strconv.Itoa(int(time.Since(s.started).Seconds())) + " seconds"},
	}
	add := func(value uint64, names ...string) {
		for _, name := range names {
			figures = append(figures, figure{brokerPrefix + name, strconv.FormatUint(value, 10)})
		}
	}
	add(uint64(stats.Clients), "clients/connected", "clients/active")
	add(uint64(sessions.Away), "clients/disconnected", "clients/inactive")
	add(uint64(stats.Clients+sessions.Away), "clients/total")
	add(uint64(stats.Peak), "clients/maximum")
	add(sessions.Expired, "clients/expired")
	add(uint64(sessions.Subscriptions), "subscriptions/count")
	add(stats.PacketsReceived, "messages/received")
	add(stats.PacketsSent, "messages/sent")
	add(stats.Received, "publish/messages/received")
	add(stats.Sent, "publish/messages/sent")
	add(sessions.Dropped, "publish/messages/dropped")
	add(stats.BytesReceived, "bytes/received")
	add(stats.BytesSent, "bytes/sent")
	add(uint64(sessions.Waiting), "messages/stored", "store/messages/count")
	add(uint64(sessions.Bytes), "store/messages/bytes")
	add(heap[0].Value.Uint64(), "heap/current")
	if retained := table.Retained(t.namespace); retained != nil {
		add(uint64(retained.Stats().Rows), "retained messages/count")
	}
	return figures
}

// publishFigures publishes those that have changed.
func (s *Server) publishFigures(ctx context.Context, _ bool) error {
	for _, t := range s.allTenants() {
		figures := s.figures(t)
		var p router.Publish
		for _, f := range figures {
			if !slices.Contains(t.published, f) {
				p.Messages = append(p.Messages, &router.Message{Topic: f.topic, Payload: []byte(f.value)})
			}
		}
		t.published = figures
		_, _ = access.System(t.namespace).Publish(ctx, &p) // live subscribers get it even if it is refused
	}
	return nil
}

// A systemFeed gives a new subscriber the present figures.
type systemFeed struct {
	conn    *conn
	filter  string
	figures []figure // nil until they are first asked for
}

func (f *systemFeed) Next(d *feed.Delivery) (bool, error) {
	if f.figures == nil {
		f.figures = f.conn.server.figures(f.conn.tenant)
	}
	for len(f.figures) > 0 {
		next := f.figures[0]
		f.figures = f.figures[1:]
		if topic.Match(f.filter, next.topic) && f.conn.handle.MayRead(next.topic) {
			d.Message = router.Message{Topic: next.topic, Payload: []byte(next.value)}
			return true, nil
		}
	}
	return false, io.EOF
}

func (*systemFeed) Settle(feed.Receipt, feed.Outcome) error { return nil }
func (*systemFeed) Close()                                  {}
