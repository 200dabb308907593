package config

import (
	"strings"

	"github.com/sluice-mq/sluice/router/namespace"
)

const deadStream = "routes.dead"

// DeadStreamOf names the Stream for the dead letters of a namespace's routes, and of Sparkplug.
func DeadStreamOf(name string) string {
	if name == namespace.Default {
		return deadStream
	}
	return deadStream + "." + name
}

// HoldsDeadLetters reports whether the Stream is one that DeadStreamOf names.
func (s Stream) HoldsDeadLetters() bool { return s.Internal && strings.HasPrefix(s.Name, deadStream) }

func (c *Config) addDeadStream(at place, namespace string) {
	// Dead letters must hold up nothing, even if an uplink forwards them.
	c.addRouteStream(at, Stream{Name: DeadStreamOf(namespace), Namespace: namespace, MaxSize: deadStreamSize, WhenFull: "drop_oldest"})
}
