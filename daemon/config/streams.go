package config

import (
	"slices"
	"strings"
	"time"
)

// memoryStreamSize replaces the default max_size where it is counted in RAM.
const memoryStreamSize = 4 << 20

// Stream is [streams.NAME].
type Stream struct {
	Name      string
	Namespace string        `toml:"namespace" default:"default"`
	Filters   []string      `toml:"filters" required:"[\"factory/#\"]"`
	Shards    int           `toml:"shards" default:"1" min:"1" max:"64"`
	Engine    string        `toml:"engine" oneof:"$engines"`
	MaxSize   Size          `toml:"max_size" default:"1GiB" min:"4MiB"`
	MaxAge    time.Duration `toml:"max_age" default:"off" min:"1ms"`
	WhenFull  string        `toml:"when_full" default:"reject" oneof:"reject drop_oldest"`
	IndexKeys bool          `toml:"index_keys"`
	IndexTags bool          `toml:"index_tags"`
	// Internal marks one that routes have added, and alone write to.
	Internal bool
}

func (s *Stream) check(c *Config, at place) {
	if strings.EqualFold(s.Name, LedgerStream) {
		at.fail("this name belongs to the event ledger; choose another, and set up the ledger under [ledger]")
	}
	c.chooseEngine(at, &s.Engine)
	if s.Engine == "memory" && !at.child("max_size").isSet() {
		s.MaxSize = memoryStreamSize
	}
	if err := CheckShardSize(s.Engine, int64(s.MaxSize), s.Shards); err != nil && s.MaxSize > 0 {
		at.child("max_size").refuse(err)
	}
	c.checkNamespace(at, s.Namespace)
	checkFilters(c, at.child("filters"), s.Filters)
}

func checkFilters(c *Config, at place, filters []string) {
	for i, filter := range filters {
		if err := c.Limits.Topic().CheckFilter(filter); err != nil {
			at.item(i).refuse(err)
		} else if strings.TrimSpace(filter) != filter {
			at.item(i).warn("the filter starts or ends with a space, which Topics must then have too; remove it")
		} else if slices.Contains(strings.Split(filter, "/"), "*") {
			at.item(i).warn("* is no wildcard, and matches only itself; use + for one level, or # for the rest")
		}
	}
}

// engineOf returns the engine of a Stream that a forward may name.
func (c *Config) engineOf(stream string) (engine string, ok bool) {
	if stream == LedgerStream {
		return c.Ledger.Engine, true
	}
	i, ok := slices.BinarySearchFunc(c.Streams, stream, func(s Stream, name string) int { return strings.Compare(s.Name, name) })
	if !ok {
		return "", false
	}
	return c.Streams[i].Engine, true
}
