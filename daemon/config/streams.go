package config

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/topic"
)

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
	// SharesDisk says that max_size is not set, so that MaxSize bounds only the records that are sent.
	// It is no key, so the settings leave it to the status.
	SharesDisk bool `json:"-"`
	// Internal marks one that routes have added, and alone write to.
	Internal bool
}

func (s *Stream) check(c *Config, at place) {
	if strings.EqualFold(s.Name, LedgerStream) {
		at.fail("this name belongs to the event ledger; choose another, and set up the ledger under [ledger]")
	}
	c.chooseEngine(at, &s.Engine)
	shrinkInMemory(at, s.Engine, &s.MaxSize)
	s.SharesDisk = s.Engine != "memory" && !at.child("max_size").isSet()
	if err := CheckShardSize(s.Engine, int64(s.MaxSize), s.Shards); err != nil && s.MaxSize > 0 {
		at.child("max_size").refuse(err)
	}
	c.checkNamespace(at, s.Namespace)
	checkFilters(c, at.child("filters"), s.Filters)
}

// checkFilters also fills in {gateway}.
func checkFilters(c *Config, at place, filters []string) {
	for i := range filters {
		c.fillGateway(&filters[i])
		filter := filters[i]
		if err := c.Limits.Topic().CheckFilter(filter); err != nil {
			at.item(i).refuse(err)
		} else if strings.TrimSpace(filter) != filter {
			at.item(i).warn("the filter starts or ends with a space, which Topics must then have too; remove it")
		} else if slices.Contains(strings.Split(filter, "/"), "*") {
			at.item(i).warn("* is no wildcard, and matches only itself; use + for one level, or # for the rest")
		}
	}
}

// Stream finds a Stream that a link or a route may name.
func (c *Config) Stream(name string) (Stream, bool) {
	if name == LedgerStream {
		return Stream{Name: name, Namespace: namespace.Default, Filters: []string{access.SystemPrefix + "#"}, Engine: c.Ledger.Engine}, true
	}
	if i := slices.IndexFunc(c.Streams, func(s Stream) bool { return s.Name == name }); i >= 0 {
		return c.Streams[i], true
	}
	return Stream{}, false
}

// checkForwardFilters checks those of a link's forward of a Stream.
func (c *Config) checkForwardFilters(at place, name string, filters []string) {
	checkFilters(c, at, filters)
	if at.isSet() && len(filters) == 0 {
		at.warn("the list is empty, so the whole Stream is sent; list the Topics to send, or remove the key")
	}
	s, found := c.Stream(name)
	if !found || c.isRouted(name, "") { // a route may store any Topic
		return
	}
	stored := append(slices.Clip(s.Filters), strings.ReplaceAll(name, ".", "/")) // which a Kafka producer addresses
	for i, filter := range filters {
		if c.Limits.Topic().CheckFilter(filter) == nil && !slices.ContainsFunc(stored, func(own string) bool { return topic.Overlap(own, filter) }) {
			at.item(i).warn("the Stream %s takes in no such Topic, so this sends nothing; correct it, or add it to the Stream's filters", name)
		}
	}
}

// checkForwarded checks the stream key of a link's forward, and adds it to those that the link has forwarded.
func (c *Config) checkForwarded(at place, link, name string, forwarded map[string]bool) (found bool) {
	s, found := c.Stream(name)
	switch {
	case !found:
		names := []string{LedgerStream}
		for _, s := range c.Streams {
			names = append(names, s.Name)
		}
		at.refuse(noSuch("Stream", name, names, "define it as [streams.NAME], or correct the name"))
	case forwarded[name]:
		at.refuse(fmt.Errorf("this %[1]s forwards the Stream already; remove one forward, or move it to another %[1]s. "+
			"To send some Topics in another way, as for alarms, give them a Stream of their own and forward that", link))
	case s.Engine == "memory":
		at.warn(`%s is on the memory engine, so a restart loses what is not yet sent; use engine = "wal"`, name)
	}
	forwarded[name] = true
	return found
}
