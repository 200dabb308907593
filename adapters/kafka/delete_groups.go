package kafka

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/group"
)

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
