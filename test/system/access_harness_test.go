//go:build system

package system

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// An accessLogin is how an MQTT 5 client connects. Every account's password is "secret".
type accessLogin struct {
	account, id string
	persistent  bool
	// will, if set, is the Topic of a retained will.
	will      string
	willDelay uint32
}

// An accessClient acknowledges each message as it comes.
type accessClient struct {
	*paho.Client
	t        *testing.T
	resumed  bool
	received chan *paho.Publish
}

func (l accessLogin) over(t *testing.T, conn net.Conn) (*accessClient, error) {
	t.Helper()
	t.Cleanup(func() { _ = conn.Close() })
	c := &accessClient{t: t, received: make(chan *paho.Publish, 4096)}
	c.Client = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(conn), PacketTimeout: wait.Timeout,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
			c.received <- r.Packet
			return true, nil
		}},
	})
	connect := &paho.Connect{
		ClientID: l.id, CleanStart: !l.persistent, Properties: &paho.ConnectProperties{RequestProblemInfo: true},
		Username: l.account, UsernameFlag: l.account != "", Password: []byte("secret"), PasswordFlag: l.account != "",
	}
	if l.persistent {
		connect.Properties.SessionExpiryInterval = new(uint32(3600))
	}
	if l.will != "" {
		connect.WillMessage = &paho.WillMessage{Topic: l.will, Payload: []byte("gone"), QoS: 1, Retain: true}
		connect.WillProperties = &paho.WillProperties{WillDelayInterval: &l.willDelay}
	}
	ack, err := c.Connect(context.Background(), connect)
	if err != nil {
		return nil, err
	}
	c.resumed = ack.SessionPresent
	return c, nil
}

func (l accessLogin) try(t *testing.T, daemon *sluice.Daemon) (*accessClient, error) {
	t.Helper()
	conn, err := net.Dial("tcp", daemon.Addr)
	must(t, err)
	return l.over(t, conn)
}

func (l accessLogin) connect(t *testing.T, daemon *sluice.Daemon) *accessClient {
	t.Helper()
	c, err := l.try(t, daemon)
	must(t, err)
	return c
}

func (l accessLogin) wantRefused(t *testing.T, daemon *sluice.Daemon) {
	t.Helper()
	if _, err := l.try(t, daemon); err == nil {
		t.Fatalf("%+v was let in", l)
	}
}

func (c *accessClient) subscribe(filters ...string) *accessClient {
	c.t.Helper()
	for _, filter := range filters {
		_, err := c.Subscribe(context.Background(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 1}}})
		must(c.t, err)
	}
	return c
}

func (c *accessClient) publish(topic, payload string) error {
	_, err := c.Publish(context.Background(), &paho.Publish{Topic: topic, QoS: 1, Payload: []byte(payload)})
	return err
}

// leave waits until the daemon has seen the client go.
func (c *accessClient) leave(daemon *sluice.Daemon) {
	c.t.Helper()
	must(c.t, c.Disconnect(&paho.Disconnect{}))
	accessAwaitOutput(c.t, daemon, "left at", "clients", c.ClientID())
}

func (c *accessClient) next() *paho.Publish {
	c.t.Helper()
	select {
	case p := <-c.received:
		return p
	case <-time.After(wait.Timeout):
		c.t.Fatal("no message came")
		return nil
	}
}

// want takes the next messages, which must have these payloads.
func (c *accessClient) want(payloads ...string) {
	c.t.Helper()
	for _, want := range payloads {
		if got := c.next(); string(got.Payload) != want {
			c.t.Fatalf("got %q on %q, want %q", got.Payload, got.Topic, want)
		}
	}
}

func accessAwaitClosed[T any](t *testing.T, what string, closed <-chan T) {
	t.Helper()
	select {
	case <-closed:
	case <-time.After(wait.Timeout):
		t.Fatalf("%s is still connected", what)
	}
}

// accessWrite replaces a file that lies beside the config, in one step.
func accessWrite(t *testing.T, daemon *sluice.Daemon, name, text string) {
	t.Helper()
	path := filepath.Join(filepath.Dir(daemon.Config), name)
	must(t, cmp.Or(os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path)))
}

// accessAccounts adds accounts to the file "passwd" beside the config.
func accessAccounts(t *testing.T, daemon *sluice.Daemon, accounts ...string) {
	t.Helper()
	for _, account := range accounts {
		add := daemon.CLI("passwd", filepath.Join(filepath.Dir(daemon.Config), "passwd"), account)
		add.Stdin = strings.NewReader("secret\n")
		_, err := process.Output(add)
		must(t, err)
	}
}

func accessRun(t *testing.T, daemon *sluice.Daemon, args ...string) string {
	t.Helper()
	out, err := daemon.Run(args...)
	must(t, err)
	return out
}

func accessAwaitOutput(t *testing.T, daemon *sluice.Daemon, want string, args ...string) {
	t.Helper()
	must(t, daemon.Await(fmt.Sprintf("%q from sluice %s", want, args), func() error {
		out, err := daemon.Run(args...)
		if err == nil && !strings.Contains(out, want) {
			return errors.New(out)
		}
		return err
	}))
}
