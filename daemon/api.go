package daemon

import (
	"context"

	"github.com/sluice-mq/sluice/adapters/mqtt"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/operate"
)

// Routes of the API.
const (
	ReloadPath  = "/api/v1/reload"
	ClientsPath = "/api/v1/clients"
	ExplainPath = "/api/v1/explain"
)

func (d *Daemon) startAdmin() error {
	admin.Handle(d.api, "GET "+StatusPath, func(context.Context, struct{}) (*Status, error) { return d.Status(), nil })
	admin.Handle(d.api, "POST "+ReloadPath, func(context.Context, struct{}) (*ConfigStatus, error) {
		err := d.Reload()
		return d.reloader.status.Load(), err
	})
	admin.Handle(d.api, "GET "+ClientsPath, func(context.Context, struct{}) ([]mqtt.Client, error) {
		return mqtt.JoinClients(d.mqtt.Clients(), d.kafka.clients(), d.amqp.Clients()), nil
	})
	d.serveSessions()
	admin.Handle(d.api, "GET "+ExplainPath, d.explain)
	admin.Handle(d.api, "GET "+EnginePath, d.judgeEngine)
	admin.Handle(d.api, "POST "+DoctorPath, d.diagnose)
	operate.Register(d.api, d.gate, &d.reloader.mu, d.routesTaking)
	stop, err := admin.Serve(string(d.config.Gateway.DataDir), d.api, d.log)
	if err != nil {
		// FAT has no sockets, and a full disk no room for one. Messages matter more.
		d.log.Warn("cannot open the admin socket, so commands such as status will not reach this daemon", "cause", err)
		return nil
	}
	d.onStop(func() error { stop(); return nil })
	return nil
}
