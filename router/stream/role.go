package stream

import "github.com/sluice-mq/sluice/router"

// Role implements [router.HasRole]. A Stream that a client made misses Messages only for itself.
func (s *Stream) Role(*router.Message) router.Role {
	if s.Options().Spec().Created {
		return router.Optional
	}
	return router.Required
}

// Place implements [router.HasPlace].
func (s *Stream) Place() string { return s.place }
