package daemon

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/test/rig/certs"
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
