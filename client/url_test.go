package client

import (
	"crypto/tls"
	"errors"
	"strings"
	"testing"
)

func TestURLs(t *testing.T) {
	for text, want := range map[string]address{
		"sluice://gw":                            {host: "gw:1883"},
		" SLUICE://gw:1/\r\n":                    {host: "gw:1"}, //nolint:gocritic // as it comes from a file
		"sluices://[::1]":                        {host: "[::1]:8883", tls: &tls.Config{}},
		"oms:sluice://packer@gw:1884/packing":    {host: "gw:1884", account: "packer", namespace: "packing"},
		"oms:sluices://a%40b:p%2F@ss@gw/line.2/": {host: "gw:8883", tls: &tls.Config{}, account: "a@b", password: "p/@ss", namespace: "line.2"},
	} {
		got, err := parseURL(text, nil)
		secure, wantSecure := got.tls != nil, want.tls != nil
		got.tls, want.tls = nil, nil
		if err != nil || got != want || secure != wantSecure {
			t.Errorf("%q gave %+v, TLS %v, %v", text, got, secure, err)
		}
	}
}

func TestBadURLsAreExplainedWithoutThePassword(t *testing.T) {
	for text, want := range map[string]string{
		"":                           "must start with",
		"gw:1883":                    "must start with",
		"tcp://a:secret@gw":          "must start with",
		"sluice:gw":                  "must start with",
		"sluice:///packing":          "no host",
		"sluice://a:secret/x@gw":     "percent-encode",
		"sluice://a:1/secret@gw":     "percent-encode",
		"sluice://a:1#secret@gw":     "percent-encode",
		"sluice://a:secret%@gw":      "percent-encode",
		"sluice://gw?ca=secret":      "after ?",
		"sluice://gw/a/b":            "namespace",
		"oms:sluice://one,two:1/any": "several hosts",
	} {
		_, err := parseURL(text, nil)
		if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestOnlyWhatTheManualListsNeedsEncodingInAPassword(t *testing.T) {
	for c := ' '; c <= 'ÿ'; c++ {
		if !strings.ContainsRune("/?#%", c) {
			password := "a" + string(c) + "b"
			got, err := parseURL("sluice://jürgen:"+password+"@[::1]/packing", nil)
			if want := (address{host: "[::1]:1883", account: "jürgen", password: password, namespace: "packing"}); got != want {
				t.Errorf("%q gave %+v, %v", password, got, err)
			}
		}
	}
}
