package cli

import (
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/daemon"
)

const scanning = "[routes.scans]\nfrom = ['scan/#']\nto = 'seen'\nstage = [{where = 'json.ok'}, {deduplicate = {by = 'payload', window = '1m'}}]\n"

// awaitDeadLetter follows a publish, whose ack says only that the route's inbox has the message.
func (p *plant) awaitDeadLetter() {
	p.Helper()
	p.await("the dead letter", func(s daemon.Status) bool { return s.Routes[0].DeadLetters == 1 && s.Routes[0].Backlog == 0 })
}

func TestPubAndTailSayWhatARouteDid(t *testing.T) {
	t.Parallel()
	p := newPlant(t, scanning, nil)
	if said := p.sluice("pub", "scan/1", "n/a").expect(t, 0, "taken by route scans").stdout; strings.Contains(said, "stored in no") {
		t.Errorf("it said %s", said)
	}
	p.awaitDeadLetter()
	p.sluice("tail", "--stream", "routes.dead", "--no-follow").expect(t, 0, "scan/1 n/a (dead letter: scans: where: the payload is not JSON)")
}

// The status would then ask for ever for an edit that cannot be made.
func TestARoutesOwnStreamsAreNotMigrated(t *testing.T) {
	t.Parallel()
	p := newPlant(t, scanning, nil)
	for _, name := range []string{"route.scans", "routes.dead"} {
		p.sluice("stream", "migrate", name, "--to", "bolt", "--policy", "copy").expect(t, 1, "no engine to set")
	}
}

func TestRequeueSaysWhyADeadLetterStays(t *testing.T) {
	t.Parallel()
	p := newPlant(t, scanning+"dead_letter = 'failed'\n[queues.failed]\n", nil)
	p.sluice("pub", "scan/1", "n/a").expect(t, 0)
	p.awaitDeadLetter()
	p.sluice("queues", "requeue", "failed", "--yes").expect(t, 0, "requeued: 0; only a dead letter that came from a Queue")
	p.sluice("queues", "peek", "failed").expect(t, 0, "n/a")
}

func TestArgumentsThatAreNotUTF8KeepTheirBytesOrAreRefused(t *testing.T) {
	t.Parallel()
	const muller, moller = "M\xfcller", "M\xf6ller"
	config := writeConfig(t, t.TempDir(), "[routes.names]\nfrom = ['in']\nto = 'out'\nstage = [{deduplicate = {by = 'payload', window = '1m'}}]\n")
	sluice(t, "route", "try", "-c", config, "names", "--key", muller, "-H", "by="+moller, "in", muller, "in", moller).
		expect(t, 0, `out "M\xfcller" key="M\xfcller" by:"M\xf6ller"`, `out "M\xf6ller"`)

	p := newPlant(t, "[streams.names]\nfilters = ['in']\n", nil)
	p.sluice("pub", "in", muller).expect(t, 0)
	p.sluice("tail", "--stream", "names", "--no-follow", "--json").expect(t, 0, "TfxsbGVy")
	p.sluice("pub", muller, "1").expect(t, 1, `the Topic "M\xfcller" is not UTF-8`)
	for flag, name := range map[string]string{"--key": "key", "--header": "header", "--tag": "tag", "--content-type": "content type"} {
		p.sluice("pub", flag, "a="+muller, "in", "1").expect(t, 1, "the "+name+` "a=M\xfcller" is not UTF-8`)
	}
}
