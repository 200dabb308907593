package main

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
)

// bareWord, as the first argument, turns this program into the bare server.
const bareWord = "serve-bare"

// bare is the floor for a lone message: a process that only writes, syncs and answers.
var bare = contender{"A bare write, sync and round trip", func(_ *bench, dir string) (*broker, error) {
	addr, err := loopback.Addr()
	self, selfErr := os.Executable()
	if err := errors.Join(err, selfErr); err != nil {
		return nil, err
	}
	server, err := process.Start(filepath.Join(dir, "bare.log"), self, bareWord, addr, filepath.Join(dir, "bare.dat"))
	if err != nil {
		return nil, err
	}
	if err := server.Await("the bare server", func() error { return loopback.Answers(addr) }); err != nil {
		server.Kill()
		return nil, err
	}
	return &broker{Process: server, addr: addr}, nil
}}

func serveBare(addr, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", addr)
	if err := errors.Join(err, syscall.Fallocate(int(file.Fd()), 0, 0, 16*mib), file.Sync()); err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		if err := errors.Join(answerBare(conn, file), conn.Close()); err != nil {
			return err
		}
	}
}

// answerBare relies on each read being one packet, which holds with one message in flight.
func answerBare(conn net.Conn, file *os.File) error {
	const connect, publish, topicAt = 0x10, 0x32, 5
	packet := make([]byte, 1024)
	for {
		n, _ := conn.Read(packet)
		var err error
		switch {
		case n > 0 && packet[0] == connect:
			_, err = conn.Write([]byte{0x20, 2, 0, 0})
		case n > payloadBytes && packet[0] == publish:
			if _, err = file.Write(packet[:n]); err == nil {
				err = syscall.Fdatasync(int(file.Fd()))
			}
			if err == nil {
				id := packet[topicAt+int(packet[topicAt-1]):]
				_, err = conn.Write([]byte{0x40, 2, id[0], id[1]})
			}
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}
