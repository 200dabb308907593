package daemon

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router"
)

// A fakeListener is a component that only answers the watchdog's check.
type fakeListener struct {
	failingStep
	check func() error
}

func (l *fakeListener) checkHealth() error { return l.check() }

func TestWatchdogStarvesOnlyWhileTheCommitterOrAListenerIsStuck(t *testing.T) {
	inCabinet(t, func(t *testing.T, c *cabinet) {
		var feeds atomic.Int32
		var listeners atomic.Value
		well := func() error { return nil }
		listeners.Store(well)
		c.d.components = append(c.d.components, &fakeListener{check: func() error { return listeners.Load().(func() error)() }})
		c.run(func(ctx context.Context) {
			c.d.feed(ctx, "test", time.Minute, func() error { feeds.Add(1); return nil })
		})
		expect := func(when string, want int32) {
			t.Helper()
			c.pass(maxFeedEvery + time.Second/4)
			feeds.Store(0)
			c.pass(time.Minute)
			c.want("feeds in a minute "+when, feeds.Load(), want)
		}
		expect("when idle", 12)

		c.gateway.Disk.SetSize(1 << 20)
		expect("on a full disk", 12)
		c.want("the disk is full", c.d.Status().Healthy, false)
		c.gateway.Disk.SetSize(0)

		mend := c.failDisk()
		c.want("refused", c.gateway.Try(&router.Message{Topic: "in/x"}) != nil, true)
		expect("on a failing disk", 12)
		mend()
		expect("once it is mended", 12)

		mend = c.hangDisk()
		expect("on a disk that hangs", 0)
		mend()
		expect("once it answers", 12)

		listeners.Store(func() error { return errors.New("cannot accept") })
		expect("while a listener fails", 0)
		listeners.Store(well)
		expect("once it accepts", 12)
		freed := make(chan struct{})
		listeners.Store(func() error { <-freed; return nil })
		expect("while a listener hangs", 0)
		close(freed)
		expect("once it is free", 12)

		for text, times := range map[string]int{"the committer is stuck": 1, "cannot accept": 1, "the listeners are stuck": 1, "fed again": 3} {
			c.want(text, strings.Count(c.gateway.Log(), text), times)
		}
	})
}

func TestSystemdHearsOfReadinessLifeAndTheStop(t *testing.T) {
	dir, err := os.MkdirTemp("", "notify")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	socket, err := net.ListenPacket("unixgram", filepath.Join(dir, "socket"))
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	t.Setenv("NOTIFY_SOCKET", socket.LocalAddr().String())
	t.Setenv("WATCHDOG_USEC", "400000")
	t.Setenv("WATCHDOG_PID", "")
	hear := func(want string) {
		t.Helper()
		_ = socket.SetReadDeadline(time.Now().Add(time.Minute))
		for buf := make([]byte, 4096); ; {
			n, _, err := socket.ReadFrom(buf)
			if err != nil {
				t.Fatalf("waiting for %q: %v", want, err)
			} else if strings.HasPrefix(string(buf[:n]), want) {
				return
			}
		}
	}

	d, err := Start(loadHardwareConfig(t, "gateway.data_dir = 'data'\nmqtt.listen = ['tcp://127.0.0.1:0']").File, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := d.Stop(); err != nil {
			t.Error(err)
		}
		hear("STOPPING=1")
	}()
	hear("READY=1\nSTATUS=running; backlog 0; ")
	hear("WATCHDOG=1")
	hear("WATCHDOG=1")
}
