package web

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
)

// HealthPath is the one route that is open to all.
const HealthPath = "/healthz"

const (
	// maxTurns caps the requests whose answers are in memory. One with a large body takes them all.
	maxTurns       = 4
	smallBodyBytes = 64 << 10
	// largeBodyBytes is what the Budget counts for a body over smallBodyBytes.
	largeBodyBytes = 1 << 20
	turnWait       = 10 * time.Second
)

var headers = map[string]string{
	"Cache-Control":                "no-store",
	"Content-Security-Policy":      "default-src 'none'; frame-ancestors 'none'", // the console sets its own
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	for name, value := range headers {
		w.Header().Set(name, value)
	}
	c := r.Context().Value(connKey{}).(*conn)
	switch {
	case r.URL.Path == HealthPath:
		s.options.API.ServeHTTP(w, r)
	case !s.knowsHost(c.port, r.Host):
		admin.Fail(w, http.StatusForbidden, "this is not a name that the gateway answers to; use its IP address, or add the name to admin.hosts")
	case s.crossSite(r):
		admin.Fail(w, http.StatusForbidden, "the request comes from another site's page")
	default:
		defer c.setBusy(false, nil)
		if s.admit(w, r, c) {
			s.takeTurn(w, r)
		}
	}
}

// knowsHost stops DNS rebinding, in which a site points its own name at the gateway.
func (s *Server) knowsHost(l *listen.Port, header string) bool {
	host := (&url.URL{Host: header}).Hostname()
	is := func(name string) bool {
		return strings.EqualFold(strings.TrimSuffix(name, "."), strings.TrimSuffix(host, "."))
	}
	settings := s.settings.Load()
	if _, err := netip.ParseAddr(host); err == nil || is("") || is("localhost") || is(l.URL.Hostname()) || slices.ContainsFunc(settings.Hosts, is) {
		return true
	}
	if l.TLS() && settings.TLS != nil && settings.TLS.Certificates[0].Leaf.VerifyHostname(host) == nil {
		return true
	}
	// Anyone on the LAN can claim these two, so they do only where a password is asked.
	machine, _ := os.Hostname()
	return !l.Loopback && (is(machine) || is(machine+".local"))
}

// crossSite lets another site link to the console, and no more.
func (s *Server) crossSite(r *http.Request) bool {
	checked := *r
	if strings.HasPrefix(r.URL.Path, "/api/") {
		checked.Method = http.MethodPost // a GET would pass, and could hold a tap open
	}
	return s.origins.Check(&checked) != nil
}

// admit answers the request itself unless it may go on.
func (s *Server) admit(w http.ResponseWriter, r *http.Request, c *conn) bool {
	if c.port.Loopback {
		c.setBusy(true, nil)
		return true
	}
	name, password, _ := r.BasicAuth()
	if name == "" {
		challenge(w, "log in with an admin account")
		return false
	}
	login, err := s.options.Login(access.Credentials{Name: name, Password: []byte(password), HasPassword: true, Remote: c.RemoteAddr()})
	if err == nil {
		c.setBusy(true, login) // first, so that no Recheck falls between the two
		if login.Admin() {
			return true
		}
	}
	// Not the name, which is often a password typed in the wrong place.
	s.refusals.Do(func() { s.options.Logger.Warn("refused an HTTP login", "event", "admin", "address", r.RemoteAddr) })
	const notAdmin = "this is not an admin account; set admin = true under [accounts.NAME]"
	switch {
	case errors.Is(err, access.ErrBusy):
		w.Header().Set("Retry-After", "5")
		admin.Fail(w, http.StatusTooManyRequests, err.Error())
	case err != nil:
		challenge(w, access.ErrLogin.Error())
	case strings.Contains(r.Header.Get("Accept"), "text/html"):
		challenge(w, notAdmin) // after a 403 a browser never asks for another account
	default:
		admin.Fail(w, http.StatusForbidden, notAdmin)
	}
	return false
}

func challenge(w http.ResponseWriter, why string) {
	w.Header().Set("WWW-Authenticate", `Basic realm="Sluice", charset="UTF-8"`)
	admin.Fail(w, http.StatusUnauthorized, why)
}

func (s *Server) takeTurn(w http.ResponseWriter, r *http.Request) {
	api := s.options.API
	if !api.SendsLines(r) { // those have a cap of their own, and may last for hours
		turns := int64(1)
		if r.ContentLength < 0 || r.ContentLength > smallBodyBytes {
			turns = maxTurns
		}
		ctx, cancel := context.WithTimeout(r.Context(), turnWait)
		defer cancel()
		if s.turns.Acquire(ctx, turns) != nil {
			w.Header().Set("Retry-After", "5")
			admin.Fail(w, http.StatusServiceUnavailable, "too many requests are under way; try again shortly")
			return
		}
		defer s.turns.Release(turns)
		if turns == maxTurns {
			if !s.options.Memory.Reserve(budget.Input, largeBodyBytes) {
				w.Header().Set("Retry-After", "5")
				admin.Fail(w, http.StatusServiceUnavailable, s.options.Memory.Refuse("large HTTP request").Error())
				return
			}
			defer s.options.Memory.Release(budget.Input, largeBodyBytes)
		}
	}
	api.ServeHTTP(w, r)
}
