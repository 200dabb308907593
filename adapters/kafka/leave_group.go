package kafka

import "github.com/twmb/franz-go/pkg/kmsg"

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
