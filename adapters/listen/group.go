package listen

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"syscall"
	"time"

	"golang.org/x/time/rate"
)

// maxAcceptFault is how long a Port may fail to accept before Check does.
const maxAcceptFault = time.Minute

// A Group is the Ports of one protocol.
type Group struct {
	ports      *Ports
	protocol   string
	logger     *slog.Logger
	start      func(*Port)
	complaints *rate.Limiter
	// list is in the order of the Addresses, and guarded by Ports.mu.
	list []*Port
}

// NewGroup returns a Group with no Port. start must begin to accept on one, until that fails.
func NewGroup(ports *Ports, protocol string, logger *slog.Logger, start func(*Port)) *Group {
	return &Group{ports: ports, protocol: protocol, logger: logger, start: start, complaints: rate.NewLimiter(rate.Every(time.Second), 20)}
}

// A Change has bound a Group's next Addresses. It must be committed or abandoned, along
// with the Changes of all other Groups, before the next is prepared.
type Change struct {
	group      *Group
	all, added []*Port
}

// Prepare binds the Addresses that the Group lacks, and accepts on none of them.
func (g *Group) Prepare(wanted []Address) (*Change, error) {
	c := &Change{group: g}
	for _, a := range wanted {
		if err := c.claim(a); err != nil {
			c.Abandon()
			return nil, err
		}
	}
	return c, nil
}

// PrepareOrAwait leaves an Address that cannot be had to Retry.
func (g *Group) PrepareOrAwait(wanted []Address) (*Change, error) {
	c := &Change{group: g}
	for _, a := range wanted {
		_ = c.claim(a) // its Port has the fault
	}
	return c, nil
}

// claim adds the Group's Port for an Address, or else a new one.
func (c *Change) claim(a Address) (err error) {
	g, p := c.group, &Port{Address: a, group: c.group}
	g.ports.mu.Lock()
	defer g.ports.mu.Unlock()
	if i := slices.IndexFunc(g.list, func(p *Port) bool { return p.Address == a && !p.claimed }); i < 0 {
		c.added = append(c.added, p)
		err = g.ports.bind(p, true)
	} else {
		p = g.list[i]
		if slices.ContainsFunc(g.ports.overlapping(p.network(), p.local), isClaimed) {
			err = a.cannotListen(syscall.EADDRINUSE)
		}
	}
	p.claimed, c.all = true, append(c.all, p)
	return err
}

// Abandon closes what Prepare bound.
func (c *Change) Abandon() {
	c.group.ports.mu.Lock()
	defer c.group.ports.mu.Unlock()
	for _, p := range c.all {
		p.claimed = false
	}
	for _, p := range c.added {
		c.group.ports.close(p)
	}
}

// Commit accepts on the new Addresses, and closes the Ports of those that left.
// Clients that came through one of those stay connected.
func (c *Change) Commit() {
	g := c.group
	g.ports.mu.Lock()
	for _, p := range c.added {
		if p.boundOnly && p.Listener != nil {
			g.ports.listenLate(p)
		}
	}
	for _, p := range g.list {
		if !p.claimed {
			g.ports.close(p)
		}
	}
	for _, p := range c.all {
		p.claimed = false
	}
	g.list = c.all
	bound := slices.DeleteFunc(c.added, func(p *Port) bool { return p.Listener == nil })
	g.ports.mu.Unlock()
	for _, p := range bound {
		g.start(p)
	}
}

// Set prepares and commits at once.
func (g *Group) Set(wanted ...Address) error {
	c, err := g.Prepare(wanted)
	if err == nil {
		c.Commit()
	}
	return err
}

// Retry tries to bind the Addresses that are awaited.
func (g *Group) Retry() {
	var bound []*Port
	g.ports.mu.Lock()
	for _, p := range g.list {
		if p.Listener == nil && g.ports.bind(p, false) == nil {
			bound = append(bound, p)
		}
	}
	g.ports.mu.Unlock()
	for _, p := range bound {
		g.start(p)
	}
}

// Bound returns the Ports that are served, and why any other is not.
func (g *Group) Bound() (bound []*Port, err error) {
	g.ports.mu.Lock()
	defer g.ports.mu.Unlock()
	for _, p := range g.list {
		if p.Listener == nil {
			err = errors.Join(err, p.fault)
		} else {
			bound = append(bound, p)
		}
	}
	return bound, err
}

// Check fails if a Port has long been unable to accept.
func (g *Group) Check() (err error) {
	g.ports.mu.Lock()
	defer g.ports.mu.Unlock()
	for _, p := range g.list {
		if p.Listener != nil && p.fault != nil && time.Since(p.faultSince) > maxAcceptFault {
			err = errors.Join(err, fmt.Errorf("%s cannot accept connections: %w", p, p.fault))
		}
	}
	return err
}

// Complain logs what a client did wrong, unless the log has had many such lately.
func (g *Group) Complain(message string, attributes ...any) {
	level := slog.LevelWarn
	if !g.complaints.Allow() {
		level = slog.LevelDebug
	}
	g.logger.Log(context.Background(), level, message, attributes...)
}
