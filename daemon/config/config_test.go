package config

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"
)

// write puts a file in the current folder, which tests first make their own.
func write(t *testing.T, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, text string) (*Config, error) {
	t.Helper()
	write(t, "s.toml", text)
	return Load("s.toml")
}

func mustLoad(t *testing.T, text string) *Config {
	t.Helper()
	c, err := load(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// plant returns the sample file, and moves to an empty folder.
func plant(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("testdata/plant.toml")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	return string(text)
}

func same(t *testing.T, want, got *Config) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(Config{}, "File", "files", "stamps", "text"), cmp.AllowUnexported(Config{}, Admin{}, Auth{}, Logins{}, Account{}, ListenerTLS{}, Secret{})); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func defaults(t *testing.T) *Config {
	t.Helper()
	host, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	secure := ListenerTLS{AccountFrom: "either", MinVersion: "1.2"}
	return &Config{
		Gateway:  Gateway{ID: host},
		Log:      Log{"info", "text"},
		Storage:  Storage{Engine: "wal", WriteBudget: AutoBudget, MaxAckDelay: time.Second, FullWait: 2 * time.Second},
		Ledger:   Ledger{"file", 4 << 20},
		Limits:   Limits{MaxTopicLength: 4096, MaxTopicDepth: 201, MaxGroups: 1000},
		Retained: Retained{"wal", 256 << 20},

		Transactions: Transactions{1000, 32 << 20, time.Hour, 30 * time.Second},
		Heartbeat:    Heartbeat{time.Minute},
		Hardware:     Hardware{SensorInterval: time.Minute},
		AMQP: AMQP{
			MaxMessageSize: 1 << 20, MaxConnections: 200, MaxChannels: 128, MaxConsumers: 128, MaxExchanges: 256, MaxBindings: 2000,
			ConnectTimeout: 10 * time.Second, Heartbeat: time.Minute, TLS: secure,
		},
		HTTP: HTTP{MaxMessageSize: 1 << 20, MaxConnections: 500, ConnectTimeout: 10 * time.Second, IdleTimeout: 75 * time.Second, TLS: secure},
		RuntimeQueues: RuntimeQueues{
			MaxCount: 64, Engine: "wal", MaxSize: 256 << 20,
			QueueRules: QueueRules{WhenFull: "reject", AckTimeout: 5 * time.Minute, MaxInFlight: 1000, Dispatch: "round_robin"},
		},
		RuntimeStreams: RuntimeStreams{MaxCount: 64, MaxShards: 256, Shards: 1, Engine: "wal", MaxSize: 256 << 20},
		Kafka:          Kafka{AutoCreate: true, MaxBatchSize: 1 << 20, MaxConnections: 256, TLS: secure},
		MQTT: MQTT{
			Listen:        []Listener{{Scheme: "tcp", Address: "127.0.0.1:1883"}},
			MaxPacketSize: 1 << 20, MaxConnections: 2000, ConnectTimeout: 10 * time.Second, MaxUnacked: 1 << 20,
			MaxInflight: 128, MaxPending: 4 << 20, SysInterval: 10 * time.Second, TLS: secure,
			Sessions: Sessions{30 * 24 * time.Hour, 10000, 10000, 256 << 20, 64 << 20},
		},
	}
}

func TestFileResolvesToPlainValues(t *testing.T) {
	want := defaults(t)
	want.Gateway = Gateway{ID: "line-1", DataDir: "/data/sluice"}
	want.Log.Level = "debug"
	want.Storage.WriteBudget = 10 << 30
	want.Auth.AllowAnonymous = new(true)
	want.MQTT.Listen = []Listener{{"tcp", "0.0.0.0:1883", ""}, {"ws", "[::1]:8080", "/mqtt"}}
	want.MQTT.MaxPacketSize = 256 << 10
	want.Streams = []Stream{
		{"alarms", "default", []string{"alarms/#"}, 1, "file", 1 << 30, 0, "drop_oldest", false, false, true, false},
		{"telemetry", "default", []string{"factory/#", "größe/+"}, 4, "wal", 1536 << 20, 168 * time.Hour, "reject", false, false, false, false},
	}
	want.Uplinks = []Uplink{{
		Name: "cloud", Brokers: []string{"kafka.example.com:9093"}, Delivery: "exactly_once",
		StateTopic: "sluice.state", Compression: "snappy", MaxBandwidth: 250_000,
		TLS:      &UplinkTLS{Enabled: true},
		SASL:     &SASL{Mechanism: "scram-sha-512", Username: "line-1", Password: Secret{new("example")}},
		Forwards: []Forward{{"telemetry", "factory.{gateway}", 0, nil}, {"alarms", "alarms", 10, nil}},
	}}
	got := mustLoad(t, plant(t))
	same(t, want, got)
	if got.Log.SlogLevel() != slog.LevelDebug {
		t.Errorf("level %v", got.Log.SlogLevel())
	}
}

func TestNoFileKeepsEverythingInTheStateFolder(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	for xdg, dir := range map[string]string{"": "/home/u/.local/state/sluice", "relative": "/home/u/.local/state/sluice", "/state": "/state/sluice"} {
		t.Setenv("XDG_STATE_HOME", xdg)
		want := defaults(t)
		want.Gateway.DataDir = Path(dir)
		want.Streams = []Stream{{"all", "default", []string{"#"}, 1, "wal", 1 << 30, 0, "reject", false, false, true, false}}
		got, err := Load("")
		if err != nil {
			t.Fatal(err)
		}
		same(t, want, got)
		if got, err := DataDir(""); got != dir {
			t.Errorf("DataDir: %q, %v", got, err)
		}
	}
	t.Setenv("HOME", "")
	t.Setenv("XDG_STATE_HOME", "")
	if _, err := Load(""); err == nil || !strings.Contains(err.Error(), "set HOME") {
		t.Errorf("with no home: %v", err)
	}
}

func TestMemoryStreamsDefaultToASmallSize(t *testing.T) {
	t.Chdir(t.TempDir())
	c := mustLoad(t, `streams.a = {filters = ["#"], engine = "memory"}
		streams.b = {filters = ["#"], engine = "memory", max_size = "8MiB"}`)
	if a, b := c.Streams[0].MaxSize, c.Streams[1].MaxSize; a != 4<<20 || b != 8<<20 {
		t.Errorf("sizes %d and %d", a, b)
	}
}

func TestFilesFromNotepadReadTheSame(t *testing.T) {
	text := plant(t)
	want := mustLoad(t, text)
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	for _, saved := range []string{crlf, "\uFEFF" + crlf, utf16(t, unicode.LittleEndian, crlf), utf16(t, unicode.BigEndian, crlf)} {
		same(t, want, mustLoad(t, saved))
	}
	_, err := load(t, utf16(t, unicode.LittleEndian, strings.Replace(crlf, "shards", "shard", 1)))
	if err == nil || !strings.HasPrefix(err.Error(), "s.toml:21: ") {
		t.Errorf("wrong line: %v", err)
	}
}

func utf16(t *testing.T, order unicode.Endianness, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestFileSizeLimitIsOneMiB(t *testing.T) {
	t.Chdir(t.TempDir())
	mustLoad(t, strings.Repeat("#", 1<<20))
	if _, err := load(t, strings.Repeat("#", 1<<20+1)); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Error(err)
	}
}

func TestDataDirNeedsNoSecretsAndStartsAtTheFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "s.toml")
	for text, want := range map[string]string{
		"# defaults": "/var/lib/sluice",
		" \n":        "",
		`gateway = {id = "${SLUICE_UNSET}", data_dir = "data"}
		 uplinks.c.sasl.password = "${SLUICE_UNSET}"
		 mqtt.tls.cert_file = "gone.pem"`: filepath.Join(dir, "data"),
		`gateway.data_dir = "${SLUICE_UNSET}/data"`: "",
		`gateway.datadir = "data"`:                  "",
	} {
		write(t, path, text)
		if got, err := DataDir(path); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestDigestFollowsSettingsNotSpelling(t *testing.T) {
	text := plant(t)
	digest := mustLoad(t, text).Digest()
	for _, c := range []struct {
		from, to string
		changes  bool
	}{
		{"hall B", "hall C", false},
		{"1.5GiB", "1536 MiB", false},
		{"[log]", "[log]\nformat = 'text'", false},
		{`"example"`, `"other"`, false},
		{"7d", "8d", true},
		{"priority = 10", "priority = 9", true},
		{"0.0.0.0", "10.0.0.1", true},
		{"[uplinks.cloud.tls]", "", true},
		{"anonymous = true", "anonymous = false", true},
		{"uplinks.cloud", "uplinks.other", true},
	} {
		if got := mustLoad(t, strings.ReplaceAll(text, c.from, c.to)).Digest(); (got != digest) != c.changes {
			t.Errorf("%s to %s: digest went from %s to %s", c.from, c.to, digest, got)
		}
	}
}
