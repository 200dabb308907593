package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/xhit/go-str2duration/v2"

	"github.com/sluice-mq/sluice/daemon/operate"
)

// placeFlags name a place in a Stream.
type placeFlags struct {
	Shard  *int    `placeholder:"N" help:"Only this Shard."`
	Offset *uint64 `xor:"place" placeholder:"N" help:"From this offset; 0 is the oldest record."`
	Since  string  `xor:"place" placeholder:"TIME" help:"From a time, such as 2026-03-01T08:00:00Z, or from a while ago, such as 15m."`
	Last   *uint64 `xor:"place" short:"n" placeholder:"N" help:"From the last N records of each Shard; 0 is the end."`
}

func (f placeFlags) given() bool { return f.Offset != nil || f.Since != "" || f.Last != nil }

func (f placeFlags) place() (operate.Place, error) {
	place := operate.Place{Shard: f.Shard, Offset: f.Offset, Since: f.Since, Last: f.Last}
	if f.Offset != nil && *f.Offset == 0 {
		place.Offset = nil // the same in every Shard, so none need be named
	}
	var err error
	place.Since, err = parseTimeFlag("--since", f.Since)
	return place, err
}

// parseTimeFlag turns a flag's time, or its while ago, into a time for the API.
func parseTimeFlag(flag, text string) (string, error) {
	if _, err := time.Parse(time.RFC3339, text); err == nil || text == "" {
		return text, nil
	}
	ago, err := str2duration.ParseDuration(text)
	if err != nil {
		return "", fmt.Errorf("%s %q is neither a time with its zone, such as 2026-03-01T08:00:00Z, nor a while, such as 15m", flag, text)
	}
	return time.Now().Add(-ago).Format(time.RFC3339Nano), nil
}

type tailCommand struct {
	liveFlags
	Filter string `arg:"" optional:"" help:"The Topics to show, such as 'factory/+/temp'. The default is all."`
	Stream string `placeholder:"NAME" help:"Read this Stream, by default from its last 10 records, instead of live messages."`
	placeFlags
	NoFollow  bool   `help:"Stop at the Stream's end."`
	Namespace string `placeholder:"NAME" help:"The namespace, if not the default one."`
}

func (c tailCommand) Run(ctx context.Context, p Process) error {
	if c.Stream == "" {
		if c.given() || c.Shard != nil || c.NoFollow {
			return errors.New("live messages have no past and no end; name a --stream")
		}
		return c.messages(ctx, p, operate.TapPath, operate.Tap{Namespace: c.Namespace, Filter: cmp.Or(c.Filter, "#")})
	}
	if !c.given() {
		c.Last = new(uint64(10))
	}
	place, err := c.place()
	if err != nil {
		return err
	}
	read := operate.Read{Target: target(c.Namespace, c.Stream), Filter: c.Filter}
	return c.messages(ctx, p, operate.StreamRecordsPath, operate.StreamRead{Read: read, Place: place, Follow: !c.NoFollow})
}
