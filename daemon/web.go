package daemon

import (
	"io"
	"net/http"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/admin/console"
	"github.com/sluice-mq/sluice/daemon/admin/web"
	"github.com/sluice-mq/sluice/daemon/config"
)

// An AdminStatus is the HTTP listeners' condition.
type AdminStatus struct {
	Listeners []string `json:"listeners"`
	// Error says why one that is in the config is not among them.
	Error string `json:"error"`
}

// prepareWeb gives the Status its parts before anything reads it. Nothing listens
// until startWeb, when all the routes are there.
func (d *Daemon) prepareWeb() error {
	d.web = web.New(web.Options{API: d.api, Login: d.gate.Login, Logger: d.log})
	d.onStatus(func(s *Status) {
		var err error
		if s.Admin.Listeners, err = d.web.Listeners(); err != nil {
			s.Admin.Error = err.Error()
		}
	})
	return nil
}

func (d *Daemon) startWeb() error {
	d.api.HandleFunc("GET "+web.HealthPath, d.serveHealth)
	d.api.HandleFunc("GET /metrics", d.serveMetrics)
	d.api.HandleFunc("GET "+admin.OpenAPIPath, admin.ServeOpenAPI)
	d.api.HandleFunc("GET /{$}", console.Serve)
	d.run(d.web.Run)
	return d.followListeners(func(c *config.Config) error {
		s := web.Settings{TLS: c.Admin.Certificates(), Hosts: c.Admin.Hosts}
		for _, l := range c.Admin.Listen {
			s.Listeners = append(s.Listeners, web.Listener{URL: *l.URL(), NeedsLogin: c.Admin.NeedsLogin(l)})
		}
		return d.web.Set(s)
	})
}

// serveHealth gives no cause, since anyone may ask.
func (d *Daemon) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if d.storageStatus().Error != "" {
		http.Error(w, "messages cannot be stored", http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}
