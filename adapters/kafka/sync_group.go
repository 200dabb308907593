package kafka

import "github.com/twmb/franz-go/pkg/kmsg"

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
