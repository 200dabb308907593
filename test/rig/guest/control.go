package guest

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/test/rig/wait"
)

// A channel is a Unix socket of QEMU's that carries one request at a time.
type channel struct {
	mu    sync.Mutex
	conn  net.Conn
	lines *bufio.Reader
}

func (g *Guest) dial(name string) (c *channel, err error) {
	err = g.Await("QEMU's "+name+" socket", func() error {
		conn, err := net.Dial("unix", g.path(name))
		if err == nil {
			c = &channel{conn: conn, lines: bufio.NewReader(conn)}
		}
		return err
	})
	return c, err
}

// until reads whole lines until they end with suffix, and returns what came before it.
func (c *channel) until(suffix string) (string, error) {
	if err := c.conn.SetReadDeadline(time.Now().Add(wait.Timeout)); err != nil {
		return "", err
	}
	var text strings.Builder
	for {
		line, err := c.lines.ReadString('\n')
		text.WriteString(line)
		if before, found := strings.CutSuffix(text.String(), suffix); found || err != nil {
			return before, err
		}
	}
}

// Run runs a shell script in the guest as root, with `set -e`, and returns all that it printed.
// It is an error if the script fails.
func (g *Guest) Run(script string) (string, error) {
	g.shell.mu.Lock()
	defer g.shell.mu.Unlock()
	end := rand.Text()
	quoted := "'" + strings.ReplaceAll(script, "'", `'\''`) + "'"
	if _, err := fmt.Fprintf(g.shell.conn, "(set -e; eval %s) </dev/null; printf '%s\\n%%d\\n' $?\n", quoted, end); err != nil {
		return "", err
	}
	out, err := g.shell.until(end + "\n")
	if err != nil {
		return out, fmt.Errorf("in the guest, %s: %w\n%s", script, err, out)
	}
	if status, err := g.shell.until("\n"); err != nil {
		return out, err
	} else if status != "0" {
		return out, fmt.Errorf("in the guest, %s: exit status %s\n%s", script, status, out)
	}
	return out, nil
}

// Until runs a script again and again until it succeeds.
func (g *Guest) Until(what, script string) error {
	return g.Await(what, func() error {
		_, err := g.Run(script)
		return err
	})
}

// QMP sends a command to QEMU itself and returns its result. The arguments may be nil.
func (g *Guest) QMP(command string, arguments map[string]any) (json.RawMessage, error) {
	g.qemu.mu.Lock()
	defer g.qemu.mu.Unlock()
	request := struct {
		Execute   string         `json:"execute"`
		Arguments map[string]any `json:"arguments,omitempty"`
	}{command, arguments}
	if err := json.NewEncoder(g.qemu.conn).Encode(request); err != nil {
		return nil, err
	}
	for { // past the greeting and events
		line, err := g.qemu.until("\n")
		if err != nil {
			return nil, fmt.Errorf("QMP %s: %w", command, err)
		}
		var reply struct{ Return, Error json.RawMessage }
		switch err := json.Unmarshal([]byte(line), &reply); {
		case err != nil:
			return nil, err
		case reply.Error != nil:
			return nil, fmt.Errorf("QMP %s: %s", command, reply.Error)
		case reply.Return != nil:
			return reply.Return, nil
		}
	}
}
