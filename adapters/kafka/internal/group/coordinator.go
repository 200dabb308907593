// Package group owns the membership of consumer groups, by Kafka's classic
// protocol. It is in memory only: after a restart, members join again.
package group

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/router/budget"
)

const (
	minSession, maxSession = time.Second, 30 * time.Minute
	// maxBytes caps what all members hold, each of which counts memberBytes and what it sent.
	maxBytes, memberBytes = 2 << 20, 1 << 10
	maxProtocols          = 16
)

// A group's states, as Kafka names them.
const (
	Empty      = "Empty"
	Dead       = "Dead"
	preparing  = "PreparingRebalance"
	completing = "CompletingRebalance"
	stable     = "Stable"
)

// A Coordinator holds the groups that have members. It is safe for concurrent use.
type Coordinator struct {
	memory *budget.Budget

	mu     sync.Mutex
	groups map[string]*group
	// charged is what the Budget counts for the members.
	charged int
}

// New returns a Coordinator with no groups.
func New(memory *budget.Budget) *Coordinator {
	return &Coordinator{memory: memory, groups: map[string]*group{}}
}

var errForeignInstance = fmt.Errorf("%w: a member of another account has this group.instance.id; give each member its own", kerr.GroupAuthorizationFailed)

// A Client is who asks to join.
type Client struct {
	Account, ID, Host string
	// Topics are those that it subscribes to.
	Topics []string
}

// A Claim is who a request says it is from.
type Claim struct {
	Group, Account, Member string
	Instance               *string
	Generation             int32
	// Admin may remove the static members of other accounts.
	Admin bool
}

// find needs mu.
func (c *Coordinator) find(claim Claim) (*group, *member, error) {
	g := c.groups[claim.Group]
	if g == nil {
		return nil, nil, kerr.UnknownMemberID
	}
	if twin := g.instance(claim.Instance); twin != nil && twin.id != claim.Member {
		return nil, nil, kerr.FencedInstanceID
	}
	for _, m := range g.members {
		if m.id == claim.Member && m.Account == claim.Account {
			return g, m, nil
		}
	}
	return nil, nil, kerr.UnknownMemberID
}

// current is find for a member of the present generation, whose session it renews.
func (c *Coordinator) current(claim Claim) (*group, *member, error) {
	g, m, err := c.find(claim)
	if err != nil {
		return nil, nil, err
	}
	if claim.Generation != g.generation {
		return nil, nil, kerr.IllegalGeneration
	}
	m.renew()
	return g, m, nil
}

func (c *Coordinator) bytes() (n int) {
	for _, g := range c.groups {
		for _, m := range g.members {
			n += m.bytes + len(m.assignment)
		}
	}
	return n
}

// recount follows any change of the members. It needs mu.
func (c *Coordinator) recount() {
	bytes := c.bytes()
	c.memory.Charge(budget.Clients, int64(bytes-c.charged))
	c.charged = bytes
}

// advance moves a group on as far as it can, and sets its timer for the next deadline. It needs mu.
func (c *Coordinator) advance(g *group) {
	if c.groups[g.name] != g {
		return
	}
	next := g.advance(time.Now())
	c.recount()
	if len(g.members) > 0 {
		g.timer.Reset(time.Until(next))
	} else {
		g.timer.Stop()
		delete(c.groups, g.name)
	}
}

// Join returns once every member has joined, or has had its time.
func (c *Coordinator) Join(ctx context.Context, who Client, in *kmsg.JoinGroupRequest, waiting func()) (kmsg.JoinGroupResponse, error) {
	joined := make(chan kmsg.JoinGroupResponse, 1)
	g, m, err := c.addMember(who, in, joined)
	if err != nil {
		return kmsg.JoinGroupResponse{}, err
	}
	waiting()
	select {
	case out := <-joined:
		return out, kerr.ErrorForCode(out.ErrorCode)
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if in.MemberID == "" { // it never learned its id, so it cannot come back
		g.remove(m, kerr.UnknownMemberID)
		c.advance(g)
	}
	return kmsg.JoinGroupResponse{}, kerr.CoordinatorNotAvailable
}

func (c *Coordinator) addMember(who Client, in *kmsg.JoinGroupRequest, joined chan kmsg.JoinGroupResponse) (g *group, m *member, err error) {
	session := time.Duration(in.SessionTimeoutMillis) * time.Millisecond
	if session < minSession || session > maxSession {
		return nil, nil, kerr.InvalidSessionTimeout
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var replaced *member
	g = c.groups[in.Group]
	if in.MemberID != "" {
		if g, m, err = c.find(Claim{Group: in.Group, Account: who.Account, Member: in.MemberID, Instance: in.InstanceID}); err != nil {
			return nil, nil, err
		}
		replaced = m
	} else if g != nil {
		replaced = g.instance(in.InstanceID)
	}
	if replaced != nil && replaced.Account != who.Account {
		return nil, nil, errForeignInstance
	}
	if len(in.Protocols) == 0 || len(in.Protocols) > maxProtocols || in.ProtocolType == "" || g != nil && !g.sharesProtocol(in, replaced) {
		return nil, nil, kerr.InconsistentGroupProtocol
	}
	protocols, bytes := make([]kmsg.JoinGroupRequestProtocol, len(in.Protocols)), memberBytes+len(in.ProtocolType)
	for i, p := range in.Protocols {
		protocols[i], bytes = kmsg.JoinGroupRequestProtocol{Name: p.Name, Metadata: slices.Clone(p.Metadata)}, bytes+len(p.Name)+len(p.Metadata)
	}
	for _, name := range who.Topics {
		bytes += 16 + len(name)
	}
	if in.InstanceID != nil {
		bytes += len(*in.InstanceID)
	}
	if room := maxBytes - c.bytes(); bytes > room && (replaced == nil || bytes > room+replaced.bytes) {
		return nil, nil, kerr.GroupMaxSizeReached
	}
	if replaced == nil && c.memory.Check(budget.Addition("group member"), int64(bytes)) != nil {
		return nil, nil, kerr.CoordinatorNotAvailable // on which clients try again
	}
	if g == nil {
		g = c.add(in.Group)
	}
	if m == nil {
		g.remove(replaced, kerr.FencedInstanceID)
		m = &member{id: who.ID + "-" + rand.Text(), instance: in.InstanceID}
		g.members = append(g.members, m)
	}
	m.failWait(kerr.RebalanceInProgress) // an earlier request of its own
	m.Client, m.protocols, m.bytes, m.joining, m.session, m.rebalanceTimeout = who, protocols, bytes, joined, session, session
	if in.RebalanceTimeoutMillis > 0 {
		m.rebalanceTimeout = min(time.Duration(in.RebalanceTimeoutMillis)*time.Millisecond, maxSession)
	}
	g.protocolType = in.ProtocolType
	g.rebalance()
	c.advance(g)
	return g, m, nil
}

func (c *Coordinator) add(name string) *group {
	g := &group{name: name}
	g.timer = time.AfterFunc(maxSession, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.advance(g)
	})
	c.groups[name] = g
	return g
}

// Sync returns a member's assignment, once the leader has given it.
func (c *Coordinator) Sync(ctx context.Context, claim Claim, in *kmsg.SyncGroupRequest, waiting func()) (kmsg.SyncGroupResponse, error) {
	synced := make(chan kmsg.SyncGroupResponse, 1)
	if err := c.sync(claim, in, synced); err != nil {
		return kmsg.SyncGroupResponse{}, err
	}
	waiting()
	select {
	case out := <-synced:
		return out, kerr.ErrorForCode(out.ErrorCode)
	case <-ctx.Done():
		return kmsg.SyncGroupResponse{}, kerr.CoordinatorNotAvailable
	}
}

func (c *Coordinator) sync(claim Claim, in *kmsg.SyncGroupRequest, synced chan kmsg.SyncGroupResponse) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	g, m, err := c.current(claim)
	switch {
	case err != nil:
		return err
	case in.ProtocolType != nil && *in.ProtocolType != g.protocolType, in.Protocol != nil && *in.Protocol != g.protocol:
		return kerr.InconsistentGroupProtocol
	case g.state == preparing:
		return kerr.RebalanceInProgress
	}
	if g.state == completing && m == g.members[0] {
		given, bytes := map[string][]byte{}, 0
		for _, a := range in.GroupAssignment {
			given[a.MemberID], bytes = a.MemberAssignment, bytes+len(a.MemberAssignment)
		}
		if bytes > maxBytes-c.bytes() {
			return kerr.GroupMaxSizeReached
		}
		for _, other := range g.members {
			other.assignment = slices.Clone(given[other.id])
		}
		g.state = stable
	}
	m.failWait(kerr.RebalanceInProgress)
	m.syncing = synced
	c.advance(g)
	return nil
}

// Heartbeat renews a member's session, and tells it when to join again.
func (c *Coordinator) Heartbeat(claim Claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	g, _, err := c.current(claim)
	if err == nil && g.state == preparing {
		return kerr.RebalanceInProgress
	}
	return err
}

// Leave removes a member, which may be named by its instance alone.
func (c *Coordinator) Leave(claim Claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if g := c.groups[claim.Group]; g != nil && claim.Member == "" {
		if m := g.instance(claim.Instance); m != nil && (claim.Admin || m.Account == claim.Account) {
			claim.Member, claim.Account = m.id, m.Account
		}
	}
	g, m, err := c.find(claim)
	if err == nil {
		g.remove(m, kerr.UnknownMemberID)
		c.advance(g)
	}
	return err
}

// MayCommit lets a member commit, or anyone if the group has none.
func (c *Coordinator) MayCommit(claim Claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.groups[claim.Group] == nil && claim.Generation < 0 {
		return nil
	}
	g, _, err := c.current(claim)
	if err == nil && g.state == completing {
		return kerr.RebalanceInProgress
	}
	return err
}

// Topics lists what a group's members subscribe to.
func (c *Coordinator) Topics(name string) (topics []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if g := c.groups[name]; g != nil {
		for _, m := range g.members {
			topics = append(topics, m.Topics...)
		}
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// Count counts a group's members that subscribe to a topic that matches.
func (c *Coordinator) Count(name string, match func(topic string) bool) (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if g := c.groups[name]; g != nil {
		for _, m := range g.members {
			if slices.ContainsFunc(m.Topics, match) {
				n++
			}
		}
	}
	return n
}

// Names lists the groups that have members.
func (c *Coordinator) Names() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.groups))
}

// Describe gives a group with no members as Empty.
func (c *Coordinator) Describe(name string) kmsg.DescribeGroupsResponseGroup {
	c.mu.Lock()
	defer c.mu.Unlock()
	out := kmsg.NewDescribeGroupsResponseGroup()
	out.Group, out.State, out.ProtocolType = name, Empty, "consumer"
	g := c.groups[name]
	if g == nil {
		return out
	}
	out.State, out.ProtocolType, out.Protocol = g.state, g.protocolType, g.protocol
	for _, m := range g.members {
		metadata, _ := m.offers(g.protocol)
		out.Members = append(out.Members, kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, InstanceID: m.instance, ClientID: m.ID, ClientHost: m.Host, ProtocolMetadata: metadata, MemberAssignment: m.assignment,
		})
	}
	return out
}

// Close forgets every group.
func (c *Coordinator) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.groups {
		g.timer.Stop()
	}
	clear(c.groups)
	c.recount()
}
