//go:build system

package system

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/cgroup"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// A cappedGateway has every listener, and little memory.
type cappedGateway struct {
	*sluice.Daemon
	t                               *testing.T
	limit                           int
	inCgroup                        bool
	tcp, tls, ws, kafka, amqp, http string
}

// A memoryCap is a limit, and whether it is set by max_memory or by a cgroup.
type memoryCap struct {
	mib    int
	source string
}

func (c memoryCap) String() string { return fmt.Sprintf("%dMiB_%s", c.mib, c.source) }

var memoryCaps = []memoryCap{{96, "cgroup"}, {48, "cgroup"}, {48, "max_memory"}}

// newCappedGateway falls back on max_memory where the machine gives it no cgroup.
func newCappedGateway(t *testing.T, memory memoryCap, dataDir string) *cappedGateway {
	t.Helper()
	limit := memory.mib << 20
	addr := func() string {
		a, err := loopback.Addr()
		must(t, err)
		return a
	}
	g := &cappedGateway{t: t, limit: limit, tls: "tls://" + addr(), ws: "ws://" + addr(), kafka: "tcp://" + addr(), amqp: addr(), http: addr()}
	set, err := certs.New(scratchDir(t))
	must(t, err)
	options := sluice.Options{DataDir: dataDir, TOML: fmt.Sprintf(`
[mqtt.tls]
cert_file = %q
key_file = %q
[kafka]
listen = [%q]
max_connections = 2000
[amqp]
listen = ["tcp://%s"]
max_connections = 2000
[admin]
listen = ["tcp://%s"]
[streams.telemetry]
filters = ["factory/#", "camera/#"]
`, set.Server.Cert, set.Server.Key, g.kafka, g.amqp, g.http)}
	binary, err := hostBinary()
	must(t, err)
	capped, err := cgroup.Cgroup(""), cgroup.ErrUnavailable
	if memory.source == "cgroup" {
		capped, err = cgroup.New(limit)
	}
	if errors.Is(err, cgroup.ErrUnavailable) {
		options.TOML += fmt.Sprintf("[limits]\nmax_memory = '%dMiB'\n", limit>>20)
	} else {
		must(t, err)
		t.Cleanup(func() { must(t, capped.Remove()) })
		options.Command, g.inCgroup = capped.Command(binary, scratchDir(t)), true
	}
	g.Daemon = newDaemon(t, options)
	g.tcp = "tcp://" + g.Addr
	config, err := os.ReadFile(g.Config)
	must(t, err)
	must(t, os.WriteFile(g.Config, bytes.Replace(config, []byte("listen = ["), fmt.Appendf(nil, "listen = [%q, %q, ", g.tls, g.ws), 1), 0o600))
	return g
}

// checkAlive fails the test if the gateway was killed, or would have been.
func (g *cappedGateway) checkAlive(when string) {
	g.t.Helper()
	_, err := g.Status()
	must(g.t, errors.Join(g.Alive(), err))
	peak, err := g.PeakRSS()
	must(g.t, err)
	if !g.inCgroup && peak > int64(g.limit) {
		g.t.Errorf("%s, the RSS has reached %d MiB", when, peak>>20)
	}
	g.t.Logf("%s: the peak RSS is %.1f MiB", when, float64(peak)/(1<<20))
}

// flood has a crowd arrive until it is refused, and returns how many were served.
func (g *cappedGateway) flood(c *crowd, name string, count int, client func(int) error) int {
	g.t.Helper()
	admitted, refused := c.arrive(count, client)
	if admitted == 0 || refused == 0 {
		g.t.Fatalf("of the %s, %d were served and %d refused", name, admitted, refused)
	}
	g.t.Logf("%d %s were served", admitted, name)
	return admitted
}

// dismiss waits until the gateway has noticed that a crowd has gone.
func (g *cappedGateway) dismiss(c *crowd, name string) {
	g.t.Helper()
	c.leave()
	awaitStatus(g.t, g.Daemon, "the crowd to go", func(s sluice.Status) bool { return s.MQTT.Clients+s.Kafka.Clients+s.AMQP.Clients <= witnesses })
	g.checkAlive("after " + name)
}

// collect has a device return to its session, and take the command that waits there.
func (g *cappedGateway) collect(url string, device int) {
	g.t.Helper()
	s, present, err := connectCrowd(url, fmt.Sprint("device-", device), true)
	must(g.t, err)
	defer s.Close()
	if body, err := s.ask(nil); !present || !bytes.HasSuffix(body, []byte("start")) {
		g.t.Fatalf("device %d: its session is present: %t, and it got %q (%v)", device, present, body, err)
	}
}

func sendCommand(t *testing.T, url string, devices ...int) {
	t.Helper()
	s, _, err := connectCrowd(url, "operator", false)
	must(t, err)
	defer s.Close()
	for _, device := range devices {
		body, err := s.ask(crowdPublish(fmt.Sprintf("plant/device-%d/command/9", device), []byte("start")))
		if err != nil || len(body) > 2 {
			t.Fatalf("the command was answered with %q (%v)", body, err)
		}
	}
}

// witnesses are connected throughout: two sensors, a camera, an announcer, and a screen that shows the sensors.
const witnesses = 5

func TestFloodsAreRefusedWithinTheMemoryLimit(t *testing.T) {
	t.Parallel()
	for _, memory := range memoryCaps {
		t.Run(memory.String(), func(t *testing.T) {
			t.Parallel()
			floodEveryListener(t, newCappedGateway(t, memory, ""))
		})
	}
}

func floodEveryListener(t *testing.T, g *cappedGateway) {
	must(t, g.Start())
	for device := range 2 {
		must(t, leaveCrowdSession(g.tcp, -1-device, 10))
	}
	sendCommand(t, g.tcp, -1, -2)
	screen, err := load.Subscribe(g.Addr, "screen", "factory/#", 1)
	must(t, err)
	var shown [][]byte
	var showing sync.WaitGroup
	defer showing.Wait()
	defer screen.Close()
	showing.Go(func() {
		_ = screen.Receive(1<<30, func(payload []byte) { shown = append(shown, bytes.Clone(payload)) })
	})
	sensors, camera := load.NewFleet("factory", 2), load.NewFleet("camera", 1)
	sensing := startLoad(t, sensors, g.Daemon, load.Options{Size: 1000, Pause: 20 * time.Millisecond, V5: true})
	filming := startLoad(t, camera, g.Daemon, load.Options{Size: 100_000, Pause: 200 * time.Millisecond, V5: true})
	announcer, _, err := connectCrowd(g.tcp, "announcer", false)
	must(t, err)
	defer announcer.Close()
	witnessesGoOn := func() {
		t.Helper()
		awaitMore(t, g.Daemon, 10, "readings", sensors.Acked)
		awaitMore(t, g.Daemon, 2, "images", camera.Acked)
	}

	const large = 1_000_000
	c := newCrowd(t)
	if served := g.flood(c, "TLS clients", 1900, c.overMQTT(g.tls, "tls-")); g.limit >= 96<<20 && served < 1000 {
		t.Errorf("the unit's limit must hold 1,000 TLS clients")
	}
	awaitStatus(t, g.Daemon, "a problem", func(s sluice.Status) bool { return s.HasProblem("memory", "connection") })
	g.collect(g.tls, -1)
	c.sendAll(crowdPublish("crowd", make([]byte, 15_000)))
	witnessesGoOn()
	g.dismiss(c, "TLS clients with 15 kB each")

	for _, url := range []string{g.tcp, g.tls, g.ws} {
		c.arrive(600, c.overMQTT(url, url[:2]))
	}
	c.sendAll(crowdPublish("crowd", make([]byte, large)))
	witnessesGoOn()
	g.dismiss(c, "large MQTT packets")

	c.arrive(1900, func(i int) error {
		s, _, err := connectCrowd(g.tcp, fmt.Sprint("deaf-", i), false)
		if err != nil {
			return err
		}
		c.hold(s)
		return errors.Join(s.tcp.SetReadBuffer(4<<10), s.subscribe("news", 1))
	})
	for range 50 {
		body, err := announcer.ask(crowdPublish("news/0", make([]byte, 7000)))
		if err != nil || len(body) > 2 {
			t.Fatalf("the news was answered with %q (%v)", body, err)
		}
	}
	witnessesGoOn()
	g.dismiss(c, "subscribers that do not read")

	g.flood(c, "Kafka clients", 1900, c.overKafka(g.kafka))
	c.sendAll(largeKafkaProduce(large))
	witnessesGoOn()
	g.dismiss(c, "large Kafka batches")

	g.flood(c, "AMQP clients", 1900, c.overAMQP(g.amqp, 8))
	c.sendAll(largeAMQPPublish(large))
	witnessesGoOn()
	g.dismiss(c, "large AMQP messages")

	var refusedRequests atomic.Int64
	c.arrive(200, c.overHTTP(g.http, 2*large, &refusedRequests))
	must(t, wait.Until("an HTTP request to be refused", func() error {
		if refusedRequests.Load() == 0 {
			return errors.New("none was")
		}
		return nil
	}))
	g.dismiss(c, "large HTTP requests")

	g.flood(c, "clients with 500 subscriptions", 1000, func(i int) error {
		s, _, err := connectCrowd(g.tcp, fmt.Sprint("greedy-", i), false)
		if err != nil {
			return err
		}
		c.hold(s)
		return s.subscribe(fmt.Sprint("greedy/", i), 500)
	})
	witnessesGoOn()
	g.dismiss(c, "subscriptions")

	sessions := g.flood(c, "persistent sessions", 10_000, func(i int) error { return leaveCrowdSession(g.tcp, i, 30) })
	g.flood(c, "TLS clients beside them", 1900, c.overMQTT(g.tls, "tls-"))
	c.sendAll(crowdPublish("crowd", make([]byte, large)))
	witnessesGoOn()
	g.dismiss(c, "sessions, TLS clients and large packets together")

	must(t, errors.Join(sensing.Finish(), filming.Finish()))
	must(t, g.Await("the screen to show every reading", func() error {
		if screen.Received() < sensors.Acked() {
			return fmt.Errorf("it has %d of %d", screen.Received(), sensors.Acked())
		}
		return nil
	}))
	screen.Close()
	showing.Wait()
	tally := sensors.Tally()
	for _, payload := range shown {
		tally.Add(payload)
	}
	must(t, tally.Counts().ExactlyOnce())
	if refused := sensors.Refused() + camera.Refused(); refused > 0 {
		t.Errorf("%d messages of the witnesses were refused", refused)
	}

	g.Kill()
	must(t, g.Start())
	awaitStatus(t, g.Daemon, "every session", func(s sluice.Status) bool { return s.MQTT.OfflineSessions >= sessions })
	g.collect(g.tls, -2)
	g.checkAlive("after a restart")
}

func TestAFolderThatTheReleaseOverfilledStarts(t *testing.T) {
	t.Parallel()
	const sessions = 8600
	released, err := releasedBinary()
	must(t, err)
	old := startDaemon(t, sluice.Options{Command: []string{released}})
	newCrowd(t).arrive(sessions, func(i int) error { return leaveCrowdSession("tcp://"+old.Addr, i, 10) })
	awaitStatus(t, old, "the devices to leave", func(s sluice.Status) bool { return s.MQTT.Clients == 0 })
	devices := []int{1, 2, 3, sessions / 2, sessions/2 + 1, sessions/2 + 2, sessions - 2, sessions - 1, sessions}
	sendCommand(t, "tcp://"+old.Addr, devices...)
	old.Kill()

	for i, memory := range memoryCaps {
		g := newCappedGateway(t, memory, old.DataDir)
		must(t, g.Start())
		awaitStatus(t, g.Daemon, "every session", func(s sluice.Status) bool {
			return s.MQTT.OfflineSessions == sessions && s.MQTT.Subscriptions == 10*sessions && s.MQTT.Waiting == len(devices)
		})
		for ; i < len(devices); i += len(memoryCaps) {
			g.collect(g.tls, devices[i])
		}
		g.checkAlive("started under " + memory.String())
		c := newCrowd(t)
		g.flood(c, "TLS clients", 1900, c.overMQTT(g.tls, "tls-"))
		c.sendAll(crowdPublish("crowd", make([]byte, 15_000)))
		if err := leaveCrowdSession(g.tcp, 0, 10); !errors.Is(err, errToldNoMemory) {
			t.Errorf("a new session was answered with: %v", err)
		}
		g.dismiss(c, "a crowd")
		must(t, g.Stop())
	}
}
