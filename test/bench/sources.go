package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/machine"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/uaserver"
)

const (
	sourcePoints  = 5000 // of each protocol
	sourcesWindow = time.Minute
	// maxSourcesLag is how many seconds of readings may be unsent when the window ends. With more,
	// the CPU time would leave out much of the forwarding.
	maxSourcesLag = 10
)

// sourcesFigures have a sample for each round.
type sourcesFigures struct {
	name string
	// inline lists the points in the config itself, which takes more memory to read.
	inline bool

	modbus, opcua, cores, rss, gbADay samples
}

// measureSources reads a Modbus machine and an OPC UA server, and forwards all their readings. It needs root.
func measureSources(ctx context.Context, b *bench) error {
	if b.comparison != nil {
		return nil // the last release has no sources
	}
	return withKafka(func(ctx context.Context, b *bench, cloud *kafka.Broker) error {
		cases := []*sourcesFigures{{name: "in CSV files"}, {name: "in the config", inline: true}}
		if err := b.alternate(ctx, len(cases), func(i int) error { return cases[i].round(ctx, b, cloud) }); err != nil {
			return err
		}
		table := [][]string{{"Points", "Modbus readings a second, in Kafka", "OPC UA", "Share of a core", "Peak RSS, MiB", "GB a day, by the device"}}
		for _, f := range cases {
			table = append(table, []string{f.name, f.modbus.text(0), f.opcua.text(0), f.cores.text(3), f.rss.text(1), f.gbADay.text(1)})
		}
		printTable(table)
		for _, f := range cases {
			wantAtMost("the share of a core, with points "+f.name, f.cores.median(), 0.25)
			wantAtMost("peak RSS in MiB, with points "+f.name, f.rss.median(), 48)
		}
		return nil
	})(ctx, b)
}

func (f *sourcesFigures) round(ctx context.Context, b *bench, cloud *kafka.Broker) error {
	if err := cloud.Wipe(); err != nil {
		return err
	}
	press, err := machine.Start(sourcePoints, machine.Noisy)
	if err != nil {
		return err
	}
	defer press.Close()
	peer, err := uaserver.Start(uaserver.Milo, b.dir)
	if err != nil {
		return err
	}
	defer peer.Kill()
	config, err := f.config(b.dir, press, peer, cloud)
	if err != nil {
		return err
	}
	return b.onCard(sluice.Options{TOML: config}, func(g cardGateway) error {
		if _, err := g.AwaitStatus("the first readings", func(s sluice.Status) bool {
			return s.Messages.Published >= 4*sourcePoints && len(s.Problems) == 0
		}); err != nil {
			return err
		}
		var from, to sourcesCounts
		window := max(scaled(b, sourcesWindow), 3*time.Second)
		if err := errors.Join(sleep(ctx, scaled(b, warmUp)), from.read(g), sleep(ctx, window), to.read(g), f.rss.addPeak(g.Process)); err != nil {
			return err
		}
		if backlog := to.Backlog(); backlog > maxSourcesLag*2*sourcePoints {
			return fmt.Errorf("the uplink is %d readings behind", backlog)
		}
		seconds := to.at.Sub(from.at).Seconds()
		f.cores.add((to.Process.CPUSeconds - from.Process.CPUSeconds) / seconds)
		f.gbADay.add(float64(to.device-from.device) / 1e9 * (24 * time.Hour).Seconds() / seconds)

		// The machines are switched off so that the backlog can end, but not before the window's last readings are out.
		if err := sleep(ctx, 3*time.Second); err != nil {
			return err
		}
		press.Close()
		peer.Kill()
		if err := g.AwaitDrained(); err != nil {
			return err
		}
		return f.countArrived(cloud, from.at, from.at.Add(window.Truncate(time.Second)))
	})
}

// config also sets up the OPC UA server.
func (f *sourcesFigures) config(dir string, press *machine.Machine, peer *uaserver.Peer, cloud *kafka.Broker) (string, error) {
	identity, err := uaserver.NewIdentity(dir, "oven", nil)
	if err != nil {
		return "", err
	}
	oven, err := peer.New(uaserver.Options{Identity: identity})
	if err != nil {
		return "", err
	}
	node := "nsu=" + uaserver.Namespace + ";s=p%[1]d"
	registers := "points = [\n" + forEachPoint(`{ name = "p%d", holding = %[1]d, type = "uint16" },`) + "]"
	nodes := "points = [\n" + forEachPoint(`{ name = "p%d", node = "`+node+`" },`) + "]"
	pressFile, ovenFile := filepath.Join(dir, "press.csv"), filepath.Join(dir, "oven.csv")
	if !f.inline {
		registers, nodes = fmt.Sprintf("points_file = %q", pressFile), fmt.Sprintf("points_file = %q", ovenFile)
	}
	config := fmt.Sprintf(`
[streams.telemetry]
filters = ["modbus/#", "opcua/#"]

[uplinks.cloud]
brokers = [%q]
forward = [{ stream = "telemetry" }]

[modbus.press]
url = %q
%s

[opcua.oven]
url = %q
server_fingerprint = %q
%s
`, cloud.Addr, press.URL(), registers, oven.URL, identity.Fingerprint, nodes)
	return config, errors.Join(
		os.WriteFile(pressFile, []byte("name,holding,type\n"+forEachPoint("p%d,%[1]d,uint16")), 0o644),
		os.WriteFile(ovenFile, []byte("name,node\n"+forEachPoint("p%d,"+node)), 0o644),
		oven.Churn(sourcePoints), oven.Listen(),
	)
}

// forEachPoint gives a line for each point, from a format that takes its number.
func forEachPoint(format string) string {
	var lines strings.Builder
	for i := range sourcePoints {
		fmt.Fprintf(&lines, format+"\n", i)
	}
	return lines.String()
}

// sourcesCounts are a gateway's totals at one moment.
type sourcesCounts struct {
	sluice.Status
	at     time.Time
	device int64
}

func (c *sourcesCounts) read(g cardGateway) error {
	status, statusErr := g.Status()
	written, err := g.volume.Written()
	*c = sourcesCounts{status, time.Now(), written}
	return errors.Join(statusErr, err)
}

// countArrived fails unless Kafka has a new, good reading of every point for each second of the window.
func (f *sourcesFigures) countArrived(cloud *kafka.Broker, from, to time.Time) error {
	type point struct {
		readings int
		last     float64
	}
	points := map[string]point{}
	var wrong error
	if err := kafka.Read(cloud.Addr, "telemetry", func(record *kgo.Record) {
		var r struct {
			Value   float64
			Quality string
			Ms      int64 `json:"timestamp_ms"`
		}
		err := json.Unmarshal(record.Value, &r)
		if err == nil && (r.Ms < from.UnixMilli() || r.Ms >= to.UnixMilli()) {
			return
		}
		p := points[string(record.Key)]
		if err != nil || r.Quality != "good" || r.Value == p.last {
			wrong = fmt.Errorf("%s is bad or a repeat: %s", record.Key, record.Value)
		}
		points[string(record.Key)] = point{p.readings + 1, r.Value}
	}); err != nil || wrong != nil {
		return errors.Join(err, wrong)
	}
	seconds := int(to.Sub(from) / time.Second)
	for prefix, rate := range map[string]*samples{"modbus/press/p": &f.modbus, "opcua/oven/p": &f.opcua} {
		total := 0
		for i := range sourcePoints {
			got := points[fmt.Sprint(prefix, i)].readings
			if got < seconds-1 { // one may fall just outside
				return fmt.Errorf("%s%d has %d readings in Kafka for %d seconds", prefix, i, got, seconds)
			}
			total += got
		}
		rate.add(float64(total) / float64(seconds))
	}
	return nil
}
