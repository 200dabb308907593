//go:build system

package system

import (
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// listenerTable returns a free address, and the config table that serves a protocol there.
func listenerTable(t *testing.T, protocol string) (addr, toml string) {
	t.Helper()
	addr, err := loopback.Addr()
	must(t, err)
	return addr, fmt.Sprintf("[%s]\nlisten = [%q]\n", protocol, "tcp://"+addr)
}

func portNumber(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// amqpChannel logs in as a stock client does, and asks for confirms.
func amqpChannel(t *testing.T, addr string) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial("amqp://" + addr)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	must(t, err)
	must(t, ch.Confirm(false))
	return ch
}

func TestAMQPPikaOnListenersThatAReloadAdds(t *testing.T) {
	t.Parallel()
	// Debian's Python is named in full, since another on the PATH would not see Debian's packages.
	const python = "/usr/bin/python3"
	must(t, install.Debian("python3-pika"))
	set, err := certs.New(scratchDir(t))
	must(t, err)
	plain, _ := listenerTable(t, "amqp")
	secure, _ := listenerTable(t, "amqp")
	daemon := startDaemon(t, sluice.Options{})
	must(t, daemon.Configure(fmt.Sprintf("[amqp]\nlisten = [%q, %q]\n[amqp.tls]\ncert_file = %q\nkey_file = %q\n",
		"tcp://"+plain, "tls://"+secure, set.Server.Cert, set.Server.Key)))
	must(t, daemon.Await("the listener", func() error { return loopback.Answers(secure) }))
	must(t, process.Run(python, "-B", "testdata/amqp_pika.py", portNumber(plain), portNumber(secure), set.CA))
	clients, err := process.Output(daemon.CLI("clients", "--config", daemon.Config))
	must(t, err)
	if !strings.Contains(string(clients), "amqp@127.0.0.1") {
		t.Errorf("no AMQP client is listed:\n%s", clients)
	}
}

func TestAMQPJavaClient(t *testing.T) {
	t.Parallel()
	must(t, install.Debian("default-jdk-headless"))
	must(t, install.Debian("librabbitmq-client-java"))
	addr, toml := listenerTable(t, "amqp")
	startDaemon(t, sluice.Options{TOML: toml})
	must(t, process.Run("java", "-XX:TieredStopAtLevel=1", "-cp", "/usr/share/java/amqp-client.jar:/usr/share/java/slf4j-api.jar",
		"testdata/AmqpJava.java", portNumber(addr)))
}

func TestAMQPPowerCutsLoseNoConfirmedMessage(t *testing.T) {
	t.Parallel()
	random, volume := seeded(t), newDisk(t, 512<<20)
	addr, toml := listenerTable(t, "amqp")
	daemon := newDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: toml})

	// The definitions are made once, so every later message rests on their having been synced.
	must(t, daemon.Start())
	ch := amqpChannel(t, addr)
	must(t, ch.ExchangeDeclare("orders", "topic", true, false, false, false, nil))
	_, err := ch.QueueDeclare("mes", true, false, false, false, nil)
	must(t, err)
	must(t, ch.QueueBind("mes", "#.done", "orders", false, nil))
	cutPower(t, volume, daemon)

	var promised [][2]int64 // for each life: its first number, and how many were confirmed before the cut began
	var next int64
	for range scaled(8, 100) {
		must(t, daemon.Start())
		ch, first := amqpChannel(t, addr), next
		var confirmed atomic.Int64
		var client sync.WaitGroup
		window := make(chan *amqp.DeferredConfirmation, 1+random.IntN(64))
		client.Go(func() {
			defer close(window)
			for ; next < first+5000; next++ {
				c, err := ch.PublishWithDeferredConfirm("orders", "line.1.done", true, false, amqp.Publishing{Body: fmt.Appendf(nil, "%0300d", next)})
				if err != nil {
					return
				}
				window <- c
			}
		})
		client.Go(func() {
			unbroken := true
			for c := range window {
				if unbroken = unbroken && c.Wait(); unbroken {
					confirmed.Add(1)
				}
			}
		})
		awaitMore(t, daemon, 1+random.Int64N(300), "confirms", confirmed.Load)
		promised = append(promised, [2]int64{first, confirmed.Load()})
		cutPower(t, volume, daemon)
		client.Wait()
		next++
	}

	must(t, daemon.Start())
	ch = amqpChannel(t, addr)
	must(t, ch.Publish("", "mes", true, false, amqp.Publishing{Body: []byte("end")}))
	deliveries, err := ch.Consume("mes", "", true, false, false, false, nil)
	must(t, err)
	stored, last := map[int64]bool{}, int64(-1)
	for d := range deliveries {
		n, err := strconv.ParseInt(string(d.Body), 10, 64)
		if err != nil {
			break
		} else if n <= last {
			t.Fatalf("message %d came after %d", n, last)
		}
		stored[n], last = true, n
	}
	for _, life := range promised {
		for n := life[0]; n < life[0]+life[1]; n++ {
			if !stored[n] {
				t.Fatalf("message %d was confirmed, and is lost", n)
			}
		}
	}
	t.Logf("%d messages came through %d cuts", len(stored), len(promised))
}

// Many clients send and take the largest messages at once. Only the buffers' caps keep that small.
// It is not parallel, since the peak depends on the collector getting its share of the cores.
func TestAMQPLargeMessagesStayWithinTheMemoryCap(t *testing.T) {
	addr, toml := listenerTable(t, "amqp")
	daemon := startDaemon(t, sluice.Options{TOML: toml + "[limits]\nmax_memory = \"32MiB\"\n[queues.big]\n"})
	const clients, each = 40, 3
	body := make([]byte, 1<<20)
	var received atomic.Int64
	for range clients {
		ch := amqpChannel(t, addr)
		deliveries, err := ch.Consume("big", "", true, false, false, false, nil)
		must(t, err)
		go func() {
			for d := range deliveries {
				received.Add(int64(len(d.Body)))
			}
		}()
		go func() {
			for range each {
				_ = ch.Publish("", "big", false, false, amqp.Publishing{Body: body}) // the count tells
			}
		}()
	}
	must(t, daemon.Await("every message", func() error {
		if received.Load() < clients*each<<20 {
			return fmt.Errorf("only %d bytes came", received.Load())
		}
		return nil
	}))
	peak, err := daemon.PeakRSS()
	must(t, err)
	if peak > 48<<20 {
		t.Errorf("the peak RSS was %d MiB", peak>>20)
	}
	t.Logf("peak RSS %d MiB", peak>>20)
}
