//go:build !core

package daemon

import (
	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/adapters/httppub"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
)

func init() { builtIn["the HTTP listener"] = newHTTP }

type httpListener struct{ listener[*httppub.Server] }

func newHTTP(d *Daemon) component {
	return &httpListener{listener[*httppub.Server]{base: base{d: d}, name: "http", newServer: func(o listen.Options) *httppub.Server {
		c := d.config.HTTP
		return httppub.New(httppub.Options{Options: o, MaxMessageBytes: int(c.MaxMessageSize), ConnectTimeout: c.ConnectTimeout, IdleTimeout: c.IdleTimeout})
	}}}
}

func (l *httpListener) report(s *Status) {
	unroutable := l.server.Unroutable()
	s.HTTP = HTTPStatus{l.reportWithNote(s, humanize.Comma(int64(unroutable))+" unroutable messages"), unroutable}
}

func (l *httpListener) metrics(s *Status, p *metrics.Page) {
	l.listener.metrics(s, p)
	p.About().Add("http_unroutable_messages_total", float64(s.HTTP.Unroutable), "Publishes that no Destination took.")
}
