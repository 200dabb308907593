package sluice

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/test/rig/process"
)

// Status is the part of `sluice status --json` that tests look at. It is declared here, not
// imported, so that a renamed field breaks a test as it would break a user's script.
type Status struct {
	Healthy  bool
	Problems []string
	Config   struct {
		Error        string
		AwaitedLinks []string `json:"awaited_links"`
	}
	Storage struct {
		Error        string
		WrittenBytes int64 `json:"written_bytes"`
		Commits      int64
	}
	MQTT struct {
		Clients, Waiting, Subscriptions int
		OfflineSessions                 int `json:"offline_sessions"`
	}
	Kafka, AMQP struct{ Clients int }
	Process     struct {
		Goroutines int
		CPUSeconds float64 `json:"cpu_seconds"`
	}

	Messages struct {
		Published, Refused int
	}
	Transactions []struct {
		Open     int
		TimedOut int `json:"timed_out"`
	}
	Routes []struct {
		Sent, Backlog int
		OpenSets      int `json:"open_sets"`
	}
	Database struct {
		Waiting int
		Error   string
	}
	Migrations []MigrationStatus
	Streams    []StreamStatus
	Uplinks    []UplinkStatus
	Queues     []struct {
		Name     string
		Messages int
	}
}

// MigrationStatus is a change of engine.
type MigrationStatus struct{ Done bool }

// StreamStatus is what one Stream holds.
type StreamStatus struct {
	Name            string
	Records, Bytes  int64
	MaxBytes        int64 `json:"max_bytes"`
	RollsAtBytes    int64 `json:"rolls_at_bytes"`
	Held, Abandoned map[string]int
}

// UplinkStatus is one uplink and its forwards.
type UplinkStatus struct {
	Name, State, Error string
	Forwards           []struct {
		Stream, Topic, Paused string
		Backlog, Sent         int
		SetAside              int `json:"set_aside"`
	}
}

// Stream returns the status of a Stream, which is zero if there is none of that name.
func (s Status) Stream(name string) StreamStatus {
	for _, stream := range s.Streams {
		if stream.Name == name {
			return stream
		}
	}
	return StreamStatus{}
}

// Queued counts the unfinished messages of a Queue.
func (s Status) Queued(name string) int {
	for _, queue := range s.Queues {
		if queue.Name == name {
			return queue.Messages
		}
	}
	return 0
}

// HasProblem reports whether one problem has all of these words.
func (s Status) HasProblem(words ...string) bool {
	return slices.ContainsFunc(s.Problems, func(problem string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(problem, word) })
	})
}

// Routed reports whether every route has read all that is stored for it.
func (s Status) Routed() bool {
	for _, r := range s.Routes {
		if r.Backlog > 0 {
			return false
		}
	}
	return true
}

// Backlog sums the records that all forwards have yet to send.
func (s Status) Backlog() int {
	backlog := 0
	for _, uplink := range s.Uplinks {
		for _, forward := range uplink.Forwards {
			backlog += forward.Backlog
		}
	}
	return backlog
}

// Status asks the running daemon.
func (d *Daemon) Status() (status Status, err error) {
	out, err := process.Output(d.CLI("status", "--json", "--config", d.Config))
	// An unhealthy daemon may fail the command and still describe itself.
	if json.Unmarshal(out, &status) == nil {
		return status, nil
	}
	if err == nil {
		err = fmt.Errorf("status is not the JSON expected: %s", out)
	}
	return status, err
}

// AwaitStatus waits until the daemon's status satisfies ok, and returns that status.
func (d *Daemon) AwaitStatus(what string, ok func(Status) bool) (status Status, err error) {
	err = d.Await(what, func() error {
		if status, err = d.Status(); err == nil && !ok(status) {
			return fmt.Errorf("status is %+v", status)
		}
		return err
	})
	return status, err
}

// AwaitDrained waits until the daemon has an uplink and nothing left to send.
func (d *Daemon) AwaitDrained() error {
	_, err := d.AwaitStatus("the backlog to drain", func(s Status) bool { return len(s.Uplinks) > 0 && s.Backlog() == 0 })
	return err
}
