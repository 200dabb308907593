// Package process owns child processes: their log, their memory figures and their end.
package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-mq/sluice/test/rig/wait"
)

// Process is a server running in the background.
type Process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
	err  error // how it ended; set before done closes
}

// Command prepares a child that dies with this process, even if this process crashes. It also dies
// with the thread that started it, so no goroutine may end while it is locked to its thread.
func Command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Output runs cmd to its end and returns its standard output. An error wraps the
// *exec.ExitError and quotes the end of what the command printed.
func Output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return out, fmt.Errorf("%s: %w\n%s%s", strings.Join(cmd.Args, " "), err, tail(out), tail(stderr.Bytes()))
	}
	return out, nil
}

// Run is Output for a command whose output is of no interest.
func Run(argv ...string) error {
	_, err := Output(Command(argv...))
	return err
}

// Start runs argv in the background, appending what it prints to the file log.
func Start(log string, argv ...string) (*Process, error) {
	out, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	p := &Process{cmd: Command(argv...), log: log, done: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = out, out
	// Ctrl-C is for the parent, which stops its children in order.
	p.cmd.SysProcAttr.Setpgid = true
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		p.err = p.cmd.Wait()
		close(p.done)
	}()
	return p, nil
}

// Await is wait.Until, given up as soon as the process ends.
func (p *Process) Await(what string, check func() error) error {
	return wait.Until(what, func() error {
		if err := p.Alive(); err != nil {
			return wait.GiveUp(err)
		}
		return check()
	})
}

// Alive returns nil while the process runs, and afterwards an error with the end of its log.
func (p *Process) Alive() error {
	select {
	case <-p.done:
		return fmt.Errorf("%s has ended (%s):\n%s", filepath.Base(p.cmd.Path), p.cmd.ProcessState, LogTail(p.log))
	default:
		return nil
	}
}

// Signal sends sig to the process.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Kill ends the process without warning and waits until it is gone. It may be called twice,
// and on the nil Process of a rig that was never started.
func (p *Process) Kill() {
	if p == nil {
		return
	}
	_ = p.cmd.Process.Kill() // it fails only if the process has already ended
	<-p.done
}

// Stop sends SIGTERM, and returns an error unless the process then exits with status 0.
func (p *Process) Stop() error {
	if err := p.Alive(); err != nil {
		return err
	}
	if err := p.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-p.done:
	case <-time.After(wait.Timeout):
		p.Kill()
	}
	if p.err != nil {
		return fmt.Errorf("no clean stop on SIGTERM: %w\n%s", p.err, LogTail(p.log))
	}
	return nil
}

// RSS returns the bytes resident now.
func (p *Process) RSS() (int64, error) { return p.memory("VmRSS:") }

// PeakRSS returns the most bytes that were ever resident.
func (p *Process) PeakRSS() (int64, error) { return p.memory("VmHWM:") }

func (p *Process) memory(field string) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), field)
	var kib int64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("reading %s of process %d: %w", field, p.cmd.Process.Pid, err)
	}
	return kib << 10, nil
}

// Descriptors counts the process's open files.
func (p *Process) Descriptors() (int, error) {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.cmd.Process.Pid))
	return len(open), err
}

// Mappings counts the process's memory mappings, except the hundreds of its program, which would hide a leak.
func (p *Process) Mappings() (int, error) {
	program, linkErr := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.cmd.Process.Pid))
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.cmd.Process.Pid))
	return bytes.Count(maps, []byte("\n")) - bytes.Count(maps, []byte(" "+program+"\n")), errors.Join(linkErr, err)
}

// LogTail returns the end of a log file, for a failure message.
func LogTail(path string) string {
	log, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return tail(log)
}

func tail(text []byte) string { return string(text[max(0, len(text)-6000):]) }
