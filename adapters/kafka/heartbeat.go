package kafka

import "github.com/twmb/franz-go/pkg/kmsg"

func (c *call) heartbeat(in *kmsg.HeartbeatRequest, out *kmsg.HeartbeatResponse) error {
	err := c.mayGoOn(in.Group)
	if err == nil {
		err = c.tenant.groups.Heartbeat(c.claim(in.Group, in.MemberID, in.InstanceID, in.Generation))
	}
	out.ErrorCode = groupCode(err)
	return nil
}
