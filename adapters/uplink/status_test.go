package uplink

import (
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

func TestBacklogBytesAreThoseToSendHoweverTheyAreStored(t *testing.T) {
	const records, size = 400, 4 << 10
	for name, head := range map[string]string{"of one size": strings.Repeat("x", size), "behind a large one": strings.Repeat("x", 64*size)} {
		g := accesstest.Start(t, accesstest.Options{})
		log := g.AddStream(stream.Options{Name: "s", Filters: []string{"t"}}).Shards()[0]
		g.Send("t", head)
		for range records - 1 {
			g.Send("t", head[:size])
		}
		page := wal.Page{MaxBytes: 16 << 10}
		must(t, log.Read(0, &page))
		if got := backlogBytes(log, &page); got < records*size || got > 2*records*size {
			t.Errorf("%s: %d bytes, for %d records of %d", name, got, records, size)
		}
	}
}
