package config

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/template"
	"github.com/sluice-mq/sluice/router/topic"
)

// maxDownlinks caps an uplink's, since each has its own connections and memory.
const maxDownlinks = 16

// Downlink is [[uplinks.NAME.downlink]].
type Downlink struct {
	// Topic has {gateway} filled in. To is a template for [template.New].
	Topic        string        `toml:"topic" required:"\"commands.{gateway}\""`
	To           string        `toml:"to" default:"{topic}"`
	Namespace    string        `toml:"namespace" default:"default"`
	Start        string        `toml:"start" default:"auto" oneof:"auto oldest newest"`
	MaxAge       time.Duration `toml:"max_age" default:"off" min:"1s" max:"3650d"`
	Retain       bool          `toml:"retain" default:"false"`
	MaxBatchSize Size          `toml:"max_batch_size" default:"2MiB" min:"2MiB" max:"16MiB"`
}

func (u *Uplink) checkDownlinks(c *Config, at place) {
	if coreBuild {
		return
	}
	if len(u.Downlinks) > maxDownlinks {
		at.fail("there are %d downlinks; use at most %d, and tell a topic's records apart by {key}", len(u.Downlinks), maxDownlinks)
		return
	}
	gateway := cmp.Or(c.Gateway.ID, "g")
	for i := range u.Downlinks {
		d, item := &u.Downlinks[i], at.item(i)
		if d.Topic == "" {
			continue
		}
		c.checkNamespace(item, d.Namespace)
		d.Topic = strings.ReplaceAll(d.Topic, "{gateway}", gateway)
		switch name, err := item.child("topic"), checkKafkaTopic(d.Topic); {
		case strings.ContainsAny(d.Topic, "{}"):
			name.refuse(errors.New("unknown placeholder or stray brace; the only one here is {gateway}"))
		case d.Topic == u.StateTopic:
			name.refuse(errors.New("this is the uplink's state_topic; choose another topic"))
		case slices.ContainsFunc(u.Downlinks[:i], func(other Downlink) bool { return other.Topic == d.Topic && other.Namespace == d.Namespace }):
			name.refuse(errors.New("the uplink brings this topic into the namespace already; remove one downlink"))
		case err != nil:
			name.refuse(err)
		default:
			d.checkTo(c, item.child("to"), gateway)
		}
	}
}

func (d *Downlink) checkTo(c *Config, at place, gateway string) {
	to, err := template.New(d.To, gateway, d.Topic)
	if err != nil {
		at.refuse(err)
		return
	}
	at.refuse(cmp.Or(checkNotSystem(to.Example()), c.Limits.Topic().Check(to.Example())))
	if len(to) == 1 || d.Retain || slices.ContainsFunc(c.allLogins(), func(l *Logins) bool { return l.ACLFile != "" }) {
		return
	}
	// A Queue would mix the downlink's Topics, with no ACL to keep its consumers apart.
	for _, q := range c.Queues {
		if q.Namespace == d.Namespace && slices.ContainsFunc(q.Filters, func(filter string) bool { return topic.Match(filter, to.Example()) }) {
			at.warn("the Queue %s takes this downlink's messages for every key, and gives each to any one of its consumers; "+
				"if they are commands for several devices, give each device a Queue with its own Topic", q.Name)
			return
		}
	}
}
