package table_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
)

func TestDeadRecordsDoNotPileUpForBeingCompressed(t *testing.T) {
	t.Parallel()
	const rows, rewrites = 400, 16
	r, want := start(t, ""), map[string]string{}
	for pass := range rewrites {
		if pass == rewrites/2 {
			r = r.restart() // after which the dead records are known only by their count
			r.bothHold(want)
		}
		for from := 0; from < rows; from += 25 {
			var batch []*router.Message
			for row := from; row < from+25; row++ {
				name := fmt.Sprint("t/", row)
				want[name] = accesstest.Noise(pass*rows+row, 400) + strings.Repeat(" ", 3600)
				batch = append(batch, value(name, want[name]))
			}
			r.put(batch...)
		}
	}
	r.bothHold(want)
	r.Until("a rebuild would read few records", func() bool { return r.state.Shards()[0].Bounds().Len() < 4*rows })
}
