package daemon

import (
	"context"
	"fmt"

	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router/stream"
)

// The API's routes for uplinks.
const (
	HoldingsPath     = "/api/v1/uplinks/holdings"
	ResendPath       = "/api/v1/uplinks/resend"
	DismissPath      = "/api/v1/uplinks/resend/dismiss"
	AsidePath        = "/api/v1/uplinks/aside"
	AsideRetryPath   = "/api/v1/uplinks/aside/retry"
	AsideDiscardPath = "/api/v1/uplinks/aside/discard"
)

// An UplinkName names an uplink.
type UplinkName struct {
	Uplink string `json:"uplink"`
}

func (n UplinkName) name() string { return n.Uplink }

// A ForwardName names a forward.
type ForwardName struct {
	UplinkName
	Stream string `json:"stream"`
}

// A ResendRequest chooses records for an uplink to send again.
type ResendRequest struct {
	UplinkName
	uplink.Selection
}

// An AsideList holds the oldest records that are set aside, and counts them all.
type AsideList struct {
	Records []stream.AsideRecord `json:"records"`
	Total   uint64               `json:"total"`
}

// AsidesDiscarded counts the records that were deleted.
type AsidesDiscarded struct {
	Discarded uint64 `json:"discarded"`
}

func (d *Daemon) serveUplinks() {
	serveUplink(d, "GET "+HoldingsPath, func(_ context.Context, u *uplink.Uplink, _ UplinkName) (audit.Holdings, error) {
		return u.Holdings(), nil
	})
	serveUplink(d, "POST "+ResendPath, func(ctx context.Context, u *uplink.Uplink, r ResendRequest) ([]uplink.Resent, error) {
		return u.Resend(ctx, r.Selection)
	})
	serveUplink(d, "POST "+DismissPath, func(ctx context.Context, u *uplink.Uplink, f ForwardName) (uplink.Missing, error) {
		return u.DismissMissing(ctx, f.Stream)
	})
	serveUplink(d, "GET "+AsidePath, func(_ context.Context, u *uplink.Uplink, f ForwardName) (list AsideList, err error) {
		list.Records, list.Total, err = u.Asides(f.Stream)
		return list, err
	})
	serveUplink(d, "POST "+AsideRetryPath, func(ctx context.Context, u *uplink.Uplink, f ForwardName) (uplink.Replayed, error) {
		return u.RetryAsides(ctx, f.Stream)
	})
	serveUplink(d, "POST "+AsideDiscardPath, func(_ context.Context, u *uplink.Uplink, f ForwardName) (AsidesDiscarded, error) {
		n, err := u.DiscardAsides(f.Stream)
		return AsidesDiscarded{n}, err
	})
}

func serveUplink[In interface{ name() string }, Out any](d *Daemon, route string, call func(context.Context, *uplink.Uplink, In) (Out, error)) {
	admin.Handle(d.api, route, func(ctx context.Context, in In) (out Out, err error) {
		for _, u := range d.uplinks.list() {
			if u.Name() == in.name() {
				return call(ctx, u, in)
			}
		}
		return out, fmt.Errorf("the running daemon has no uplink called %q; sluice status lists those it has", in.name())
	})
}
