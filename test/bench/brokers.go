package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

type contender struct {
	name  string
	start func(b *bench, dir string) (*broker, error)
}

// Places in contenders.
const ours, mosquitto, nats = 0, 1, 2

var contenders = []contender{
	ours:      {"Sluice", startSluice},
	mosquitto: {"Mosquitto, no sync", startMosquitto},
	nats:      {"NATS, sync always", startNATS},
}

// onFresh gives each rival its turns, on a broker that has just started on an empty folder. The first is Sluice.
func (b *bench) onFresh(ctx context.Context, rivals []contender, use func(rival int, broker *broker) error) error {
	return b.alternate(ctx, b.withPeers(len(rivals)), func(i int) error {
		return b.inScratch(func(dir string) error {
			broker, err := rivals[i].start(b, dir)
			if err == nil {
				defer broker.Kill()
				err = use(i, broker)
			}
			return named(rivals[i].name, err)
		})
	})
}

// named says whose error it is, if there is one.
func named(name string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// A broker is running, and keeps all that is published under factory/.
type broker struct {
	*process.Process
	addr string
	// readBack gives visit the count messages that the broker should hold. It may stop the broker.
	readBack func(count int, visit func(payload []byte)) error
}

// checkStored fails unless the broker gives back exactly what it acknowledged to the fleet.
func (b *broker) checkStored(fleet *load.Fleet) error {
	tally := fleet.Tally()
	if err := b.readBack(fleet.Acked(), tally.Add); err != nil {
		return fmt.Errorf("reading back: %w", err)
	}
	return tally.Counts().ExactlyOnce()
}

const streamConfig = "[streams.telemetry]\nfilters = ['factory/#']\nmax_size = '64GiB'\n"

// startDaemon runs the build under test, with its config and log in dir.
func (b *bench) startDaemon(dir string, options sluice.Options) (*sluice.Daemon, error) {
	options.Command = []string{b.binary}
	daemon, err := sluice.New(dir, options)
	if err != nil {
		return nil, err
	}
	if err := daemon.Start(); err != nil {
		daemon.Close()
		return nil, err
	}
	return daemon, nil
}

// withDaemon calls use with a daemon that has just started on an empty folder.
func (b *bench) withDaemon(config string, use func(*sluice.Daemon) error) error {
	return b.inScratch(func(dir string) error {
		daemon, err := b.startDaemon(dir, sluice.Options{TOML: config})
		if err != nil {
			return err
		}
		defer daemon.Close()
		return use(daemon)
	})
}

func startSluice(b *bench, dir string) (*broker, error) { return startSluiceOn(b, dir, dir) }

// startSluiceOn puts the data folder under volume.
func startSluiceOn(b *bench, dir, volume string) (*broker, error) {
	daemon, err := b.startDaemon(dir, sluice.Options{DataDir: filepath.Join(volume, "data"), TOML: streamConfig})
	if err != nil {
		return nil, err
	}
	return &broker{daemon.Process, daemon.Addr, func(_ int, visit func([]byte)) error {
		daemon.Kill()
		return daemon.Export("telemetry", func(record sluice.Record) { visit(record.Bytes()) })
	}}, nil
}

// Mosquitto saves its queues every half hour and on a clean stop, and syncs nothing before an ack.
func startMosquitto(_ *bench, dir string) (*broker, error) {
	return startMosquittoWith(dir, "set_tcp_nodelay true")
}

func startMosquittoWith(dir, settings string) (*broker, error) {
	if err := install.Programs("mosquitto"); err != nil {
		return nil, err
	}
	// "user root" keeps it from changing user, which would lose the folder and its tie to this process.
	return startPeer(dir, "mosquitto", func(host, port string) string {
		return fmt.Sprintf(`listener %s %s
user root
allow_anonymous true
persistence true
persistence_location %s/
max_queued_messages 0
%s
`, port, host, dir, settings)
	})
}

func startNATS(_ *bench, dir string) (*broker, error) {
	binary, err := install.NATS()
	if err != nil {
		return nil, err
	}
	return startPeer(dir, binary, func(host, port string) string {
		return fmt.Sprintf(`server_name: bench
listen: "%[1]s:-1"
jetstream { store_dir: %[3]q, sync_interval: always }
mqtt { listen: "%[1]s:%[2]s" }
`, host, port, dir)
	})
}

// startPeer runs another broker, which keeps messages only for a session: it gets one that is
// offline, for factory/#.
func startPeer(dir, program string, config func(host, port string) string) (*broker, error) {
	const session = "collector"
	addr, err := loopback.Addr()
	if err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(addr)
	path := filepath.Join(dir, "broker.conf")
	if err := os.WriteFile(path, []byte(config(host, port)), 0o644); err != nil {
		return nil, err
	}
	peer, err := process.Start(filepath.Join(dir, "broker.log"), program, "-c", path)
	if err != nil {
		return nil, err
	}
	if err := peer.Await(program+" to start", func() error { return load.LeaveSession(addr, session, "factory/#") }); err != nil {
		peer.Kill()
		return nil, err
	}
	return &broker{peer, addr, func(count int, visit func([]byte)) error {
		return load.ResumeSession(addr, session, count, visit)
	}}, nil
}
