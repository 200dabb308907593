package kafka

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/group"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/stream"
)

// groupName is a group id as the rest of the gateway knows it. One that is a
// name stays as it is, and in any other a slash or a wildcard is escaped.
func groupName(id string) string { return strings.ReplaceAll(url.PathEscape(id), "+", "%2B") }

// countMembers counts those of a group that subscribe to a Stream.
func (r *tenant) countMembers(stream, name string) int {
	id, _ := url.PathUnescape(name) // no group has the empty id
	return r.groups.Count(id, func(topic string) bool { return streamName(topic) == stream })
}

func (c *conn) offsets() *replay.Groups { return replay.In(c.handle.Namespace()) }

func (c *conn) claim(id, member string, instance *string, generation int32) group.Claim {
	return group.Claim{Group: id, Account: c.handle.Account(), Member: member, Instance: instance, Generation: generation, Admin: c.handle.Admin()}
}

// mayUseGroup asks about the given topics and those of the group's members, so
// that owning one topic is no way into a group that reads another.
func (c *conn) mayUseGroup(id string, topics ...string) error {
	if id == "" || len(id) > maxNameBytes {
		return kerr.InvalidGroupID
	}
	var filters []string
	for _, name := range slices.Concat(topics, c.tenant.groups.Topics(id)) {
		if s := stream.Kind.In(c.handle.Namespace()).Get(streamName(name)); s != nil {
			filters = append(filters, s.Options().Filters...)
		} else {
			filters = append(filters, topicName(name))
		}
	}
	if err := replay.MayUseGroup(c.handle, groupName(id), filters...); err != nil {
		return refusal(kerr.GroupAuthorizationFailed, "%v", err)
	}
	return nil
}

// mayGoOn is mayUseGroup for a member. One whose group has gone is told to join again, and not that it is barred.
func (c *conn) mayGoOn(id string) error {
	err := c.mayUseGroup(id)
	if errors.Is(err, kerr.GroupAuthorizationFailed) && len(c.tenant.groups.Topics(id)) == 0 {
		return kerr.UnknownMemberID
	}
	return err
}

// groupCode is codeOf for a request about a group, where clients retry another error.
func groupCode(err error) int16 {
	switch code := codeOf(err); {
	case code == kerr.KafkaStorageError.Code || code == kerr.NotLeaderForPartition.Code:
		return kerr.CoordinatorNotAvailable.Code
	case errors.Is(err, feed.ErrConflict):
		return kerr.NonEmptyGroup.Code
	default:
		return code
	}
}

func (c *call) listGroups(in *kmsg.ListGroupsRequest, out *kmsg.ListGroupsResponse) error {
	if len(in.StatesFilter)+len(in.TypesFilter) > maxItems {
		return errTooMany
	}
	streams, err := c.offsets().Streams()
	out.ErrorCode = groupCode(err)
	ids := c.tenant.groups.Names()
	for name := range streams {
		if id, err := url.PathUnescape(name); err == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		g := c.tenant.groups.Describe(id)
		if matchesFilter(in.StatesFilter, g.State) && matchesFilter(in.TypesFilter, "classic") && c.mayUseGroup(id, streams[groupName(id)]...) == nil {
			out.Groups = append(out.Groups, kmsg.ListGroupsResponseGroup{Group: id, ProtocolType: g.ProtocolType, GroupState: g.State, GroupType: "classic"})
		}
	}
	return nil
}

func matchesFilter(filter []string, value string) bool {
	return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool { return strings.EqualFold(wanted, value) })
}

func (c *call) describeGroups(in *kmsg.DescribeGroupsRequest, out *kmsg.DescribeGroupsResponse) error {
	ids, err := distinct(in.Groups, itself)
	streams, unread := c.offsets().Streams()
	for _, id := range ids {
		answer, topics := c.tenant.groups.Describe(id), streams[groupName(id)]
		if answer.State == group.Empty && len(topics) == 0 && unread == nil {
			answer.State, answer.ProtocolType = group.Dead, ""
		} else if err := cmp.Or(unread, c.mayUseGroup(id, topics...)); err != nil {
			answer = kmsg.NewDescribeGroupsResponseGroup()
			answer.Group, answer.ErrorCode = id, groupCode(err)
		}
		out.Groups = append(out.Groups, answer)
	}
	return err
}

func (c *call) deleteGroups(in *kmsg.DeleteGroupsRequest, out *kmsg.DeleteGroupsResponse) error {
	ids, err := distinct(in.Groups, itself)
	streams, unread := c.offsets().Streams()
	for _, id := range ids {
		err := unread
		if err == nil {
			err = c.deleteGroup(id, streams[groupName(id)])
		}
		out.Groups = append(out.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: groupCode(err)})
	}
	return err
}

func (c *call) deleteGroup(id string, streams []string) error {
	idle := c.tenant.groups.Describe(id).State == group.Empty
	if idle && len(streams) == 0 {
		return kerr.GroupIDNotFound
	}
	err := c.mayUseGroup(id, streams...)
	if !idle {
		return cmp.Or[error](err, kerr.NonEmptyGroup)
	}
	for _, name := range streams {
		if err == nil {
			err = c.offsets().Delete(c.ctx, name, groupName(id))
		}
	}
	return err
}
