package daemon

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/control"
)

type workingLink struct{ closed *bool }

func (workingLink) report(s *Status) { s.addLink(LinkStatus{Kind: "test", Name: "a", State: linkUp}) }
func (w workingLink) Close()         { *w.closed = true }

func TestLinkThatCannotStartIsDownUntilItCan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tries, closed := 0, false
		l := &links{base: base{d: offline(new(config.Config))}, kind: "test"}
		l.start([]linkDef{{name: "a", start: func() (runningLink, error) {
			tries++
			if tries < 3 {
				return nil, errors.New("the disk fails")
			}
			return workingLink{&closed}, nil
		}}})
		want := func(works bool, problems ...string) {
			t.Helper()
			var s Status
			l.report(&s)
			working := map[string]bool{}
			l.noteWorking(working)
			if got := s.sortedProblems(); !slices.Equal(got, problems) || len(s.Links) != 1 || working["test a"] != works {
				t.Errorf("problems %q, links %+v, working %v", got, s.Links, working)
			}
		}
		want(false, "test a is down: the disk fails")
		time.Sleep(10 * restartEvery)
		want(true)
		if err := l.close(); err != nil || !closed || tries != 3 {
			t.Errorf("closed is %t after %d tries: %v", closed, tries, err)
		}
	})
}

func TestLinkThatAReloadRestartsIsInEveryStatus(t *testing.T) {
	r := newReloadRig(t)
	file := filepath.Join(t.TempDir(), "sluice.toml")
	write := func(shards int) {
		r.write(file, fmt.Sprintf(`gateway = {id = 'g', data_dir = 'data'}
			mqtt.listen = ['tcp://{mqtt}']
			streams.all = {filters = ['#'], shards = %d}
			uplinks.cloud = {brokers = ['{remote}'], forward = [{stream = 'all', topic = 'out'}]}`, shards))
	}
	write(1)
	c, err := config.Load(file)
	r.must(err)
	d := offline(c)
	listed := func() {
		if s := d.Status(); len(s.Links) != 1 || len(s.Uplinks) != 1 {
			t.Errorf("the status has the links %+v", s.Links)
		}
	}
	// One of these comes before the uplinks in each step of a reload, and one after them.
	d.components = slices.Concat([]component{&onlooker{look: listed}}, d.components, []component{&onlooker{look: listed}})
	r.must(d.start())
	t.Cleanup(func() { r.must(d.Stop()) })
	before := only[*links](d).snapshot()[0]
	write(2)
	r.must(d.Reload())
	if now := only[*links](d).snapshot()[0]; now == before || !before.closed.Load() {
		t.Error("the link was not restarted")
	}
}

func TestReloadIsRefusedIfAnUplinkCannotReadWhatIsStoredForIt(t *testing.T) {
	r := newReloadRig(t)
	file := filepath.Join(t.TempDir(), "sluice.toml")
	const before = "gateway = {id = 'g', data_dir = 'data'}\nmqtt.listen = ['tcp://{mqtt}']\nstreams.all.filters = ['#']\n"
	r.write(file, before)
	d, err := startOn(file, io.Discard)
	r.must(err)
	t.Cleanup(func() { r.must(d.Stop()) })
	r.must(d.storage.Control.Commit(t.Context(), control.Change{Key: "uplink/targets/default/all/old", Value: []byte(`{"version":2}`)}))

	r.write(file, before+"uplinks.cloud = {renamed_from = 'old', brokers = ['{remote}'], forward = [{stream = 'all', topic = 'out'}]}")
	if err := d.Reload(); err == nil || !strings.Contains(err.Error(), "uplink cloud: the record of where Stream all was sent is not of version 1") {
		t.Errorf("the reload gave %v", err)
	}
	if links := d.Status().Links; len(links) > 0 || r.remoteCalls.Load() > 0 {
		t.Errorf("links %+v made %d calls", links, r.remoteCalls.Load())
	}
}
