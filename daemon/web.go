package daemon

import (
	"io"
	"net/http"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/admin/console"
	"github.com/sluice-mq/sluice/daemon/admin/web"
	"github.com/sluice-mq/sluice/router/access"
)

// An AdminStatus is the HTTP listeners' condition.
type AdminStatus struct {
	Listeners []string `json:"listeners"`
	// Error says why one that is in the config is not among them.
	Error string `json:"error"`
}

// A webListener serves the console, the API and metrics over TCP.
type webListener struct {
	base
	server *web.Server
}

func newWeb(d *Daemon) component {
	d.api.HandleFunc("GET "+web.HealthPath, d.serveHealth)
	d.api.HandleFunc("GET /metrics", d.serveMetrics)
	d.api.HandleFunc("GET "+admin.OpenAPIPath, admin.ServeOpenAPI)
	d.api.HandleFunc("GET /{$}", console.Serve)
	login := func(who access.Credentials) (*access.Handle, error) { return d.gate.Login(who) } // there is no Gate yet
	return &webListener{base{d: d}, web.New(web.Options{API: d.api, Login: login, Ports: &d.ports, Logger: d.log, Memory: d.memory})}
}

func (w *webListener) prepare(r *reload) (change, error) {
	c := r.config.Admin
	settings := web.Settings{TLS: c.Certificates(), Hosts: c.Hosts}
	for _, l := range c.Listen {
		settings.Addresses = append(settings.Addresses, listen.Address{URL: *l.URL(), Loopback: !c.NeedsLogin(l)})
	}
	commit, abandon, err := w.server.Prepare(settings)
	return change{abandon: abandon, commit: func() {
		commit()
		if r.isStart() {
			w.run(w.server.Run)
		}
	}}, err
}

func (w *webListener) recheck() { w.server.Recheck() }

func (w *webListener) report(s *Status) {
	urls, err := w.server.Listeners()
	s.Admin = AdminStatus{Listeners: urls, Error: errorText(err)}
	if err != nil {
		s.addProblemAt(minor, "%s", err)
	}
}

// serveHealth gives no cause, since anyone may ask.
func (d *Daemon) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if d.storageStatus().Error != "" {
		http.Error(w, "messages cannot be stored", http.StatusServiceUnavailable)
		return
	}
	for acks := range each[*slowAcks](d) {
		if acks.isUnusable() {
			http.Error(w, "messages are stored too slowly", http.StatusServiceUnavailable)
			return
		}
	}
	_, _ = io.WriteString(w, "ok\n")
}
