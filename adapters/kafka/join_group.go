package kafka

import (
	"cmp"
	"errors"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/group"
	"github.com/sluice-mq/sluice/router/stream"
)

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
