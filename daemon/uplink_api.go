package daemon

import (
	"context"

	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/daemon/admin"
)

// The API's routes for uplinks.
const (
	HoldingsPath = "/api/v1/uplinks/holdings"
	ResendPath   = "/api/v1/uplinks/resend"
	DismissPath  = "/api/v1/uplinks/resend/dismiss"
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
}

func serveUplink[In interface{ name() string }, Out any](d *Daemon, route string, call func(context.Context, *uplink.Uplink, In) (Out, error)) {
	admin.Handle(d.api, route, func(ctx context.Context, in In) (out Out, err error) {
		u, err := findLink[runningUplink](d, "uplink", in.name())
		if err != nil {
			return out, err
		}
		return call(ctx, u.Uplink, in)
	})
}
