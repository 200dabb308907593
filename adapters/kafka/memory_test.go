package kafka

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/budget"
)

func TestASlowProducerGoesOnWhileOthersWait(t *testing.T) {
	t.Parallel()
	r := start(t)
	slow, request := r.dial(), produceRequest("plant", 0, seal(numbered(-1, -1, 0, 10_000)))
	request.SetVersion(9)
	data, incoming := encodeRequest(request), r.server.incoming
	_, err := slow.Write(data[:len(data)-3000])
	must(t, err)
	eventually(t, "it to hold memory", func() bool { return r.server.Memory().Used(budget.Input) > 0 })
	var other reservations
	taken := make(chan error, 1)
	go func() { taken <- other.take(t.Context(), incoming, incoming.size) }()
	for part := range slices.Chunk(data[len(data)-3000:], 100) {
		time.Sleep(listen.StallWait / 20)
		_, err = slow.Write(part)
		must(t, err)
	}
	wantCode(t, "producing", receive[*kmsg.ProduceResponse](slow, request).Topics[0].Partitions[0].ErrorCode, nil)
	must(t, <-taken)
	other.release()
}

func TestGroupMembersAreCountedAndANewOneNeedsMemory(t *testing.T) {
	r := start(t)
	p, memory := r.dial(), r.server.Memory()
	ask[*kmsg.ListGroupsResponse](p, &kmsg.ListGroupsRequest{})
	before := memory.Used(budget.Clients)
	joined := ask[*kmsg.JoinGroupResponse](p, joinRequest("g", "", "plant"))
	equal(t, "whether the member is counted", memory.Used(budget.Clients) > before, true)

	memory.Resize(16 << 20)
	memory.Charge(budget.Clients, 12<<20)
	wantCode(t, "a new member", ask[*kmsg.JoinGroupResponse](p, joinRequest("other", "", "plant")).ErrorCode, kerr.CoordinatorNotAvailable)
	wantCode(t, "joining again", ask[*kmsg.JoinGroupResponse](p, joinRequest("g", joined.MemberID, "plant")).ErrorCode, nil)
	memory.Release(budget.Clients, 12<<20)

	ask[*kmsg.LeaveGroupResponse](p, &kmsg.LeaveGroupRequest{Group: "g", MemberID: joined.MemberID, Members: []kmsg.LeaveGroupRequestMember{{MemberID: joined.MemberID}}})
	equal(t, "what is counted after it has left", memory.Used(budget.Clients), before)
}
