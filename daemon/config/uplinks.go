package config

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/topic"
)

// Uplink is [uplinks.NAME].
type Uplink struct {
	Name         string
	Brokers      []string       `toml:"brokers" required:"[\"kafka.example.com:9092\"]"`
	Delivery     string         `toml:"delivery" default:"at_least_once" oneof:"at_least_once exactly_once"`
	StateTopic   string         `toml:"state_topic" default:"sluice.state"`
	Compression  string         `toml:"compression" default:"snappy" oneof:"none snappy gzip lz4 zstd"`
	MaxBandwidth BytesPerSecond `toml:"max_bandwidth" default:"off" min:"1kbit/s"`
	RenamedFrom  string         `toml:"renamed_from"`
	TLS          *UplinkTLS     `toml:"tls"`      // nil if off
	SASL         *SASL          `toml:"sasl"`     // nil if off
	DataCap      *DataCap       `toml:"data_cap"` // nil if there is none
	Forwards     []Forward      `toml:"forward"`
	Downlinks    []Downlink     `toml:"downlink"`
	ProxyKeys
}

// UplinkTLS is [uplinks.NAME.tls], and [storage.mysql.tls].
type UplinkTLS struct {
	Enabled bool `toml:"enabled" default:"true"`
	RemoteTLS
}

// checked reports the faults of the files, and returns nil if TLS is off.
func (t *UplinkTLS) checked(at place) *UplinkTLS {
	if t == nil || !t.Enabled {
		return nil
	}
	_, err := t.load()
	refuseFiles(at, err)
	return t
}

// Config reads the certificate files afresh and returns the config for dialling, or nil if TLS
// is off. Its ServerName is empty unless the file sets one, so the dialler must use link.TLSFor.
func (t *UplinkTLS) Config() (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	return t.load()
}

// ConfigFor is Config for a remote that has one address.
func (t *UplinkTLS) ConfigFor(address string) (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	named := t.RemoteTLS
	if named.ServerName == "" {
		named.ServerName, _, _ = net.SplitHostPort(address)
	}
	return named.load()
}

func (u *Uplink) check(c *Config, at place) {
	for i, broker := range u.Brokers {
		at.child("brokers").item(i).refuse(checkBroker(broker))
	}
	at.child("state_topic").refuse(checkKafkaTopic(u.StateTopic))
	u.checkProxy(at)
	u.TLS = u.TLS.checked(at.child("tls"))
	if u.SASL != nil {
		u.SASL.checkFor(u, at)
	}
	checkRename(at.child("renamed_from"), "an", "uplink", u.RenamedFrom, c.Uplinks, Uplink.names)
	u.checkForwards(c, at.child("forward"))
	u.checkDownlinks(c, at.child("downlink"))
	u.DataCap.checkWith(u.Forwards, at.child("data_cap"))
}

func (u Uplink) names() (name, renamedFrom string) { return u.Name, u.RenamedFrom }

// checkRename makes sure that one uplink, or one bridge, alone owns the cursors of an old name.
func checkRename[L any](at place, article, kind, oldName string, others []L, names func(L) (name, renamedFrom string)) {
	adopter := slices.IndexFunc(others, func(other L) bool { _, from := names(other); return from == oldName })
	switch err := topic.CheckName(oldName); {
	case oldName == "":
	case err != nil:
		at.refuse(err)
	case at.doc.root.child(kind + "s").child(oldName).isSet():
		at.refuse(fmt.Errorf("%s %s still has this name; give the name that this %[2]s had before, or remove the key", article, kind))
	case adopter >= 0:
		name, _ := names(others[adopter])
		at.refuse(fmt.Errorf("%s %s adopts these cursors too; keep the key in one of the two", kind, joinKey(name)))
	}
}

// Forward is [[uplinks.NAME.forward]].
type Forward struct {
	Stream string `toml:"stream" required:"\"telemetry\""`
	// Topic is a template that may hold {gateway}, {namespace}, {stream} and {topic}.
	Topic    string   `toml:"topic"`
	Priority int      `toml:"priority" default:"0"`
	Filters  []string `toml:"filters"`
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
		found := c.checkForwarded(stream, "uplink", f.Stream, forwarded)
		c.checkForwardFilters(at.item(i).child("filters"), f.Stream, f.Filters)
		if template := at.item(i).child("topic"); found || template.isSet() {
			template.refuse(f.checkTopic(c, u.StateTopic))
		}
	}
}

func (f *Forward) checkTopic(c *Config, stateTopic string) error {
	s, _ := c.Stream(f.Stream)
	// {topic} differs for each message, so a letter stands in for it.
	name := strings.NewReplacer("{gateway}", cmp.Or(c.Gateway.ID, "g"), "{namespace}", cmp.Or(s.Namespace, "default"), "{stream}", f.Stream, "{topic}", "t").Replace(f.Topic)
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

func checkBroker(text string) error {
	switch {
	case isConnectionString(text):
		return errors.New("this is a connection string, which goes in sasl.password; write here only its host, followed by :9093")
	case strings.Contains(text, "://") || strings.Contains(text, "@"):
		return errors.New("a broker is only host:port; set up encryption and the login in the uplink's tls and sasl tables")
	case strings.ContainsAny(text, ",;"):
		return errors.New(`several brokers in one string; quote each, as in ["a:9092", "b:9092"]`)
	}
	return checkRemoteAddress(text, "kafka.example.com:9092")
}
