package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/operate"
	"github.com/sluice-mq/sluice/router/namespace"
)

// targetFlags name a Destination of a running daemon.
type targetFlags struct {
	liveFlags
	Name      string `arg:"" help:"Its name."`
	Namespace string `placeholder:"NAME" help:"Its namespace, if more than one has the name."`
}

func (f targetFlags) target() operate.Target { return target(f.Namespace, f.Name) }

// target also takes a name as [namespace.Qualified] shows it.
func target(namespace, name string) operate.Target {
	if before, after, ok := strings.Cut(name, "/"); ok && (namespace == "" || namespace == before) {
		namespace, name = before, after
	}
	return operate.Target{Namespace: namespace, Name: name}
}

func (f targetFlags) is(namespace, name string) bool {
	t := f.target()
	return name == t.Name && (t.Namespace == "" || t.Namespace == namespace)
}

// changeFlags are those of a command that asks before it changes a Destination.
type changeFlags struct {
	targetFlags
	confirmFlag
}

// change asks first, and reports how many Messages were touched.
func (f changeFlags) change(ctx context.Context, p Process, path, question, done string) error {
	if err := f.confirm(p, question, f.Name); err != nil {
		return err
	}
	return post(ctx, p, f.liveFlags, path, f.target(), func(out operate.Count) string { return done + ": " + count(out.Messages) })
}

func unconfigured(is bool, otherwise string) string {
	if is {
		return "(not in the config)"
	}
	return otherwise
}

type streamsCommand struct {
	List    listStreams   `cmd:"" default:"withargs" help:"List the Streams. This is the default."`
	Show    showStream    `cmd:"" help:"Show a Stream's Shards and who reads it. To see its messages, use tail."`
	Reindex reindexStream `cmd:"" help:"Discard a Stream's index, and build it again in the background."`
	Migrate migrateStream `cmd:"" help:"Move a Stream to another engine, while publishing goes on."`
	Release releaseStream `cmd:"" help:"Stop keeping records for an uplink, bridge or route that has left the config for good."`
	Delete  deleteStream  `cmd:"" help:"Delete the records of a Stream that is no longer in the config, or a Stream that a client made."`
}

type listStreams struct{ liveFlags }

func (c listStreams) Run(ctx context.Context, p Process) error {
	return list(ctx, p, c.liveFlags, func(s *daemon.Status) []daemon.StreamStatus { return s.Streams }, printStreams)
}

// list prints a part of the Status.
func list[T any](ctx context.Context, p Process, f liveFlags, part func(*daemon.Status) []T, show func(Process, []T)) error {
	s, err := f.status(ctx)
	if err != nil {
		return err
	}
	return output(p, f.JSON, part(s), show)
}

func printStreams(p Process, streams []daemon.StreamStatus) {
	printTable(p, "STREAM\tRECORDS\tSIZE\tFILTERS", streams, func(s daemon.StreamStatus) []any {
		return []any{namespace.Qualified(s.Namespace, s.Name), s.Records, streamSize(s), unconfigured(s.Unconfigured, strings.Join(s.Filters, " "))}
	})
}

// streamSize also says where the disk, and not the cap, decides.
func streamSize(s daemon.StreamStatus) string {
	text := usage(s.Bytes, s.MaxBytes)
	if s.RollsAtBytes > 0 && s.RollsAtBytes < s.MaxBytes && s.Bytes <= s.RollsAtBytes+s.RollsAtBytes/8 {
		text += "; rolls at " + size(s.RollsAtBytes) + ", which fits the disk"
	}
	if s.SharesDisk && s.UnsentBytes > 0 {
		text += "; room for " + size(s.CapacityBytes) + " unsent"
	}
	return text
}

// stream finds the Stream that the flags name, in the daemon's Status.
func (f targetFlags) stream(ctx context.Context) (*daemon.Status, daemon.StreamStatus, error) {
	status, err := f.status(ctx)
	if err != nil {
		return nil, daemon.StreamStatus{}, err
	}
	i := slices.IndexFunc(status.Streams, func(s daemon.StreamStatus) bool { return f.is(s.Namespace, s.Name) })
	if i < 0 {
		return nil, daemon.StreamStatus{}, fmt.Errorf("there is no Stream %q; see sluice streams", f.Name)
	}
	return status, status.Streams[i], nil
}

type showStream struct{ targetFlags }

func (c showStream) Run(ctx context.Context, p Process) error {
	status, s, err := c.stream(ctx)
	if err != nil {
		return err
	}
	if c.JSON {
		return p.printJSON(s)
	}
	printStreams(p, []daemon.StreamStatus{s})
	p.printf("\nengine %s\n", s.Engine)
	if x := s.Index; x != nil {
		p.printf("index: %s, with %s records still to read\n", size(x.Bytes), count(x.Behind))
	}
	for shard, b := range s.Shards {
		p.printf("shard %d: first offset %d, next %d\n", shard, b.First, b.Next)
	}
	for _, f := range forwardsOf(status) {
		if f.Stream == s.Name {
			p.printf("%s: %s waiting\n", f.link, count(f.Backlog))
		}
	}
	for _, reader := range slices.Sorted(maps.Keys(s.Held)) {
		p.printf("%s (not in the config): %s held\n", reader, count(s.Held[reader]))
	}
	for _, g := range status.Groups {
		if g.Namespace == s.Namespace && g.Stream == s.Name {
			p.printf("group %s: %s waiting\n", g.Name, count(g.Backlog))
		}
	}
	return nil
}

type reindexStream struct{ targetFlags }

func (c reindexStream) Run(ctx context.Context, p Process) error {
	return post(ctx, p, c.liveFlags, operate.ReindexPath, c.target(), func(out operate.Count) string {
		return fmt.Sprintf("indexing %s records again; to follow that, see sluice streams show %s", count(out.Messages), plain(c.Name))
	})
}

type releaseStream struct {
	changeFlags
	Reader string `placeholder:"NAME" help:"The uplink's name, bridge:NAME or route:NAME. It may be left out if only one holds the Stream."`
}

func (c releaseStream) Run(ctx context.Context, p Process) error {
	_, s, err := c.stream(ctx)
	if err != nil {
		return err
	}
	readers := slices.Sorted(maps.Keys(s.Held))
	if c.Reader == "" && len(readers) == 1 {
		c.Reader = readers[0]
	}
	switch {
	case len(readers) == 0:
		return fmt.Errorf("the Stream %s is not held for any reader that has left the config", c.Name)
	case !slices.Contains(readers, c.Reader):
		return fmt.Errorf("the Stream %s is held for %s; give one with --reader", c.Name, strings.Join(readers, " and "))
	}
	err = c.confirm(p, "Give up what %s has yet to get of the Stream %s (records: %s)? What it set aside is deleted. The rest stays for the readers that are in the config, and may then age out or roll.", c.Reader, c.Name, count(s.Held[c.Reader]))
	if err != nil {
		return err
	}
	in := daemon.Release{Target: target(s.Namespace, s.Name), Reader: c.Reader}
	return post(ctx, p, c.liveFlags, daemon.ReleasePath, in, func(out operate.Count) string { return "records no longer held: " + count(out.Messages) })
}

type deleteStream struct{ changeFlags }

func (c deleteStream) Run(ctx context.Context, p Process) error {
	return c.change(ctx, p, operate.StreamDeletePath, "Delete every record of the Stream %s, sent or not?", "records deleted")
}
