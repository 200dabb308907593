package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice-mq/sluice/daemon"
)

// forwardFlags choose among the forwards of a running daemon.
type forwardFlags struct {
	liveFlags
	Uplink string `placeholder:"NAME" help:"Only this uplink."`
	Stream string `placeholder:"NAME" help:"Only this Stream."`
}

func forwardLabel(f daemon.ForwardName) string {
	return fmt.Sprintf("uplink %s, Stream %s", f.Uplink, f.Stream)
}

// onlyForward returns the one forward that the flags leave.
func (c forwardFlags) onlyForward(ctx context.Context) (daemon.ForwardName, error) {
	forwards, err := c.forwards(ctx)
	if err != nil {
		return daemon.ForwardName{}, err
	} else if len(forwards) > 1 {
		return daemon.ForwardName{}, chooseAmong("there are several forwards", forwards)
	}
	return forwards[0], nil
}

// forwards returns at least one.
func (c forwardFlags) forwards(ctx context.Context) (chosen []daemon.ForwardName, err error) {
	status, err := c.status(ctx)
	if err != nil {
		return nil, err
	}
	var all []daemon.ForwardName
	for _, u := range status.Uplinks {
		for _, s := range u.Forwards {
			f := daemon.ForwardName{UplinkName: daemon.UplinkName{Uplink: u.Name}, Stream: s.Stream}
			all = append(all, f)
			if (c.Uplink == "" || c.Uplink == f.Uplink) && (c.Stream == "" || c.Stream == f.Stream) {
				chosen = append(chosen, f)
			}
		}
	}
	if len(all) == 0 {
		return nil, errors.New("the daemon forwards no Stream; add an uplink with a forward to its config")
	} else if len(chosen) == 0 {
		return nil, chooseAmong("there is no such forward", all)
	}
	return chosen, nil
}

func chooseAmong(why string, forwards []daemon.ForwardName) error {
	var b strings.Builder
	for _, f := range forwards {
		fmt.Fprintf(&b, "\n  --uplink %s --stream %s", f.Uplink, f.Stream)
	}
	return fmt.Errorf("%s; give one of:%s", why, b.String())
}
