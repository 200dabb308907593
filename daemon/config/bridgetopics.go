package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/topic"
)

// maxBridgeSources keeps dispatch, which tries each, quick.
const maxBridgeSources = 256

// BridgeForward is [[bridges.NAME.forward]].
type BridgeForward struct {
	Stream      string   `toml:"stream" required:"\"telemetry\""`
	Filters     []string `toml:"filters"`
	StripPrefix string   `toml:"strip_prefix"`
	AddPrefix   string   `toml:"add_prefix"`
	Retain      bool     `toml:"retain" default:"true"`
	WhenDenied  string   `toml:"when_denied" default:"pause" oneof:"pause set_aside"`
}

// BridgeSource is [[bridges.NAME.subscribe]].
type BridgeSource struct {
	Filter      string `toml:"filter" required:"\"commands/#\""`
	StripPrefix string `toml:"strip_prefix"`
	AddPrefix   string `toml:"add_prefix"`
}

func (b *Bridge) checkForwards(c *Config, at place) {
	forwarded := map[string]bool{}
	for i, f := range b.Forwards {
		if f.Stream == "" || at.doc.full() {
			continue
		}
		item, namespace := at.item(i), namespace.Default
		if j := slices.IndexFunc(c.Streams, func(s Stream) bool { return s.Name == f.Stream }); j >= 0 {
			namespace = c.Streams[j].Namespace
		}
		switch engine, ok := c.engineOf(f.Stream); {
		case !ok:
			item.child("stream").refuse(noSuchStream(c, f.Stream))
		case namespace != b.Namespace && slices.Contains(c.NamespaceNames(), b.Namespace):
			item.child("stream").refuse(fmt.Errorf("the Stream is in another namespace than the bridge; set the bridge's namespace = %q", namespace))
		case forwarded[f.Stream]:
			item.child("stream").refuse(errors.New("this bridge forwards the Stream already; remove one forward, or move it to another bridge"))
		case engine == "memory":
			item.child("stream").warn(`%s is on the memory engine, so a restart loses what is not yet sent; use engine = "wal"`, f.Stream)
		case f.Stream == LedgerStream && f.StripPrefix == "" && f.AddPrefix == "":
			item.child("stream").warn("brokers refuse Topics under %s, where the ledger's are; set strip_prefix or add_prefix", access.SystemPrefix)
		}
		forwarded[f.Stream] = true
		checkFilters(c, item.child("filters"), f.Filters)
		checkPrefixes(item, f.StripPrefix, f.AddPrefix)
	}
}

func (b *Bridge) checkSources(c *Config, at place) {
	if len(b.Sources) > maxBridgeSources {
		at.fail("there are %d subscriptions; use at most %d, with wildcards", len(b.Sources), maxBridgeSources)
		return
	}
	for i, s := range b.Sources {
		if s.Filter == "" {
			continue
		}
		filter := at.item(i).child("filter")
		if err := b.checkSource(c, s); err != nil {
			filter.refuse(err)
		} else if slices.ContainsFunc(b.Sources[:i], func(other BridgeSource) bool { return other.Filter == s.Filter }) {
			filter.refuse(errors.New("the bridge has this filter already, and the remote would keep only one; remove one"))
		} else if strings.TrimSpace(s.Filter) != s.Filter {
			filter.warn("the filter starts or ends with a space, which Topics must then have too; remove it")
		}
		checkPrefixes(at.item(i), s.StripPrefix, s.AddPrefix)
	}
}

func (b *Bridge) checkSource(c *Config, s BridgeSource) error {
	if err := c.Limits.Topic().CheckFilter(s.Filter); err != nil {
		return err
	}
	kind, rest, _ := strings.Cut(s.Filter, "/")
	name, topics, _ := strings.Cut(rest, "/")
	switch named := slices.Contains([]string{"$queue", "$stream", "$table"}, kind); {
	case named && b.Protocol == "3.1.1":
		return errors.New("a " + kind + `/ source needs a Subscription Identifier to route its messages, and MQTT 3.1.1 has none; set protocol = "5"`)
	case named && (name == "" || strings.ContainsAny(name, "+#")):
		return errors.New("the name is missing; write " + kind + "/NAME or " + kind + "/NAME/FILTER")
	case kind == "$share" && (name == "" || strings.ContainsAny(name, "+#") || topics == ""):
		return errors.New("the group or the filter is missing; write $share/GROUP/FILTER")
	case strings.HasPrefix(s.AddPrefix+strings.TrimPrefix(s.Filter, s.StripPrefix), access.SystemPrefix):
		return errors.New("only the gateway publishes under " + access.SystemPrefix + `; set another add_prefix, as in "remote/"`)
	}
	return nil
}

func checkPrefixes(at place, strip, add string) {
	for _, p := range [][2]string{{"strip_prefix", strip}, {"add_prefix", add}} {
		key, prefix := at.child(p[0]), p[1]
		if prefix == "" {
			continue
		}
		if err := topic.Check(prefix); err != nil {
			key.refuse(err)
		} else if !strings.HasSuffix(prefix, "/") {
			key.warn("the prefix does not end with /, so it ends within a level; add one")
		}
	}
}
