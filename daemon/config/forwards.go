package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Forward is [[uplinks.NAME.forward]].
type Forward struct {
	Stream string `toml:"stream" required:"\"telemetry\""`
	// Topic is a template that may hold {gateway}, {namespace}, {stream} and {topic}.
	Topic    string `toml:"topic"`
	Priority int    `toml:"priority" default:"0"`
}

func (u *Uplink) checkForwards(c *Config, at place) {
	if len(u.Forwards) == 0 && len(u.Downlinks) == 0 {
		at.warn("the uplink sends nothing; add [[%s]] with a stream", at.key)
	}
	forwarded := map[string]bool{}
	for i := range u.Forwards {
		f, stream := &u.Forwards[i], at.item(i).child("stream")
		if f.Stream == "" || at.doc.full() {
			continue
		}
		f.Topic = cmp.Or(f.Topic, f.Stream)
		engine, ok := c.engineOf(f.Stream)
		switch {
		case !ok:
			stream.refuse(noSuchStream(c, f.Stream))
		case forwarded[f.Stream]:
			stream.refuse(errors.New("this uplink forwards the Stream already; remove one forward, or move it to another uplink"))
		case engine == "memory":
			stream.warn(`%s is on the memory engine, so a restart loses what is not yet sent; use engine = "wal"`, f.Stream)
		}
		forwarded[f.Stream] = true

		if template := at.item(i).child("topic"); ok || template.isSet() {
			if err := f.checkTopic(c.Gateway.ID, u.StateTopic); err != nil {
				template.refuse(err)
			}
		}
	}
}

func noSuchStream(c *Config, name string) error {
	names := []string{LedgerStream}
	for _, s := range c.Streams {
		names = append(names, s.Name)
	}
	if guess := nearest(name, names); guess != "" {
		return fmt.Errorf("there is no such Stream; did you mean %s?", printable(guess))
	}
	return errors.New("there is no such Stream; define it as [streams.NAME], or correct the name")
}

func (f *Forward) checkTopic(gateway, stateTopic string) error {
	// {topic} differs for each message, so a letter stands in for it.
	name := strings.NewReplacer("{gateway}", cmp.Or(gateway, "g"), "{namespace}", "default", "{stream}", f.Stream, "{topic}", "t").Replace(f.Topic)
	switch {
	case strings.ContainsAny(name, "{}"):
		return errors.New("unknown placeholder or stray brace; use {gateway}, {namespace}, {stream} or {topic}")
	case name == stateTopic && !strings.Contains(f.Topic, "{topic}"):
		return errors.New("this is the uplink's state_topic, where compaction would delete records; choose another topic")
	}
	return checkKafkaTopic(name)
}

// A count in a regexp would take 1 KiB of memory for each repeat, so lengths are checked apart.
var kafkaTopic = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

func checkKafkaTopic(name string) error {
	if len(name) > 249 || !kafkaTopic.MatchString(name) || name == "." || name == ".." {
		return errors.New("not a name for a Kafka topic; use up to 249 letters, digits, '.', '_' and '-', with '.' in place of '/'")
	}
	return nil
}
