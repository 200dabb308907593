package daemon

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/stream"
)

// linkReaders names the links that forward a Stream.
func linkReaders(c *config.Config, streamName string) []stream.Reader {
	return slices.Concat(uplinkReaders(c, streamName), bridgeReaders(c, streamName))
}

// linkOfReader says which link has a Cursor. Its name is KIND:NAME, but an uplink's is only NAME.
func linkOfReader(reader string) (kind, name string) {
	if kind, name, ok := strings.Cut(reader, ":"); ok {
		return kind, name
	}
	return "uplink", reader
}

// links are the running uplinks, or bridges, each with the config that it was started on.
type links[C any, L interface{ Close() }] struct {
	mu      sync.Mutex
	running []link[C, L] // by name
}

type link[C, L any] struct {
	name   string
	config C
	link   L
}

func (s *links[C, L]) list() (all []L) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.running {
		all = append(all, l.link)
	}
	return all
}

// start starts the named link, unless it is running.
func (s *links[C, L]) start(name string, config C, start func() (L, error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, running := slices.BinarySearchFunc(s.running, name, func(l link[C, L], name string) int { return cmp.Compare(l.name, name) })
	if running {
		return nil
	}
	l, err := start()
	if err == nil {
		s.running = slices.Insert(s.running, at, link[C, L]{name, config, l})
	}
	return err
}

// keep stops each link whose config is not among those given. They stop
// together, so that several dead ones cost one wait.
func (s *links[C, L]) keep(configs []C) {
	var closing sync.WaitGroup
	defer closing.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = slices.DeleteFunc(s.running, func(l link[C, L]) bool {
		if slices.ContainsFunc(configs, func(c C) bool { return reflect.DeepEqual(c, l.config) }) {
			return false
		}
		closing.Go(l.link.Close)
		return true
	})
}

// lastGood gives a certificate loader that goes on with what it had while the files are bad.
func lastGood[T any](load func() (T, error)) func() (T, error) {
	var mu sync.Mutex
	last, fault := load()
	return func() (T, error) {
		mu.Lock()
		defer mu.Unlock()
		if fresh, err := load(); err == nil {
			last, fault = fresh, nil
		}
		return last, fault
	}
}
