package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A group goes from preparing (members join) to completing (the leader assigns)
// to stable, and back to preparing whenever anyone joins or leaves.
type group struct {
	name, state            string
	protocolType, protocol string
	generation             int32
	// members are in the order of their coming, and the first leads.
	members []*member
	// deadline ends preparing or completing, without those who have not taken part.
	deadline time.Time
	timer    *time.Timer
}

type member struct {
	Client
	id         string
	instance   *string
	protocols  []kmsg.JoinGroupRequestProtocol
	assignment []byte
	bytes      int
	// rebalanceTimeout is how long it may take to join again.
	session, rebalanceTimeout time.Duration
	expires                   time.Time
	// joining and syncing are set while it waits for that answer, and cannot expire.
	joining chan kmsg.JoinGroupResponse
	syncing chan kmsg.SyncGroupResponse
}

func (m *member) renew() { m.expires = time.Now().Add(m.session) }

func (m *member) waiting() bool { return m.joining != nil || m.syncing != nil }

func (m *member) offers(protocol string) (metadata []byte, ok bool) {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return nil, false
}

// failWait ends the member's wait with an error.
func (m *member) failWait(why *kerr.Error) {
	if m.joining != nil {
		m.joining <- kmsg.JoinGroupResponse{ErrorCode: why.Code}
	}
	if m.syncing != nil {
		m.syncing <- kmsg.SyncGroupResponse{ErrorCode: why.Code}
	}
	m.joining, m.syncing = nil, nil
	m.renew()
}

func (g *group) instance(id *string) *member {
	for _, m := range g.members {
		if id != nil && m.instance != nil && *m.instance == *id {
			return m
		}
	}
	return nil
}

// sharesProtocol reports whether a joiner has a protocol in common with all but the member that it replaces.
func (g *group) sharesProtocol(in *kmsg.JoinGroupRequest, replaced *member) bool {
	return in.ProtocolType == g.protocolType && g.common(in.Protocols, replaced) >= 0
}

// common finds the first of the protocols that all members but one offer, or returns -1.
func (g *group) common(protocols []kmsg.JoinGroupRequestProtocol, except *member) int {
	return slices.IndexFunc(protocols, func(p kmsg.JoinGroupRequestProtocol) bool {
		return !slices.ContainsFunc(g.members, func(m *member) bool {
			_, offered := m.offers(p.Name)
			return !offered && m != except
		})
	})
}

func (g *group) remove(m *member, why *kerr.Error) {
	if i := slices.Index(g.members, m); i >= 0 {
		m.failWait(why)
		g.members = slices.Delete(g.members, i, i+1)
		g.rebalance()
	}
}

func (g *group) rebalance() {
	if g.state == preparing {
		return
	}
	g.enter(preparing)
	for _, m := range g.members {
		if m.syncing != nil {
			m.failWait(kerr.RebalanceInProgress)
		}
	}
}

func (g *group) enter(state string) {
	var rebalanceTimeout time.Duration
	for _, m := range g.members {
		rebalanceTimeout = max(rebalanceTimeout, m.rebalanceTimeout)
	}
	g.state, g.deadline = state, time.Now().Add(rebalanceTimeout)
}

// advance returns when it must next be called, if nothing else happens.
func (g *group) advance(now time.Time) (next time.Time) {
	late := g.state != stable && !now.Before(g.deadline)
	gone := slices.DeleteFunc(slices.Clone(g.members), func(m *member) bool { return m.waiting() || !late && now.Before(m.expires) })
	for _, m := range gone {
		g.remove(m, kerr.UnknownMemberID)
	}
	if g.state == preparing && len(g.members) > 0 && !slices.ContainsFunc(g.members, func(m *member) bool { return m.joining == nil }) {
		g.beginGeneration()
	}
	next = now.Add(maxSession)
	if g.state != stable {
		next = g.deadline
	}
	for _, m := range g.members {
		if g.state == stable && m.syncing != nil {
			m.syncing <- kmsg.SyncGroupResponse{ProtocolType: new(g.protocolType), Protocol: new(g.protocol), MemberAssignment: m.assignment}
			m.syncing = nil
			m.renew()
		}
		if !m.waiting() && m.expires.Before(next) {
			next = m.expires
		}
	}
	return next
}

func (g *group) beginGeneration() {
	leader := g.members[0]
	g.enter(completing)
	g.generation, g.protocol = g.generation+1, leader.protocols[g.common(leader.protocols, nil)].Name
	var all []kmsg.JoinGroupResponseMember
	for _, m := range g.members {
		metadata, _ := m.offers(g.protocol)
		all = append(all, kmsg.JoinGroupResponseMember{MemberID: m.id, InstanceID: m.instance, ProtocolMetadata: metadata})
	}
	for _, m := range g.members {
		out := kmsg.JoinGroupResponse{Generation: g.generation, ProtocolType: new(g.protocolType), Protocol: new(g.protocol), LeaderID: leader.id, MemberID: m.id}
		if m == leader {
			out.Members = all
		}
		m.joining <- out
		m.joining, m.assignment = nil, nil
		m.renew()
	}
}
