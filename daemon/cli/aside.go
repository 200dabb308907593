package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/daemon"
)

// forwardFlags choose among the forwards of a running daemon.
type forwardFlags struct {
	liveFlags
	Uplink string `placeholder:"NAME" help:"Only this uplink."`
	Stream string `placeholder:"NAME" help:"Only this Stream."`
}

func forwardLabel(f daemon.AsideName) string {
	if f.Bridge != "" {
		return fmt.Sprintf("bridge %s, Stream %s", f.Bridge, f.Stream)
	}
	return fmt.Sprintf("uplink %s, Stream %s", f.Uplink, f.Stream)
}

// onlyForward takes what forwards returns, and insists on one.
func onlyForward(forwards []daemon.AsideName, err error) (daemon.AsideName, error) {
	if err != nil {
		return daemon.AsideName{}, err
	} else if len(forwards) > 1 {
		return daemon.AsideName{}, chooseAmong("there are several forwards", forwards)
	}
	return forwards[0], nil
}

// forwards returns at least one.
func (c forwardFlags) forwards(ctx context.Context) (chosen []daemon.AsideName, err error) {
	status, err := c.status(ctx)
	if err != nil {
		return nil, err
	}
	var all []daemon.AsideName
	for _, u := range status.Uplinks {
		for _, s := range u.Forwards {
			f := daemon.AsideName{ForwardName: daemon.ForwardName{UplinkName: daemon.UplinkName{Uplink: u.Name}, Stream: s.Stream}}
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

func chooseAmong(why string, forwards []daemon.AsideName) error {
	var b strings.Builder
	for _, f := range forwards {
		link := "--uplink " + f.Uplink
		if f.Bridge != "" {
			link = "--bridge " + f.Bridge
		}
		fmt.Fprintf(&b, "\n  %s --stream %s", link, f.Stream)
	}
	return fmt.Errorf("%s; give one of:%s", why, b.String())
}

type asideCommands struct {
	List    asideListCommand    `cmd:"" default:"withargs" help:"List the records that Kafka, or a bridge's remote, refused."`
	Retry   asideRetryCommand   `cmd:"" help:"Offer them again."`
	Discard asideDiscardCommand `cmd:"" help:"Delete those of one forward."`
}

type asideFlags struct {
	forwardFlags
	Bridge string `placeholder:"NAME" help:"Only this bridge."`
}

// forwards returns at least one. A bridge's counts only if it has records set aside, is named, or is all there is.
func (c asideFlags) forwards(ctx context.Context) (chosen []daemon.AsideName, err error) {
	status, err := c.status(ctx)
	if err != nil {
		return nil, err
	}
	for _, b := range status.Links {
		if b.Kind != "bridge" {
			continue
		}
		for _, f := range b.Forwards {
			unasked := c.Bridge == "" && c.Uplink == "" && (f.KeptAside > 0 || len(status.Uplinks) == 0)
			if (c.Bridge == b.Name || unasked) && (c.Stream == "" || c.Stream == f.Stream) {
				chosen = append(chosen, daemon.AsideName{Bridge: b.Name, ForwardName: daemon.ForwardName{Stream: f.Stream}})
			}
		}
	}
	if c.Bridge != "" {
		if len(chosen) == 0 {
			return nil, fmt.Errorf("bridge %s has no such forward; sluice status lists the forwards", c.Bridge)
		}
		return chosen, nil
	}
	ofUplinks, err := c.forwardFlags.forwards(ctx)
	if err != nil && len(chosen) == 0 {
		return nil, err
	}
	return append(chosen, ofUplinks...), nil
}

type asideListCommand struct{ asideFlags }

func (c asideListCommand) Run(ctx context.Context, p Process) error {
	forwards, err := c.forwards(ctx)
	if err != nil {
		return err
	}
	lists := make([]struct {
		daemon.AsideName
		daemon.AsideList
	}, len(forwards))
	for i, f := range forwards {
		lists[i].AsideName = f
		if err := c.call(ctx, http.MethodGet, daemon.AsidePath, f, &lists[i].AsideList); err != nil {
			return err
		}
	}
	if c.JSON {
		return p.printJSON(lists)
	}
	for _, list := range lists {
		p.printf("%s: %s set aside\n", forwardLabel(list.AsideName), count(list.Total))
		for _, r := range list.Records {
			p.printf("  %s  %s  %s  %s\n    %s\n", r.ID, r.Arrived.Local().Format(timeLayout), plain(r.Topic), size(int64(r.Bytes)), plain(r.Cause))
		}
		if more := list.Total - uint64(len(list.Records)); more > 0 {
			p.printf("  and %s more\n", count(more))
		}
	}
	return nil
}

type asideRetryCommand struct{ asideFlags }

func (c asideRetryCommand) Run(ctx context.Context, p Process) error {
	forwards, err := c.forwards(ctx)
	type retried struct {
		daemon.AsideName
		uplink.Replayed
	}
	var done []retried
	var lines []string
	var left uint64
	for _, f := range forwards {
		r := retried{AsideName: f}
		// One uplink that is down must not keep the others from their turn.
		if failure := c.call(ctx, http.MethodPost, daemon.AsideRetryPath, f, &r.Replayed); failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		outcome := replayed(r.Replayed)
		if f.Bridge != "" {
			outcome = fmt.Sprintf("%s sent, %s refused by the remote", count(r.Sent), count(r.Refused))
		}
		done, lines, left = append(done, r), append(lines, forwardLabel(f)+": "+outcome), left+r.Refused
	}
	if len(done) > 0 {
		err = errors.Join(err, c.report(p, done, "%s", strings.Join(lines, "\n")))
	}
	if left > 0 {
		return errors.Join(err, errors.New("what was refused is still set aside; sluice aside list says why"))
	}
	return err
}

type asideDiscardCommand struct {
	asideFlags
	confirmFlag
}

func (c asideDiscardCommand) Run(ctx context.Context, p Process) error {
	f, err := onlyForward(c.forwards(ctx))
	if err != nil {
		return err
	}
	var list daemon.AsideList
	if err := c.call(ctx, http.MethodGet, daemon.AsidePath, f, &list); err != nil {
		return err
	}
	if err := c.confirm(p, "%s: %s set aside and never delivered. Delete for good?", forwardLabel(f), count(list.Total)); err != nil {
		return err
	}
	return post(ctx, p, c.liveFlags, daemon.AsideDiscardPath, f, func(out daemon.AsidesDiscarded) string {
		return fmt.Sprintf("%s: %s discarded", forwardLabel(f), count(out.Discarded))
	})
}
