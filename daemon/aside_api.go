package daemon

import (
	"context"

	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router/stream"
)

// The API's routes for the records that uplinks and bridges have set aside.
const (
	AsidePath        = "/api/v1/uplinks/aside"
	AsideRetryPath   = "/api/v1/uplinks/aside/retry"
	AsideDiscardPath = "/api/v1/uplinks/aside/discard"
)

// An AsideName names a forward of an uplink or, if Bridge is set, of that.
type AsideName struct {
	ForwardName
	Bridge string `json:"bridge,omitempty"`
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

// An asideLink is an uplink or a bridge.
type asideLink interface {
	Asides(stream string) ([]stream.AsideRecord, uint64, error)
	RetryAsides(ctx context.Context, stream string) (uplink.Replayed, error)
	DiscardAsides(stream string) (uint64, error)
}

func (d *Daemon) serveAsides() {
	serveAside(d, "GET "+AsidePath, func(_ context.Context, l asideLink, stream string) (list AsideList, err error) {
		list.Records, list.Total, err = l.Asides(stream)
		return list, err
	})
	serveAside(d, "POST "+AsideRetryPath, func(ctx context.Context, l asideLink, stream string) (uplink.Replayed, error) {
		return l.RetryAsides(ctx, stream)
	})
	serveAside(d, "POST "+AsideDiscardPath, func(_ context.Context, l asideLink, stream string) (AsidesDiscarded, error) {
		n, err := l.DiscardAsides(stream)
		return AsidesDiscarded{n}, err
	})
}

func serveAside[Out any](d *Daemon, route string, call func(ctx context.Context, l asideLink, stream string) (Out, error)) {
	admin.Handle(d.api, route, func(ctx context.Context, in AsideName) (out Out, err error) {
		kind, name := "uplink", in.Uplink
		if in.Bridge != "" {
			kind, name = "bridge", in.Bridge
		}
		l, err := findLink[asideLink](d, kind, name)
		if err != nil {
			return out, err
		}
		return call(ctx, l, in.Stream)
	})
}
