package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"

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
	kind, name := f.Link()
	return fmt.Sprintf("%s %s, Stream %s", kind, name, f.Stream)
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
		kind, name := f.Link()
		fmt.Fprintf(&b, "\n  --%s %s --stream %s", kind, name, f.Stream)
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

type resendCommand struct {
	forwardFlags
	confirmFlag
	Shard   *int     `placeholder:"N" help:"Only this Shard."`
	From    *uint64  `placeholder:"OFFSET" help:"The first offset. 0 is the oldest that is kept."`
	To      *uint64  `placeholder:"OFFSET" help:"The last offset."`
	Since   timeFlag `placeholder:"TIME" help:"What arrived at or after this time, such as 2026-03-01T06:00:00Z, or 2h for two hours ago."`
	Until   timeFlag `placeholder:"TIME" help:"What arrived before this time. A date alone means the start of that day."`
	Missing bool     `xor:"missing" help:"What sluice status says may be missing, since the topic or the cluster changed."`
	Holes   string   `xor:"missing" placeholder:"FILE" help:"What sluice audit --list-holes found missing, of any Stream; - is the standard input."`
	Dismiss bool     `xor:"missing" help:"Send nothing, and end the problem that says what may be missing."`
}

// A timeFlag is a time on the command line.
type timeFlag struct{ at time.Time }

func (i *timeFlag) UnmarshalText(text []byte) error {
	if ago, err := str2duration.ParseDuration(string(text)); err == nil {
		i.at = time.Now().Add(-ago.Abs())
		return nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02T15:04", "2006-01-02 15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, string(text), time.Local); err == nil {
			i.at = at
			return nil
		}
	}
	return fmt.Errorf(`%q is not a time; write 2026-03-01, "2026-03-01 06:00", 2026-03-01T06:00:00Z, or how long ago, as in 2h or 7d`, text)
}

// Validate is called by the parser.
func (c resendCommand) Validate() error {
	ranged := c.From != nil || c.To != nil || !c.Since.at.IsZero() || !c.Until.at.IsZero()
	switch {
	case c.Missing || c.Dismiss || c.Holes != "":
		if ranged || c.Shard != nil {
			return errors.New("--missing, --holes and --dismiss take no range and no --shard")
		}
	case !ranged:
		return errors.New("give a range with --from, --to, --since or --until (--from 0 is all that is kept), or give --missing or --holes")
	case c.From != nil && c.To != nil && *c.To < *c.From:
		return errors.New("--to is before --from")
	case !c.Until.at.IsZero() && c.Until.at.Before(c.Since.at):
		return errors.New("--until is before --since")
	}
	return nil
}

func (c resendCommand) Run(ctx context.Context, p Process) error {
	if c.Holes != "" {
		return c.mendListed(ctx, p)
	}
	f, err := onlyForward(c.forwards(ctx))
	if err != nil {
		return err
	}
	if c.Dismiss {
		return c.dismiss(ctx, p, f)
	}
	// It removes nothing, so a script needs no --yes.
	if isTerminal(p.Stdin) && !c.Missing {
		if err := c.confirm(p, "Send that range of Stream %s through uplink %s again? Kafka's consumers will get those records twice.", f.Stream, f.Uplink); err != nil {
			return err
		}
	}
	want := uplink.Selection{Stream: f.Stream, Shard: c.Shard, To: c.To, Since: c.Since.at, Until: c.Until.at, Missing: c.Missing}
	if c.From != nil {
		want.From = *c.From
	}
	p.errorf("%s: sending; Ctrl-C stops it\n", forwardLabel(f))
	var shards []uplink.Resent
	if err := c.call(ctx, http.MethodPost, daemon.ResendPath, daemon.ResendRequest{UplinkName: f.UplinkName, Selection: want}, &shards); err != nil {
		return err
	}
	if c.Missing && len(shards) == 0 {
		return c.report(p, []uplink.Resent{}, "%s: nothing is known to be missing", forwardLabel(f))
	}
	var lines []string
	var chosen, failed uint64
	for _, r := range shards {
		chosen, failed = chosen+r.Next-r.First, failed+r.Refused+r.Unreadable
		lines = append(lines, c.describe(r))
	}
	switch err := c.report(p, shards, "%s", strings.Join(lines, "\n")); {
	case err != nil:
		return err
	case chosen == 0:
		return errors.New("nothing was sent")
	case failed > 0:
		return fmt.Errorf("records that were not sent: %s", count(failed))
	}
	return nil
}

func (c resendCommand) dismiss(ctx context.Context, p Process, f daemon.AsideName) error {
	if err := c.confirm(p, "Go on without the records of Stream %s that the Kafka of uplink %s may lack?", f.Stream, f.Uplink); err != nil {
		return err
	}
	return post(ctx, p, c.liveFlags, daemon.DismissPath, f.ForwardName, func(m uplink.Missing) string {
		return fmt.Sprintf("%s: %s dismissed", forwardLabel(f), count(m.Kept+m.Gone))
	})
}

func (c resendCommand) describe(r uplink.Resent) string {
	switch {
	case r.Kept >= r.Unsent:
		return fmt.Sprintf("Shard %d: it keeps no record that has been sent", r.Shard)
	case r.First == r.Next:
		return fmt.Sprintf("Shard %d: nothing in that range; it can send %s again", r.Shard, offsets(r.Kept, r.Unsent))
	}
	line := fmt.Sprintf("Shard %d, %s: %s", r.Shard, offsets(r.First, r.Next), replayed(r.Replayed))
	if c.From != nil && *c.From < r.Kept {
		line += "; the gateway no longer has " + offsets(*c.From, r.Kept)
	}
	return line
}

func replayed(r uplink.Replayed) string {
	text := count(r.Sent) + " sent"
	if r.Refused > 0 {
		text += ", " + count(r.Refused) + " refused by Kafka"
	}
	if r.Downlinked > 0 {
		text += ", " + count(r.Downlinked) + " left out as they came by a downlink"
	}
	if r.LeftOut > 0 {
		text += ", " + count(r.LeftOut) + " left out by the filters"
	}
	if r.Unreadable > 0 {
		text += ", " + count(r.Unreadable) + " damaged or removed"
	}
	return text
}
