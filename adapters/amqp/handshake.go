package amqp

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/queue"
)

// loginFrameBytes caps the frames of a client that has yet to log in.
const loginFrameBytes = 2 * minFrameBytes

func (c *conn) handshake(who access.Credentials) error {
	if _, err := c.frames.in.Peek(1); err != nil {
		return err
	}
	first, _ := c.frames.in.Peek(c.frames.in.Buffered())
	wrong := c.socket.WrongProtocol(first)
	var header [len(protocolHeader)]byte
	if _, err := io.ReadFull(c.frames.in, header[:]); err != nil {
		return err
	}
	if string(header[:]) != protocolHeader {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.out = append(c.out, protocolHeader...)
		return cmp.Or(wrong, errors.New("the client does not speak AMQP 0-9-1; use a client for that version and not for 1.0, and check its port"))
	}
	for _, step := range []func() error{func() error { return c.login(who) }, c.tune, c.open} {
		if err := step(); err != nil {
			return err
		}
	}
	c.due = time.Time{}
	return nil
}

// expect reads the next method of the handshake.
func (c *conn) expect(want method) (*decoder, error) {
	for {
		f, err := c.frames.next(loginFrameBytes)
		if err != nil {
			return nil, err
		}
		c.socket.Counts.PacketsReceived.Add(1)
		if f.kind == frameHeartbeat {
			continue
		}
		d := &decoder{rest: f.payload}
		switch c.method = method(d.long()); {
		case f.kind != frameMethod || f.channel != 0:
		case c.method == want:
			return d, nil
		case c.method == connectionClose:
			return nil, errClosedByClient
		}
		return nil, fatal(codeCommand, "expected method %d of class %d", uint16(want), want>>16)
	}
}

func (c *conn) greeting(mechanisms string) encoder {
	var capabilities encoder
	for _, name := range []string{"publisher_confirms", "basic.nack", "consumer_cancel_notify", "per_consumer_qos", "authentication_failure_close", "direct_reply_to"} {
		capabilities = capabilities.field(field{name, 't', []byte{1}})
	}
	about := encoder{}.field(textField("product", "Sluice")).field(textField("version", c.server.options.Version)).field(field{"capabilities", 'F', capabilities})
	return begin(connectionStart).octet(0).octet(9).longstr(about).longstr([]byte(mechanisms)).longstr([]byte("en_US"))
}

func (c *conn) login(who access.Credentials) error {
	mechanisms := "PLAIN AMQPLAIN"
	if who.Certificate != nil {
		mechanisms += " EXTERNAL"
	}
	c.send(0, c.greeting(mechanisms))
	d, err := c.expect(connectionStart.ok())
	if err != nil {
		return err
	}
	about, mechanism, response := d.table(), d.shortstr(), d.longstr()
	if d.bad {
		return d.err()
	}
	who.ClientID = about.get("connection_name").text()
	host, _, _ := net.SplitHostPort(c.socket.RemoteAddr().String())
	c.id, c.hearsOfCancel = cmp.Or(who.ClientID, "amqp@"+host), about.get("capabilities").get("consumer_cancel_notify").text() == "true"
	defer c.identify()
	switch parts := bytes.SplitN(response, []byte{0}, 3); {
	case mechanism == "PLAIN" && len(parts) == 3:
		who.Name, who.Password, who.HasPassword = string(parts[1]), parts[2], true
	case mechanism == "AMQPLAIN":
		who.Name, who.Password, who.HasPassword = string(table(response).get("LOGIN").value), table(response).get("PASSWORD").value, true
	case mechanism != "EXTERNAL" || who.Certificate == nil:
		return fatal(codeAccess, "the login is malformed, or its mechanism is not one of %s", mechanisms)
	}
	c.user = who.Name
	if c.handle, err = c.server.options.Gate.Login(who); err != nil {
		c.failedLogin = err
		return explain(err)
	}
	c.user, c.queues = cmp.Or(c.handle.Account(), c.user), queue.NewUser(c.handle)
	return nil
}

// identify lists the client with as much as its login has shown.
func (c *conn) identify() {
	who := listen.Identity{ID: c.id, Account: c.user, Protocol: "AMQP 0-9-1"}
	if c.handle != nil {
		who.Account, who.Namespace = c.handle.Account(), c.handle.Namespace().Name()
	}
	c.socket.Identify(who)
}

func (c *conn) tune() error {
	o := &c.server.options
	c.send(0, begin(connectionTune).short(uint16(o.MaxChannels)).long(maxFrameBytes).short(uint16(o.Heartbeat/time.Second)))
	d, err := c.expect(connectionTune.ok())
	if err != nil {
		return err
	}
	channels, frameBytes, heartbeat := cmp.Or(d.short(), uint16(o.MaxChannels)), cmp.Or(d.long(), maxFrameBytes), d.short()
	if frameBytes < minFrameBytes || frameBytes > maxFrameBytes {
		return fatal(codeNotAllowed, "frame-max is %d; choose from %d to %d", frameBytes, minFrameBytes, maxFrameBytes)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.maxChannel, c.frameBytes, c.heartbeat = channels, int(frameBytes), time.Duration(heartbeat)*time.Second
	return d.err()
}

func (c *conn) open() error {
	d, err := c.expect(connectionOpen)
	if err != nil {
		return err
	}
	name, own := d.shortstr(), c.handle.Namespace().Name()
	switch {
	case d.bad:
		return d.err()
	case name != "" && name != "/" && name != own && name != "/"+own:
		return fatal(codeNotAllowed, "the account is in namespace %s, so its vhost is %[1]s or /, and not %q", own, name)
	}
	v, err := c.server.vhostOf(c.handle)
	if err == nil {
		err = c.socket.Admit(c.handle, listen.Admission{})
	}
	if err != nil {
		return explain(err)
	}
	c.vhost = v
	c.send(0, begin(connectionOpen.ok()).shortstr(""))
	return nil
}
