package daemon

import (
	"context"

	"github.com/sluice-mq/sluice/daemon/admin"
)

// Routes of the API.
const (
	ReloadPath  = "/api/v1/reload"
	ExplainPath = "/api/v1/explain"
)

// An adminSocket serves the API in the data folder, for the commands.
type adminSocket struct{ base }

func newAdminSocket(d *Daemon) component {
	admin.Handle(d.api, "GET "+StatusPath, func(context.Context, struct{}) (*Status, error) { return d.Status(), nil })
	admin.Handle(d.api, "POST "+ReloadPath, func(context.Context, struct{}) (*ConfigStatus, error) {
		err := d.Reload()
		return d.reloader.status.Load(), err
	})
	admin.Handle(d.api, "GET "+ClientsPath, d.listClients)
	admin.Handle(d.api, "GET "+ExplainPath, d.explain)
	admin.Handle(d.api, "POST "+DoctorPath, d.diagnose)
	return &adminSocket{base{d: d}}
}

func (a *adminSocket) prepare(r *reload) (change, error) {
	return r.atStart(func() {
		stop, err := admin.Serve(string(r.config.Gateway.DataDir), a.d.api, a.d.log)
		if err != nil {
			// Messages matter more.
			a.d.log.Warn("cannot open the admin socket, so commands such as status will not reach this daemon", "cause", err)
			return
		}
		a.onClose(stop)
	})
}
