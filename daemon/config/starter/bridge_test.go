package starter

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/test/rig/certs"
)

const connectionBlock = "connection hq\naddress hq.example\n"

// importBridges imports a file, and loads the config that it gives.
func importBridges(t *testing.T, text string, more ...string) (Settings, *config.Config) {
	t.Helper()
	s, err := importText(t, text, more...)
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range append(s.Files, File{Name: "sluice.toml", Text: s.Text()}) {
		if err := os.WriteFile(f.Name, []byte(f.Text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c, err := config.Load("sluice.toml")
	if err != nil {
		t.Fatalf("%v\n%s", err, s.Bridges)
	}
	return s, c
}

// bridgeLines joins the lines of the bridges' tables, without comments or quotes.
func bridgeLines(s Settings) string {
	var kept []string
	for text := range strings.Lines(s.Bridges) {
		if text = strings.TrimSpace(text); text != "" && text[0] != '#' {
			kept = append(kept, strings.NewReplacer("'", "", "bridges.hq.", "", " = ", "=").Replace(text))
		}
	}
	return strings.Join(kept, " ") + " "
}

func TestAStockBridgeKeepsItsIdentity(t *testing.T) {
	const password = `p#1 "${HOME}" # all of it`
	s, c := importBridges(t, "connection head/office # the ERP\naddresses hq.example ::1:1884 # spare\nusername line-1\npassword "+password+"\ntopic a/# both 1\n")
	host, _ := os.Hostname()
	b, id := c.Bridges[0], host+".head/office"
	if b.Name != "head-office" || b.ClientID != id || b.Protocol != "3.1.1" || b.KeepAlive != time.Minute || b.SessionExpiry == 0 ||
		b.URL.String() != "tcp://hq.example:1883" || b.FallbackURLs[0].String() != "tcp://[::1]:1884" ||
		b.Username != "line-1" || b.Password.Reveal() != password || b.NotificationTopic != "$SYS/broker/connection/"+id+"/state" {
		t.Errorf("the bridge is %+v", b)
	}
	if stream, _ := c.Stream(b.Forwards[0].Stream); stream.WhenFull != "drop_oldest" || strings.Join(stream.Filters, " ") != "a/#" {
		t.Errorf("the Stream is %+v", stream)
	}
	if found, ok := c.BridgeOfMosquittoSession("local." + id); !ok || found.Name != b.Name {
		t.Error("its session in mosquitto.db leads to no bridge")
	}
	if said := s.Text() + strings.Join(s.Differences, "") + strings.Join(s.Notes, ""); strings.Contains(said, "p#1") || !s.Files[0].Secret {
		t.Errorf("the password is not kept secret:\n%s", said)
	}
	if len(s.Differences) > 0 {
		t.Errorf("nothing should differ: %q", s.Differences)
	}
}

func TestBridgeLinesBecomeKeys(t *testing.T) {
	for lines, want := range map[string]string{
		"topic a/#":                          "[[forward]] stream=bridge-hq [streams.bridge-hq] filters=[a/#] ",
		"topic a/# IN # orders":              "[[subscribe]] filter=a/# qos=0 ",
		"topic # both 1 l/ r/ # all":         "strip_prefix=l/ add_prefix=r/ [streams.bridge-hq] filters=[l/#] when_full=drop_oldest [[subscribe]] filter=r/# strip_prefix=r/ add_prefix=l/ ",
		`topic a/+ out 1 "" r/`:              "stream=bridge-hq add_prefix=r/ [streams",
		"topic a/+ in 1 l/ #no remote":       "[[subscribe]] filter=a/+ add_prefix=l/ ",
		`topic "" out 1 here there`:          "[[forward.remap]] filter=here strip_prefix=here add_prefix=there [streams.bridge-hq] filters=[here] ",
		`topic "press 1/#" in 1`:             "filter=press 1/# ",
		`topic "a" in 1 "" r/`:               `filter=r/"a" strip_prefix=r/ `,
		"topic # out l/ r/":                  "strip_prefix=r/ [streams.bridge-hq] filters=[r/#] ",
		"topic a/# out\ntopic b/# out 1 l/":  "stream=bridge-hq [[forward.remap]] filter=l/b/# strip_prefix=l/ [streams.bridge-hq] filters=[a/#, l/b/#] ",
		"topic # in 1\ntopic a/# in 1 l/":    "filter=# [[subscribe.remap]] filter=a/# add_prefix=l/ [[subscribe]] filter=a/# add_prefix=l/ ",
		"topic # in 1 l/\ntopic a/# in 1 m/": "filter=# add_prefix=l/ [[subscribe]] filter=a/# add_prefix=l/ ",
		"topic a in 1\ntopic a in 0":         "/state [[subscribe]] filter=a qos=0 ",
		"topic $SYS/# out 1 \"\" plant/":     "filters=[$SYS/broker/#] ",

		"topic a\ncleansession true":                     "session_expiry=off ",
		"topic a\nbridge_protocol_version mqttv50":       "session_expiry=off ",
		"topic a\nbridge_protocol_version mqttv31":       "protocol=3.1 ",
		"topic a\nkeepalive_interval 1":                  "keepalive=5s ",
		"topic a\nlocal_clientid own":                    "mosquitto_session=own ",
		"topic a\nbridge_max_packet_size 2000":           "max_packet_size=2000B ",
		"topic a\nnotifications false":                   "keepalive=60s [[forward]] ",
		"topic a\nnotification_topic up/${1}":            "notification_topic=up/$${1} ",
		"topic a\nnotifications_local_only true":         "notify_remote=never ",
		"topic a\nbridge_outgoing_retain false":          "notify_remote=unretained [[forward]] stream=bridge-hq retain=false ",
		"topic a\nbridge_capath /etc/ssl/certs/":         "url=tls://hq.example:1883 ",
		"topic a\nbridge_certfile c\nbridge_keyfile k":   "url=tcp://hq.example:1883 ",
		"topic a\nconnection HQ\naddress other\ntopic b": "[bridges.HQ-2] ",

		"topic a\nbridge_protocol_version mqttv50\nbridge_session_expiry_interval 4294967295": "session_expiry=315360000s ",
	} {
		t.Run(lines, func(t *testing.T) {
			s, c := importBridges(t, connectionBlock+lines+"\n")
			if got := bridgeLines(s); !strings.Contains(got, want) || len(c.Warnings()) > 0 {
				t.Errorf("got  %s\nwant %s\nwith the warnings %q", got, want, c.Warnings())
			}
		})
	}
}

func TestABridgesAuthoritiesAreThoseThatMosquittoRead(t *testing.T) {
	var roots [3]*certs.Holder
	for i, name := range []string{"own", "hashed", "ignored"} {
		var err error
		if roots[i], err = certs.NewRoot(t.TempDir(), name); err != nil {
			t.Fatal(err)
		}
	}
	own, hashed := roots[0].PEM(), roots[1].PEM()
	subject := config.ParseAuthorities(config.PEMBlocks([]byte(hashed), "CERTIFICATE"))[0].RawSubject
	s, c := importBridges(t, connectionBlock+"topic a out 1\nbridge_cafile own.pem\nbridge_capath cas\nbridge_insecure true\nbridge_alpn mqtt\n",
		"own.pem", own, "cas/"+subjectHash(subject)+".0", hashed, "cas/old.pem", roots[2].PEM())
	if tls := c.Bridges[0].TLS; !tls.AnyName || tls.ALPN != "mqtt" || s.Files[0].Text != own+hashed {
		t.Errorf("the table is %+v, and the files are %+v", tls, s.Files)
	}
}

func TestWhatABridgeCannotCarryIsNamedByLine(t *testing.T) {
	const gone, line, differs = "The bridge hq is left out", "A line of the bridge hq is left out", "The far end"
	for text, want := range map[string]string{
		"bridge_psk 0a0b": gone, "address second": gone, "topic b sideways": gone, "topic b\tin": gone, "topic b in 3": gone,
		`topic "" in 1 l/`: gone, "topic b in 1 +/": gone, "cleansession yes": gone, "remote_password secret": gone, "remote_clientid": gone,
		"bridge_protocol_version 5": gone, "bridge_require_ocsp true\nbridge_capath /etc/ssl/certs": gone, "bridge_capath .": gone,
		"topic $SYS/# in": line, "topic b/#/c in": line, "topic $queue/b in": line, `topic "b/#" in`: line, "topic $SYS/sluice/# out": line,
		"start_type lazy": differs, "bridge_bind_address 10.0.0.1": differs, "topic b out 2": differs, "topic b in 2": differs,
		"topic b out 0": differs, "cleansession true": differs, "bridge_insecure true\nbridge_tls_use_os_certs true": differs,
	} {
		t.Run(text, func(t *testing.T) {
			s, c := importBridges(t, connectionBlock+"topic a out 1\n"+text+"\n")
			said := strings.Join(s.Differences, "\n")
			if !strings.HasPrefix(said, want) || !strings.Contains(said, "conf:4: ") || strings.Contains(said, "secret") {
				t.Errorf("got %q, want %q and line 4", said, want)
			}
			if (len(c.Bridges) == 0) != (want == gone) || len(s.Files) > 0 {
				t.Errorf("there are %d bridges, and the files %+v", len(c.Bridges), s.Files)
			}
		})
	}
}
