package daemon

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/test/rig/loopback"
)

var errPrepare = errors.New("this step was made to fail")

// A failingStep fails to prepare while it is armed, as the component after it might.
type failingStep struct {
	base
	armed atomic.Bool
}

func (f *failingStep) prepare(*reload) (change, error) {
	if f.armed.Load() {
		return change{}, errPrepare
	}
	return change{}, nil
}

// A reloadRig has a config file, and the peers that both configs name.
type reloadRig struct {
	*testing.T
	file      string
	addresses map[string]string
	broker    *Daemon
	// remoteCalls counts the connections to where only configAfter's links go.
	remoteCalls atomic.Int32
}

func newReloadRig(t *testing.T) *reloadRig {
	r := &reloadRig{T: t, file: filepath.Join(t.TempDir(), "sluice.toml"), addresses: map[string]string{}}
	for name := range strings.FieldsSeq("mqtt kafka amqp admin mqtt2 kafka2 amqp2 admin2 broker nobody") {
		address, err := loopback.Addr()
		r.must(err)
		r.addresses[name] = address
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "in", "out"))
	r.must(err)
	t.Cleanup(cluster.Close)
	r.addresses["cluster"] = cluster.ListenAddrs()[0]

	remote, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	t.Cleanup(func() { _ = remote.Close() })
	r.addresses["remote"] = remote.Addr().String()
	go func() {
		for conn, err := remote.Accept(); err == nil; conn, err = remote.Accept() {
			r.remoteCalls.Add(1)
			_ = conn.Close()
		}
	}()

	brokerFile := filepath.Join(t.TempDir(), "sluice.toml")
	r.write(brokerFile, "gateway = {id = 'hall', data_dir = 'data'}\nmqtt.listen = ['tcp://{broker}']")
	r.broker, err = startOn(brokerFile, io.Discard)
	r.must(err)
	t.Cleanup(func() { r.must(r.broker.Stop()) })
	return r
}

func (r *reloadRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *reloadRig) write(file, text string) {
	for name, address := range r.addresses {
		text = strings.ReplaceAll(text, "{"+name+"}", address)
	}
	r.must(os.WriteFile(file, []byte(text), 0o600))
}

// An onlooker calls a function in each step of a reload.
type onlooker struct {
	base
	look func()
}

func (o *onlooker) prepare(r *reload) (change, error) {
	if r.isStart() {
		return change{}, nil
	}
	return change{retire: o.look, commit: o.look}, nil
}

func TestAcceptedConfigIsKeptThoughItsFileIsBrokenDuringTheReload(t *testing.T) {
	r := newReloadRig(t)
	file := filepath.Join(t.TempDir(), "sluice.toml")
	const before = "gateway = {id = 'g', data_dir = 'data'}\nmqtt.listen = ['tcp://{mqtt}']\n"
	r.write(file, before)
	c, err := config.Load(file)
	r.must(err)
	d := offline(c)
	d.components = append(d.components, &onlooker{look: func() { r.write(file, "[[[ half saved") }})
	r.must(d.start())
	t.Cleanup(func() { r.must(d.Stop()) })

	r.write(file, before+"auth.allow_anonymous = false")
	r.must(d.Reload())
	accepted := d.reloader.live.Load().Digest()
	for _, load := range []func(dataDir, path string) (*config.Config, error){config.LastRunIn, config.LastGoodIn} {
		kept, err := load(string(c.Gateway.DataDir), file)
		r.must(err)
		if kept.Digest() != accepted || accepted == c.Digest() {
			t.Errorf("the copy is %s, after a reload from %s to %s", kept.Digest(), c.Digest(), accepted)
		}
	}
}
