package namespace_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/lines"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/router/topic"
)

// A plant has one Destination of each kind, called x, and a secret and a public Message in each.
type plant struct {
	*accesstest.Gateway
	t    *testing.T
	gate *access.Gate
}

const plantRights = "user boss\ntopic #\nuser ann\ntopic read t/public\ntopic read $queue/x\ntopic read $group/g\nuser bob\ntopic read t/#\n"

func newPlant(t *testing.T) *plant {
	p := &plant{Gateway: accesstest.Start(t, accesstest.Options{}), t: t}
	filters := []string{"t/#"}
	p.AddStream(stream.Options{Name: "x", Filters: filters})
	p.AddQueue(queue.Options{Name: "x", Filters: filters})
	p.AddTable(table.Options{Name: "x", Filters: filters})
	p.AddRetained()
	p.AllowCreated(2)
	for _, name := range []string{"secret", "public"} {
		if err := p.Try(&router.Message{Topic: "t/" + name, Payload: []byte(name), Retain: true}); err != nil {
			t.Fatal(err)
		}
	}
	p.gate = access.NewGate(p.policy(plantRights))
	p.gate.Add(p.Namespace)
	return p
}

func (p *plant) policy(rights string) *access.Policy {
	file, err := acl.Parse(rights, lines.Check)
	if err != nil {
		p.t.Fatal(err)
	}
	return &access.Policy{ACL: file}
}

func (p *plant) ways(account string) map[string]func(feed.Options) (feed.Feed, error) {
	h, ctx := p.Handle(account), p.t.Context()
	return map[string]func(feed.Options) (feed.Feed, error){
		"queue": func(o feed.Options) (feed.Feed, error) { return queue.Consume(ctx, h, "x", "", o) },
		"table": func(o feed.Options) (feed.Feed, error) { return table.Read(h, "x", "", o) },
		"stream": func(o feed.Options) (feed.Feed, error) {
			return replay.Read(ctx, h, "x", "", feed.Start{Origin: feed.Earliest}, o)
		},
		"group": func(o feed.Options) (feed.Feed, error) {
			return replay.Read(ctx, h, "x", "", feed.Start{Origin: feed.Earliest, Group: "g"}, o)
		},
	}
}

func TestNoFeedGivesMoreThanTheAccountMayRead(t *testing.T) {
	p := newPlant(t)
	for _, open := range p.ways("ann") {
		c := p.Consume(5, open)
		c.Answer(c.Expect("public"), feed.Ack)
		c.ExpectNothing()
	}
	rows := p.Consume(0, func(o feed.Options) (feed.Feed, error) { return table.ReadRetained(p.Handle("ann"), "#", o) }).Rows()
	if !maps.Equal(rows, map[string]string{"t/public": "public"}) {
		t.Errorf("retained: %v", rows)
	}
	if d := p.Consume(5, p.ways("boss")["queue"]).Expect("secret"); d.Attempt != 1 {
		t.Errorf("what ann could not take has had %d attempts", d.Attempt)
	}
}

func TestFeedEndsWithItsRight(t *testing.T) {
	for _, kind := range []string{"queue", "table", "stream", "group"} {
		p := newPlant(t)
		c := p.Consume(5, p.ways("ann")[kind])
		c.Expect("public")
		p.gate.SetPolicy(p.policy("user boss\ntopic #\nuser ann\ntopic deny $stream/x\ntopic deny $table/x\n"))
		if _, err := c.Await(); !errors.Is(err, access.ErrDenied) {
			t.Errorf("%s: %v", kind, err)
		}
		p.Consume(5, p.ways("boss")[kind]).Take()
	}
}

func TestOpeningIsRefusedWithItsCause(t *testing.T) {
	p := newPlant(t)
	for _, c := range []struct {
		account, name, filter string
		want                  error
	}{
		{"bob", "x", "", access.ErrDenied},
		{"ann", "y", "t/#", access.ErrDenied},
		{"boss", "y", "", feed.ErrNotFound},
		{"boss", "x", "u/#", feed.ErrConflict},
		{"boss", "X", "t/#", feed.ErrConflict},
		{"boss", "..", "t/#", topic.ErrInvalid},
		{"boss", "y", "t#", topic.ErrInvalid},
		{"boss", "y", "y", nil},
		{"boss", "z", "z", nil},
		{"boss", "z", "z", nil},
		{"boss", "w", "w", feed.ErrLimit},
	} {
		if _, err := queue.Consume(t.Context(), p.Handle(c.account), c.name, c.filter, feed.Options{}); !errors.Is(err, c.want) {
			t.Errorf("%v: got %v", c, err)
		}
	}
	if _, err := p.ways("bob")["group"](feed.Options{}); !errors.Is(err, access.ErrDenied) {
		t.Errorf("a group without a grant: %v", err)
	}
}

func TestReceiptSettlesOnlyForItsAccountAndOnlyOnce(t *testing.T) {
	p := newPlant(t)
	secret := p.Consume(1, p.ways("boss")["queue"]).Expect("secret").Receipt
	if err := namespace.Settle(p.Handle("ann"), secret, feed.Ack); !errors.Is(err, feed.ErrReceipt) {
		t.Errorf("another account: %v", err)
	}
	mixed := p.Consume(1, p.ways("ann")["queue"]).Expect("public").Receipt
	mixed.Serial = secret.Serial
	if err := namespace.Settle(p.Handle("ann"), mixed, feed.Ack); !errors.Is(err, feed.ErrReceipt) {
		t.Errorf("a Message that it may not read: %v", err)
	}
	for _, want := range []error{nil, feed.ErrReceipt} {
		if err := namespace.Settle(p.Handle("boss"), secret, feed.Ack); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestClosedDestinationEndsItsFeedsAndKeepsItsData(t *testing.T) {
	p := newPlant(t)
	var consumers []*accesstest.Consumer
	for _, open := range p.ways("ann") {
		c := p.Consume(5, open)
		c.Expect("public")
		consumers = append(consumers, c)
	}
	s, q, tb := p.Stream("x").Options(), p.Queues().Get("x").Options(), p.Table("x").Options()
	p.CloseStream("x")
	p.CloseQueue("x")
	p.CloseTable("x")
	for _, c := range consumers {
		if _, err := c.Await(); !errors.Is(err, feed.ErrEnded) {
			t.Error(err)
		}
	}
	if found, err := p.Reaches("t/a"); len(found) > 0 || err != nil {
		t.Errorf("still reached: %v, %v", found, err)
	}
	p.AddStream(s)
	p.AddQueue(q)
	p.AddTable(tb)
	for _, open := range p.ways("ann") {
		p.Consume(5, open).Expect("public")
	}
	want := []namespace.Reach{{Kind: "stream", Name: "x", Filter: "t/#"}, {Kind: "queue", Name: "x", Filter: "t/#"}, {Kind: "table", Name: "x", Filter: "t/#"}}
	if found, _ := p.Reaches("t/a"); !slices.Equal(found, want) {
		t.Errorf("reached: %v", found)
	}
}
