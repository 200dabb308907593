package queue

import "github.com/sluice-mq/sluice/router"

// Role implements [router.HasRole]. A Queue that a client made misses Messages only
// for itself, unless they are addressed to it.
func (q *Queue) Role(m *router.Message) router.Role {
	if q.current().Spec().Created && m.Topic != q.Address() {
		return router.Optional
	}
	return router.Required
}

// Place implements [router.HasPlace].
func (q *Queue) Place() string { return q.set.Place(q.current().Spec()) }
