// Package uaserver runs OPC UA servers on two stacks that share no code with each other or with
// Sluice: asyncua and Eclipse Milo. They listen on loopback only.
//
// A Peer is one process, and holds any number of Servers. It reads commands from its standard input,
// one a line, as percent-encoded fields with a space between them, and answers "ok" or "error":
//
//	new SERVER KEY=VALUE…                   listen SERVER        stop SERVER        logins SERVER
//	set SERVER NODE STATUS MS TYPE VALUE…   burst SERVER NODE MS FIRST COUNT        churn SERVER COUNT
//	folder SERVER PARENT NODE NAME          variable SERVER PARENT NODE NAME TYPE VALUE…
//	link SERVER PARENT NODE                 sessions SERVER
package uaserver

import (
	"bufio"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// A Stack is an implementation of OPC UA.
type Stack string

const (
	// Asyncua drops values from a full queue without setting the overflow bit, and has no Churn or Sessions.
	Asyncua Stack = "asyncua"
	// Milo takes few nodes in one request, as a controller does.
	Milo Stack = "milo"
)

var (
	//go:embed asyncua_server.py
	script string
	//go:embed Milo.java
	source string
	//go:embed pom.xml
	pom string
)

var commands = map[Stack]func() ([]string, error){
	Asyncua: sync.OnceValues(func() ([]string, error) {
		python, err := install.Python("asyncua==2.2.0", "cryptography==51.0.1")
		return []string{python, "-c", script}, err
	}),
	Milo: sync.OnceValues(compileMilo),
}

// compileMilo keeps the classes in the user's cache, since compiling takes longer than starting.
func compileMilo() ([]string, error) {
	jars, err := install.Jars("milo", pom)
	if err != nil {
		return nil, err
	}
	// The quick compiler, the serial collector and unverified classes leave most of a small machine to the test.
	java := []string{
		"java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
	}
	classes, err := install.Cached("milo-classes", pom+source, func(dir string) error {
		file := filepath.Join(dir, "Milo.java")
		if err := os.WriteFile(file, []byte(source), 0o644); err != nil {
			return err
		}
		// Debian's runtime has the compiler's module, though no javac. It takes the class path of its JVM.
		return process.Run(append(java, "-cp", jars, "com.sun.tools.javac.Main", "-proc:none", "-d", dir, file)...)
	})
	return append(java, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classes+":"+jars, "Milo"), err
}

// A Peer is a process of one Stack. Its methods and those of its Servers may be called at once.
type Peer struct {
	Stack Stack
	Log   string // the path of what it prints

	cmd  *exec.Cmd
	kill func()

	mu      sync.Mutex // guards one exchange of a command and its answer
	in      io.Writer
	out     *os.File
	answers *bufio.Reader
}

// Start runs a Peer with no Servers yet. Its log goes into dir.
func Start(stack Stack, dir string) (*Peer, error) {
	argv, err := commands[stack]()
	if err != nil {
		return nil, fmt.Errorf("installing %s: %w", stack, err)
	}
	log, err := os.CreateTemp(dir, string(stack)+"*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	out, childOut, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childOut.Close()
	p := &Peer{Stack: stack, Log: log.Name(), cmd: process.Command(argv...), out: out, answers: bufio.NewReader(out)}
	p.cmd.Stdout, p.cmd.Stderr = childOut, log
	p.cmd.SysProcAttr.Setpgid = true // Ctrl-C is for the parent
	if p.in, err = p.cmd.StdinPipe(); err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, out.Close())
	}
	p.kill = sync.OnceFunc(func() {
		_ = p.cmd.Process.Kill() // it fails only if the process has already ended
		_ = p.cmd.Wait()
		out.Close()
	})
	return p, nil
}

// Kill ends the process without warning, and waits until it is gone. It may be called twice.
func (p *Peer) Kill() { p.kill() }

// Signal sends sig to the process. SIGSTOP makes all its Servers hang.
func (p *Peer) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

func (p *Peer) call(fields ...string) (string, error) {
	encoded := make([]string, len(fields))
	for i, field := range fields {
		encoded[i] = url.PathEscape(field)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_, writeErr := io.WriteString(p.in, strings.Join(encoded, " ")+"\n")
	deadlineErr := p.out.SetReadDeadline(time.Now().Add(wait.Timeout))
	line, readErr := p.answers.ReadString('\n')
	if err := errors.Join(writeErr, deadlineErr, readErr); err != nil {
		return "", fmt.Errorf("%s: %s: %w\n%s", p.Stack, fields[0], err, process.LogTail(p.Log))
	}
	word, answer, _ := strings.Cut(strings.TrimSpace(line), " ")
	if word != "ok" {
		cause, _ := url.PathUnescape(answer)
		return "", fmt.Errorf("%s: %.200q: %s %s", p.Stack, fields, word, cause)
	}
	return answer, nil
}
