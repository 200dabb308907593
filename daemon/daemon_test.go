package daemon

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/test/rig/loopback"
)

// A configFile holds a gateway's config, which has no listener unless its text gives one.
type configFile struct {
	*testing.T
	path string
}

func newConfigFile(t *testing.T) configFile {
	return configFile{t, filepath.Join(t.TempDir(), "sluice.toml")}
}

func (f configFile) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f configFile) write(text string) {
	if !strings.Contains(text, "mqtt.listen") {
		text = "mqtt.listen = []\n" + text
	}
	f.must(os.WriteFile(f.path, []byte("gateway = {id = 'g', data_dir = 'data'}\n"+text), 0o600))
}

func (f configFile) start(text string) *Daemon {
	f.Helper()
	f.write(text)
	d, err := startOn(f.path, io.Discard)
	f.must(err)
	f.Cleanup(func() { f.must(d.Stop()) })
	return d
}

func TestLeftoverIsNamedSoThatItCanBePutBack(t *testing.T) {
	t.Parallel()
	const inbox = "routes.r = {from = ['a'], to = 'b', stage = [{deadband.value = 'json'}]}"
	for name, c := range map[string]struct{ before, after, want string }{
		"an inbox":             {inbox, "routes.r = {from = ['a'], to = 'b'}", "the route r has 1 message that it took and has not sent; "},
		"named like an inbox":  {"streams.'route.r'.filters = ['a']", "", "the Stream route.r is not in the config"},
		"moved from default":   {"streams.s.filters = ['a']", "namespaces.n = {}\nstreams.s = {filters = ['a'], namespace = 'n'}", "the Stream s of the namespace default is not"},
		"in another namespace": {"namespaces.n = {}\nqueues.q = {filters = ['a'], namespace = 'n'}", "namespaces.n = {}", "the Queue n/q is not"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newConfigFile(t)
			d := f.start(c.before)
			f.must(only[*routeWorkers](d).close()) // so that the Message stays in an inbox
			for _, n := range d.namespaces() {
				m := &router.Message{Topic: "a", Payload: []byte("1"), QoS: router.AtLeastOnce}
				ticket, err := access.Trusted(n).Publish(t.Context(), &router.Publish{Messages: []*router.Message{m}})
				f.must(err)
				f.must(ticket.Wait())
			}
			f.must(d.Stop())
			if problems := strings.Join(f.start(c.after).Status().Problems, "\n"); !strings.Contains(problems, c.want) {
				t.Errorf("the problems are %q, want %q among them", problems, c.want)
			}
		})
	}
}

func TestFailedStartAlsoSaysWhyTheLastGoodCopyFailed(t *testing.T) {
	t.Parallel()
	f := newConfigFile(t)
	address, err := loopback.Addr()
	f.must(err)
	f.must(f.start("mqtt.listen = ['tcp://" + address + "']").Stop())
	rival, err := net.Listen("tcp", address)
	f.must(err)
	defer rival.Close()
	f.write("mistyped = 1")
	_, err = startOn(f.path, io.Discard)
	if err == nil {
		t.Fatal("it started")
	}
	ofFile, ofCopy, _ := strings.Cut(err.Error(), "the last good copy does not start either: ")
	if !strings.Contains(ofFile, "mistyped") || !strings.Contains(ofCopy, "change mqtt.listen") {
		t.Error(err)
	}
}

func TestBuildNamesEveryPartThatItLacks(t *testing.T) {
	d := new(Daemon)
	for _, name := range []string{"wings", "fins", "wheels"} {
		d.components = append(d.components, optional(d, name, func(*config.Config) bool { return name != "fins" }))
	}
	_, err := d.components[0].prepare(&reload{config: new(config.Config)})
	if err == nil || !strings.HasPrefix(err.Error(), "the config needs wings and wheels, which this core build") {
		t.Error(err)
	}
}
