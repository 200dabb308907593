package main

import (
	"fmt"
	"net"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/sluice-mq/sluice/test/rig/link"
	"github.com/sluice-mq/sluice/test/rig/machine"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const (
	topic  = "factory.telemetry"
	config = `[streams.telemetry]
filters = ["factory/#"]

[uplinks.cloud]
brokers = [%q]
delivery = "exactly_once"

[[uplinks.cloud.forward]]
stream = "telemetry"
topic = %q`
)

// A plant is an oven, a gateway, a cloud and the link to it, all on loopback.
type plant struct {
	dir     string
	oven    *machine.Machine
	gateway *sluice.Daemon
	link    *link.Link
	cloud   *kfake.Cluster
}

// start leaves what it has begun to close, even if it fails.
func (p *plant) start(step time.Duration) (err error) {
	if p.dir, err = os.MkdirTemp("", "sluice-demo"); err != nil {
		return err
	}
	binary, err := sluice.Build(p.dir)
	if err != nil {
		return err
	}
	if p.cloud, err = kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(3, topic, ovenTopic), kfake.ListenFn(p.listenBehindLink)); err != nil {
		return err
	}
	if p.oven, err = startOven(); err != nil {
		return err
	}
	toml := fmt.Sprintf(config, p.link.Addr(), topic) + ovenTOML(p.oven, step)
	if p.gateway, err = sluice.New(p.dir, sluice.Options{Command: []string{binary}, TOML: toml}); err != nil {
		return err
	}
	return p.gateway.Start()
}

// listenBehindLink gives kfake a listener that reports the link's address, so that it advertises that.
func (p *plant) listenBehindLink(network, address string) (net.Listener, error) {
	listener, err := net.Listen(network, address)
	if err != nil {
		return nil, err
	}
	if p.link, err = link.New(listener.Addr().String()); err != nil {
		return nil, err
	}
	addr, err := net.ResolveTCPAddr("tcp", p.link.Addr())
	return advertised{listener, addr}, err
}

type advertised struct {
	net.Listener
	addr net.Addr
}

func (a advertised) Addr() net.Addr { return a.addr }

func (p *plant) close() {
	if p.gateway != nil {
		p.gateway.Close()
	}
	if p.oven != nil {
		p.oven.Close()
	}
	if p.link != nil {
		p.link.Close()
	}
	if p.cloud != nil {
		p.cloud.Close()
	}
	os.RemoveAll(p.dir)
}
