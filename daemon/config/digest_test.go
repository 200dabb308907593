package config

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestDigestNamesKeysAsUsersDo(t *testing.T) {
	type released struct {
		Limit int `toml:"max_count" default:"10"`
	}
	type later struct {
		Added    time.Duration `toml:"added" default:"1s"`
		MaxCount int           `toml:"max_count" default:"10"`
	}
	settings := func(v any) string {
		var text strings.Builder
		writeSettings(&text, reflect.ValueOf(v), "", "")
		return text.String()
	}
	if a, b := settings(released{5}), settings(later{time.Second, 5}); a != b || !strings.Contains(a, "max_count") {
		t.Errorf("a renamed field and a new key changed %q to %q", a, b)
	}
	if settings(released{0}) == settings(released{10}) {
		t.Error("zero counts as the default")
	}
}

// A confirmation, and the ledger's "the config has changed", must outlast an upgrade.
func TestDigestOfOneFileStaysTheSame(t *testing.T) {
	t.Chdir(t.TempDir())
	c := mustLoad(t, "[gateway]\nid = 'g'\ndata_dir = '/var/lib/sluice'\n[streams.s]\nfilters = ['a/#']\nmax_age = '7d'\n")
	if got, want := c.Digest(), "4165204e4ff5e59f"; got != want {
		t.Errorf("the digest is %s, want %s", got, want)
	}
}
