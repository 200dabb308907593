package kafka

import (
	"cmp"
	"errors"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/batch"
	"github.com/sluice-mq/sluice/adapters/kafka/internal/group"
	"github.com/sluice-mq/sluice/router/stream"
)

func (c *call) findCoordinator(in *kmsg.FindCoordinatorRequest, out *kmsg.FindCoordinatorResponse) error {
	if in.CoordinatorType == 0 { // a group's
		out.Host, out.Port = c.advertised()
		out.NodeID = nodeID
	} else {
		c.socket.Complain("refused a Kafka producer", batch.ErrTransactional)
		out.ErrorCode, out.ErrorMessage = explain(batch.ErrTransactional)
		if in.Version < 3 { // librdkafka, which asks in these, retries any other error for ever and shows none
			out.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
		}
		out.NodeID, out.Port = -1, -1
	}
	keys, err := distinct(in.CoordinatorKeys, itself)
	for _, key := range keys {
		out.Coordinators = append(out.Coordinators, kmsg.FindCoordinatorResponseCoordinator{
			Key: key, NodeID: out.NodeID, Host: out.Host, Port: out.Port, ErrorCode: out.ErrorCode, ErrorMessage: out.ErrorMessage,
		})
	}
	return err
}

func (c *call) joinGroup(in *kmsg.JoinGroupRequest, out *kmsg.JoinGroupResponse) error {
	host, _, _ := net.SplitHostPort(c.socket.RemoteAddr().String())
	who := group.Client{Account: c.handle.Account(), ID: c.id, Host: "/" + host, Topics: subscriptions(in)}
	if len(who.Topics) > maxItems {
		return errTooMany
	}
	id := in.Group
	err := c.mayUseGroup(id, who.Topics...)
	for _, name := range who.Topics {
		if s := stream.Kind.In(c.handle.Namespace()).Get(streamName(name)); s != nil && err == nil {
			if denied := cmp.Or(stream.MayView(c.handle, streamName(name)), stream.MayReadAny(c.handle, s)); denied != nil {
				err = refusal(kerr.GroupAuthorizationFailed, "%v", denied)
			}
		}
	}
	if err == nil {
		*out, err = c.tenant.groups.Join(c.ctx, who, in, func() {
			*in = kmsg.JoinGroupRequest{Version: in.Version, MemberID: in.MemberID} // the rest is no longer counted
			c.held.release()
		})
	}
	if errors.Is(err, kerr.GroupAuthorizationFailed) || errors.Is(err, kerr.GroupMaxSizeReached) || errors.Is(err, kerr.InconsistentGroupProtocol) {
		c.socket.Complain("refused a member of a Kafka group", err, "group", id)
	}
	out.Version = in.Version
	if err != nil {
		out.ErrorCode, out.Generation, out.MemberID = groupCode(err), -1, in.MemberID
	}
	return nil
}

// subscriptions reads the topics with which every version of a consumer's metadata begins.
func subscriptions(in *kmsg.JoinGroupRequest) (topics []string) {
	for _, p := range in.Protocols {
		r := kbin.Reader{Src: p.Metadata}
		r.Int16()
		for n := r.ArrayLen(); in.ProtocolType == "consumer" && n > 0 && r.Ok(); n-- {
			topics = append(topics, r.String())
		}
	}
	slices.Sort(topics)
	return slices.Clone(slices.Compact(topics))
}

func (c *call) syncGroup(in *kmsg.SyncGroupRequest, out *kmsg.SyncGroupResponse) error {
	err := c.mayGoOn(in.Group)
	if err == nil {
		claim := c.claim(in.Group, in.MemberID, in.InstanceID, in.Generation)
		*out, err = c.tenant.groups.Sync(c.ctx, claim, in, func() {
			*in = kmsg.SyncGroupRequest{Version: in.Version} // the rest is no longer counted
			c.held.release()
		})
	}
	out.Version, out.ErrorCode = in.Version, groupCode(err)
	return nil
}

func (c *call) heartbeat(in *kmsg.HeartbeatRequest, out *kmsg.HeartbeatResponse) error {
	err := c.mayGoOn(in.Group)
	if err == nil {
		err = c.tenant.groups.Heartbeat(c.claim(in.Group, in.MemberID, in.InstanceID, in.Generation))
	}
	out.ErrorCode = groupCode(err)
	return nil
}

func (c *call) leaveGroup(in *kmsg.LeaveGroupRequest, out *kmsg.LeaveGroupResponse) error {
	if len(in.Members) > maxItems {
		return errTooMany
	}
	if out.ErrorCode = groupCode(c.mayGoOn(in.Group)); out.ErrorCode != 0 {
		return nil
	}
	if in.Version < 3 {
		out.ErrorCode = groupCode(c.tenant.groups.Leave(c.claim(in.Group, in.MemberID, nil, 0)))
	}
	for _, m := range in.Members {
		err := c.tenant.groups.Leave(c.claim(in.Group, m.MemberID, m.InstanceID, 0))
		out.Members = append(out.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: groupCode(err)})
	}
	return nil
}
