package cli

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/load"
)

// after makes a change, and waits for the daemon to reload unasked.
func (p *plant) after(change func()) {
	p.Helper()
	before := p.status().Config.Reloads
	change()
	p.await("a reload", func(s daemon.Status) bool { return s.Config.Reloads > before })
}

func (p *plant) link(target, name string) {
	p.Helper()
	must(p.T, os.Symlink(target, p.path(name+".new")))
	must(p.T, os.Rename(p.path(name+".new"), p.path(name)))
}

func TestEveryWayOfReplacingAFileReloadsIt(t *testing.T) {
	t.Parallel()
	p := newPlant(t, "[auth]\nacl_file = 'etc/acl'", map[string]string{"etc/acl": "topic first"})
	d := p.connect("", nil)
	for i, change := range []func(text string){
		func(text string) { p.write("etc/acl", text) },
		func(text string) { p.replace("etc/acl", text) },
		func(text string) {
			p.write("v1/acl", text)
			p.link("v1", "current")
			p.link("../current/acl", "etc/acl")
		},
		func(text string) { p.write("v2/acl", text); p.link("v2", "current") },
		func(text string) { p.write("v2/acl", text) },
		func(text string) { must(t, os.RemoveAll(p.path("etc"))); p.write("etc/acl", text) },
	} {
		topic := fmt.Sprint("way/", i)
		p.after(func() { change("topic " + topic) })
		if now, old := d.send(topic, false), d.send(fmt.Sprint("way/", i-1), false); now >= firstFailure || old != notAuthorized {
			t.Fatalf("way %d: the new right gave %#x and the old one %#x", i, now, old)
		}
	}
}

func TestABadFileChangesNothingEvenAfterARestart(t *testing.T) {
	t.Parallel()
	const auth = "[auth]\nacl_file = 'acl'\n"
	p := newPlant(t, auth, map[string]string{"acl": "topic factory/a"})
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	stored := uint64(0)
	holds := func(cause string) {
		t.Helper()
		d := p.connect("", nil)
		if allowed, denied := d.send("factory/a", false), d.send("factory/b", false); allowed != 0 || denied != notAuthorized {
			t.Fatalf("publishing gave %#x and %#x", allowed, denied)
		}
		stored++
		p.sluice("status").expect(t, 0, cause)
		if got := p.status().Streams[1]; got.Name != "telemetry" || got.Records != stored {
			t.Fatalf("the Stream is %+v", got)
		}
	}
	holds("no problems")
	for cause, text := range map[string]string{
		"the file is empty":       "",
		"sluice.toml:1":           "[[[ half saved",
		"did you mean max_size":   strings.Replace(testConfig, "max_size", "max_sise", 1),
		"records on the wal":      testConfig + "engine = 'file'",
		"address already in use":  strings.Replace(testConfig, "127.0.0.1:0", taken.Addr().String(), 1),
		`"sluice.toml": line 2: `: testConfig + "[auth]\nacl_file = 'sluice.toml'",
	} {
		p.replace("sluice.toml", text)
		p.sluice("reload").expect(t, 1, cause)
		holds(cause)
		p.stop().expect(t, 0)
		p.start()
		holds(cause)
	}
	p.replace("acl", "nonsense")
	p.replace("sluice.toml", testConfig+auth)
	p.stop().expect(t, 0)
	p.start()
	holds("a line must start with user")
	p.after(func() { p.replace("acl", "topic factory/a") })
	holds("no problems")
}

// Port 0 shows whether a listener was reopened, as it then gets another.
func TestListenersCloseOnlyWhenAReloadSucceeds(t *testing.T) {
	t.Parallel()
	const others = "[kafka]\nlisten = ['tcp://127.0.0.1:0']\n[amqp]\nlisten = ['tcp://127.0.0.1:0']\n[admin]\nlisten = ['tcp://127.0.0.1:0']\n"
	p := newPlant(t, others, nil)
	listeners := func() []string {
		s := p.status()
		return slices.Concat(s.MQTT.Listeners, s.Kafka.Listeners, s.AMQP.Listeners, s.Admin.Listeners)
	}
	before := listeners()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()

	for faulty := range before {
		parts := strings.Split(testConfig+others, "127.0.0.1:0")
		text := strings.Join(parts[:faulty+1], "127.0.0.2:0") + taken.Addr().String() + strings.Join(parts[faulty+1:], "127.0.0.2:0")
		p.replace("sluice.toml", text)
		p.sluice("reload").expect(t, 1, "address already in use")
		// The watcher may be trying the file again, and so have more open for a moment.
		if now := listeners(); slices.ContainsFunc(before, func(l string) bool { return !slices.Contains(now, l) }) {
			t.Fatalf("a fault in listener %d left %v of %v", faulty, now, before)
		}
	}

	p.replace("sluice.toml", strings.ReplaceAll(testConfig+others, "127.0.0.1", "127.0.0.3"))
	p.sluice("reload").expect(t, 0)
	if now := listeners(); len(now) != 4 || strings.Count(strings.Join(now, " "), "127.0.0.3") != 4 {
		t.Fatalf("the listeners are %v", now)
	}
}

func TestReloadsUnderLoadLoseNothing(t *testing.T) {
	t.Parallel()
	variant := func(i int) string {
		text := strings.Replace(testConfig, "8MiB", fmt.Sprint(200+i, "MiB"), 1) + fmt.Sprintf("[queues.jobs]\nfilters = ['factory/#', 'x/%d']\n", i)
		if i%2 == 1 {
			text += "[streams.extra]\nfilters = ['#']\n[uplinks.cloud]\nbrokers = ['127.0.0.1:1']\nforward = [{stream = 'telemetry'}]\n"
		}
		return text
	}
	p := newPlant(t, "", nil)
	p.replace("sluice.toml", variant(0))
	p.sluice("reload").expect(t, 0)
	fleet := load.NewFleet("factory", 4)
	run, err := fleet.Start(p.address, load.Options{InFlight: 8, Size: load.MinSize})
	must(t, err)
	for i := 1; i <= 12; i++ {
		acked := fleet.Acked()
		p.await("more acks", func(daemon.Status) bool { return fleet.Acked() > acked+32 })
		p.replace("sluice.toml", variant(i))
		p.sluice("reload").expect(t, 0)
	}
	must(t, run.Finish()) // which fails if a device was disconnected

	for _, read := range [][]string{{"tail", "--stream", "telemetry", "--offset", "0", "--no-follow"}, {"queues", "peek", "jobs", "--limit", "0"}} {
		tally := fleet.Tally()
		for _, m := range linesOf(t, p.sluice(append(read, "--json")...).expect(t, 0)) {
			tally.Add(m.Body())
		}
		must(t, tally.Counts().ExactlyOnce())
	}

	p.sluice("streams").expect(t, 0, "extra", "not in the config")
	p.sluice("streams", "delete", "telemetry", "--yes").expect(t, 1, "take it out first")
	p.sluice("streams", "delete", "extra", "--yes").expect(t, 0, "records deleted")
	if slices.ContainsFunc(p.status().Streams, func(s daemon.StreamStatus) bool { return s.Name == "extra" }) {
		t.Error("the Stream is still there")
	}
}

func TestANewCertificateServesNewConnectionsAndOldOnesLive(t *testing.T) {
	t.Parallel()
	p := newPlant(t, "", nil)
	var trusts []*tls.Config
	var secure string
	var devices []*device
	for _, name := range []string{"old", "new"} {
		must(t, os.Mkdir(p.path(name), 0o700))
		set, err := certs.New(p.path(name))
		must(t, err)
		pem, err := os.ReadFile(set.CA)
		must(t, err)
		trust := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost"}
		trust.RootCAs.AppendCertsFromPEM(pem)
		trusts = append(trusts, trust)
		p.after(func() {
			p.link(set.Server.Cert, "cert")
			p.link(set.Server.Key, "key")
			if secure == "" {
				p.replace("sluice.toml", strings.Replace(testConfig, `:0"]`, `:0", "tls://127.0.0.1:0"]`, 1)+"[mqtt.tls]\ncert_file = 'cert'\nkey_file = 'key'")
			}
		})
		secure = strings.TrimPrefix(p.status().MQTT.Listeners[1], "tls://")
		devices = append(devices, p.try("", nil, trust, secure))
	}
	for _, d := range devices {
		must(t, d.err)
		d.send("factory/a", false)
	}
	if p.try("", nil, trusts[0], secure).err == nil {
		t.Error("the old certificate is still served")
	}
}

func TestChangesThatNeedARestartAreNamed(t *testing.T) {
	p := newPlant(t, "", nil)
	p.replace("sluice.toml", strings.Replace(testConfig, "line-1", "line-2", 1)+"[storage]\nfull_wait = '1s'\n[namespaces.new]\n[streams.more]\nfilters = ['#']\nnamespace = 'new'")
	p.sluice("reload").expect(t, 0, "wait for a restart: gateway.id, storage.full_wait")
	p.sluice("pub", "--namespace", "new", "a").expect(t, 0, "stored in stream more")
	p.sluice("streams", "show", "new/more").expect(t, 0, "next 1")
	p.stop().expect(t, 0)
	p.sluice("export").expect(t, 1, "new/more")
	p.sluice("export", "--stream", "new/more").expect(t, 0, "read 1 of 1")
}

func TestARevokedAccountStaysOutWhileTheConfigIsBad(t *testing.T) {
	t.Parallel()
	p := newPlant(t, "[auth]\npassword_file = 'passwd'", nil, "press", "mes")
	press := p.connect("press", nil)
	p.replace("sluice.toml", "oops")
	p.sluice("reload").expect(t, 1)
	sluice(t, "passwd", "--delete", p.path("passwd"), "press").expect(t, 0)
	<-press.ejected
	p.stop().expect(t, 0)
	p.start()
	p.connect("mes", nil)
	if p.try("press", nil, nil, p.address).err == nil {
		t.Error("the last good config let it in again")
	}
}

func TestARefusedConfigRemovesNoRecords(t *testing.T) {
	t.Parallel()
	const other = "[streams.other]\nfilters = ['#']\n"
	p := newPlant(t, other, nil)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	for range 4 { // enough to fill segments, which is how records expire
		typing(t, accesstest.Noise(1, 600<<10), "pub", "-c", p.config, "factory/a", "-").expect(t, 0)
	}
	for _, fault := range []string{other + "engine = 'file'", other + fmt.Sprintf("[admin]\nlisten = ['tcp://%s']", taken.Addr())} {
		p.replace("sluice.toml", testConfig+"max_age = '1ms'\n"+fault)
		p.sluice("reload").expect(t, 1)
		p.sluice("streams", "show", "telemetry").expect(t, 0, "first offset 0, next 4")
	}
}
