package daemon

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestRecordsOnAnotherMachineDoNotCountAsDisk(t *testing.T) {
	inCabinet(t, func(_ *testing.T, c *cabinet) {
		s := c.gateway.AddStream(stream.Options{Name: "far", Engine: "remote", Filters: []string{"far"}, MaxBytes: 1 << 30, Readers: cabinetStream.Readers})
		c.gateway.CloseStream(cabinetStream.Name)
		only[*outlook](c.d).sample()
		for range 600 {
			m := &router.Message{Topic: "far", Payload: make([]byte, 64<<10), QoS: router.AtLeastOnce}
			ticket, err := c.d.system(namespace.Default).Publish(t.Context(), &router.Publish{Messages: []*router.Message{m}})
			c.want("stored", errors.Join(err, ticket.Wait()), nil)
		}
		status := c.d.Status()
		status.Storage.FreeBytes = lowDiskBytes
		c.want("with a backlog, what is nearly full", c.d.nearlyFull(status), "")
		o := only[*outlook](c.d).estimate(status)
		c.want("the buffer is the Stream's cap", float64(*o.BufferSeconds)*o.BytesPerSecond > 900<<20, true)

		l := s.Shards()[0]
		s.Cursor("cloud").Advance(0, l.Position(l.Bounds().Next))
		status.Storage.FreeBytes = lowDiskBytes - 1
		c.want("with all sent, what is nearly full", c.d.nearlyFull(status), "the disk")
	})
}

func TestABuildRefusesAFolderWithAnEngineThatItLacks(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), func(v *wal.Volume) wal.Engine { return wal.NewSegmentEngine(v, wal.Preallocated(v, "mysql")) }, wal.Options{})
	core, log := new(Daemon), slog.New(slog.DiscardHandler)
	l := r.Shard("default/streams/rows/0")
	if _, err := core.engines(r.Volume(), log); err == nil || !strings.Contains(err.Error(), "default/streams/rows/0 on the mysql engine") {
		t.Errorf("with a Shard: %v", err)
	}
	r.Must(l.Delete())
	if _, err := core.engines(r.Volume(), log); err != nil {
		t.Errorf("once it is deleted: %v", err)
	}
}
