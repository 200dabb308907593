package kafka

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/group"
)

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
