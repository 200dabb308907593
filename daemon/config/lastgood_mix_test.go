package config

import (
	"reflect"
	"strings"
	"testing"
)

// A history is the configs that one file has held, and their copies in a data folder.
type history struct{ remembered }

func newHistory(t *testing.T, proven string) history {
	h := history{remembered{t, nil, t.TempDir()}}
	h.config = h.accept(proven)
	h.must(Approve(h.dataDir, h.config.File))
	return h
}

func (h history) accept(text string) *Config {
	h.Helper()
	write(h.T, "sluice.toml", text)
	c, err := Load("sluice.toml")
	h.must(err)
	h.must(c.Remember(h.dataDir))
	return c
}

// edit accepts a config, and returns the last good one.
func (h history) edit(text string, u Unproven) *Config {
	h.Helper()
	h.accept(text)
	h.must(ApproveExcept(h.dataDir, h.config.File, u))
	good, err := LastGoodIn(h.dataDir, h.config.File)
	h.must(err)
	return good
}

const linkedPlant = `
	gateway.id = "g"
	auth = {acl_file = "acl", allow_anonymous = ANONYMOUS}
	streams.t = {filters = ["#"], max_size = "SIZE"}
	[namespaces.empty]
	[storage.mysql]
	address = "db:PORT"
	username = "${SLUICE_TEST_USER}"
	password_file = "secret"
	[uplinks.c]
	brokers = ["k:PORT"]
	tls = {}
	sasl = {mechanism = "plain", username = "u", password_file = "secret"}
	forward = [{stream = "t", topic = "to-PORT"}]
	[uplinks.other]
	brokers = ["other:PORT"]
	sasl = {mechanism = "plain", username = "u", password_file = "secret"}
	[bridges.b]
	url = "tcp://b:PORT"
	username = "u"
	password_file = "secret"
	[[bridges.b.forward]]
	stream = "t"
	`

func plantWith(anonymous, size, port string) string {
	return strings.NewReplacer("ANONYMOUS", anonymous, "SIZE", size, "PORT", port).Replace(linkedPlant)
}

func TestLastGoodCopyGetsAllButTheUnprovenConnections(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("SLUICE_TEST_USER", "from the environment")
	write(t, "secret", "proven")
	write(t, "acl", "topic read #\n")
	h := newHistory(t, plantWith("true", "4MiB", "1"))
	write(t, "secret", "mistyped")
	write(t, "acl", "topic read a\n")
	unproven := Unproven{Uplinks: map[string]bool{"c": true}, Bridges: map[string]bool{"b": true}, Database: true}

	for _, port := range []string{"2", "3"} { // the second goes by what the first has made
		good := h.edit(plantWith("false", "1GiB", port)+"[streams.added]\nfilters = ['a']", unproven)
		texts, damage := readManifest(h.dataDir, h.config.File, lastGoodFolder).texts()
		h.must(damage)
		c, other, bridge, db := good.Uplinks[0], good.Uplinks[1], good.Bridges[0], good.Storage.MySQL
		for what, values := range map[string][2]any{
			"rights":          {[]any{*good.Auth.AllowAnonymous, string(texts[string(good.Auth.ACLFile)])}, []any{false, "topic read a\n"}},
			"Streams":         {[]any{len(good.Streams), good.Streams[1].MaxSize, len(good.Namespaces)}, []any{2, Size(1 << 30), 1}},
			"unproven uplink": {[]any{c.Brokers[0], c.Forwards[0].Topic, c.SASL.Password.Reveal(), c.TLS != nil}, []any{"k:1", "to-1", "proven", true}},
			"other uplink":    {[]any{other.Brokers[0], other.SASL.Password.Reveal()}, []any{"other:" + port, "mistyped"}},
			"bridge":          {[]any{bridge.URL.Address, bridge.Password.Reveal(), len(bridge.Forwards)}, []any{"b:1", "proven", 1}},
			"database":        {[]any{db.Address, db.Password.Reveal()}, []any{"db:1", "proven"}},
		} {
			if !reflect.DeepEqual(values[0], values[1]) {
				t.Errorf("%s: got %v, want %v", what, values[0], values[1])
			}
		}
		if strings.Contains(string(texts[good.File]), "from the environment") {
			t.Error("the copy holds a variable's value")
		}
	}
}

func TestLastGoodCopyGetsNoKeyThatWaitsForARestart(t *testing.T) {
	t.Chdir(t.TempDir())
	h := newHistory(t, "retained.max_size = '8MiB'\nstreams.t.filters = ['#']")
	good := h.edit("retained.max_size = '16MiB'\nmqtt = {max_connections = 7, listen = ['tcp://127.0.0.1:7']}\nstreams.u.filters = ['#']", Unproven{RestartKeys: true})
	h.config.Gateway.DataDir = Path(h.dataDir) // as in every copy
	if keys := h.config.RestartKeys(good); len(keys) > 0 || good.Streams[0].Name != "u" || good.MQTT.Listen[0].Address != "127.0.0.1:7" {
		t.Errorf("it differs in %v, and has %v and %v", keys, good.Streams, good.MQTT.Listen)
	}
}

func TestLastGoodCopyIsRenewedThoughAProvenConnectionNoLongerFits(t *testing.T) {
	t.Chdir(t.TempDir())
	h := newHistory(t, "streams.t.filters = ['#']\n"+uplink+"state_topic = 'u'")
	good := h.edit("streams.u.filters = ['#']\n"+uplink+"forward = [{stream = 'u'}]", Unproven{Uplinks: map[string]bool{"c": true}})
	if good.Streams[0].Name != "u" {
		t.Errorf("it has %v", good.Streams)
	}
}
