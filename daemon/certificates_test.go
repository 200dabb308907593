package daemon

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/loopback"
)

func TestCertificateIsAProblemFrom30DaysBeforeItsEnd(t *testing.T) {
	end := time.Date(2030, 3, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		now         time.Time
		replaceable bool
		want        string
	}{
		{time.Unix(0, 0), false, ""},
		{end.AddDate(0, 0, -31), false, ""},
		{end.AddDate(0, 0, -29), false, `"line-1" in mqtt.tls.cert_file expires on 2030-03-01`},
		{end.AddDate(0, 0, -29), true, "expires on"},
		{end.AddDate(0, 0, 1), false, "expired on 2030-03-01, and the gateway's clock reads 2030-03-02"},
		{end.AddDate(0, 0, 1), true, ""},
	} {
		var s Status
		addExpiryProblems(&s, []config.Expiry{{Key: "mqtt.tls.cert_file", Subject: "line-1", At: end, Replaceable: c.replaceable}}, c.now)
		if got := strings.Join(s.sortedProblems(), "\n"); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("at %s: got %q, want %q", c.now, got, c.want)
		}
	}
}

func TestListenersAuthoritiesAndUplinksCertificatesAreAllProblems(t *testing.T) {
	f := newConfigFile(t)
	sound, err := certs.New(t.TempDir())
	f.must(err)
	due, err := certs.NewUntil(t.TempDir(), time.Now().AddDate(0, 0, 29))
	f.must(err)
	// Nothing listens at the uplink's address. A certificate counts wherever it is, so one serves for all.
	broker, err := loopback.Addr()
	f.must(err)
	d := f.start(fmt.Sprintf(`mqtt.listen = ['tls://127.0.0.1:0']
mqtt.tls = {cert_file = %[1]q, key_file = %[2]q, client_ca_file = %[3]q}
mqtt.listeners.office = {listen = ['tls://127.0.0.1:0'], tls = {cert_file = %[3]q, key_file = %[4]q, client_ca_file = %[5]q}}
uplinks.cloud = {brokers = [%[6]q], tls = {cert_file = %[3]q, key_file = %[4]q, ca_file = %[3]q}}
`, sound.Server.Cert, sound.Server.Key, due.Server.Cert, due.Server.Key, sound.CA, broker))
	var keys []string
	for _, problem := range d.Status().Problems {
		if before, _, found := strings.Cut(problem, " expires on "); found {
			keys = append(keys, before[strings.LastIndexByte(before, ' ')+1:])
		}
	}
	slices.Sort(keys)
	want := []string{"mqtt.listeners.office.tls.cert_file", "mqtt.tls.client_ca_file", "uplinks.cloud.tls.ca_file", "uplinks.cloud.tls.cert_file"}
	if !slices.Equal(keys, want) {
		t.Errorf("the problems are of %q, want %q", keys, want)
	}
}

func TestRenewingACertificateEndsItsProblem(t *testing.T) {
	f := newConfigFile(t)
	dir := t.TempDir()
	set, err := certs.NewUntil(dir, time.Now().AddDate(0, 0, 10))
	f.must(err)
	d := f.start(fmt.Sprintf("mqtt.listen = ['tls://127.0.0.1:0']\nmqtt.tls = {cert_file = %q, key_file = %q}", set.Server.Cert, set.Server.Key))
	if problems := d.Status().Problems; len(problems) != 1 || !strings.Contains(problems[0], "mqtt.tls.cert_file expires on") {
		t.Errorf("the problems are %q", problems)
	}
	_, err = certs.New(dir)
	f.must(err)
	f.must(d.Reload())
	if problems := d.Status().Problems; len(problems) > 0 {
		t.Errorf("the problems are %q", problems)
	}
}
