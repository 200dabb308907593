package kafka

import (
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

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
