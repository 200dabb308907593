// Package mariadb runs a real MariaDB server on loopback, in a folder of its own.
package mariadb

import (
	"database/sql"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
)

// The account that every database of a Server has.
const (
	Username = "line-account"
	Password = "p@ss/w0rd:'?"
)

// A Server keeps its address and data through restarts.
type Server struct {
	*process.Process
	Addr   string
	Socket string

	dir   string
	flags []string
	root  *sql.DB
}

// New makes a server in an empty folder, and starts it with any more flags.
func New(dir string, flags ...string) (*Server, error) {
	// These packages have the programs alone, and start no service.
	if err := install.Debian("mariadb-server-core", "mariadb-client-core"); err != nil {
		return nil, err
	}
	me, err := user.Current()
	if err != nil {
		return nil, err
	}
	s := &Server{dir: dir, Socket: filepath.Join(dir, "mariadb.sock")}
	if s.Addr, err = loopback.Addr(); err != nil {
		return nil, err
	}
	s.flags = []string{
		"--no-defaults", "--user=" + me.Username, "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir,
		"--innodb-buffer-pool-size=32M", "--innodb-log-file-size=16M", "--skip-name-resolve",
	}
	if err := os.MkdirAll(filepath.Join(dir, "data"), 0o700); err != nil {
		return nil, err
	}
	if err := process.Run(slices.Concat([]string{"mariadb-install-db"}, s.flags, []string{"--skip-test-db", "--auth-root-authentication-method=normal"})...); err != nil {
		return nil, err
	}
	host, port, _ := strings.Cut(s.Addr, ":")
	s.flags = slices.Concat(s.flags, []string{"--bind-address=" + host, "--port=" + port, "--socket=" + s.Socket}, flags)
	if s.root, err = s.Open(""); err == nil {
		err = s.Start()
	}
	if err == nil {
		_, err = s.root.Exec("CREATE USER ? IDENTIFIED BY ?", Username, Password)
	}
	return s, err
}

// Start starts the server, and waits until it answers.
func (s *Server) Start() (err error) {
	if s.Process, err = process.Start(filepath.Join(s.dir, "mariadb.log"), append([]string{"/usr/sbin/mariadbd"}, s.flags...)...); err != nil {
		return err
	}
	return s.Await("MariaDB to start", s.root.Ping)
}

// Open connects to a database as the administrator.
func (s *Server) Open(database string) (*sql.DB, error) {
	c := mysql.NewConfig()
	c.Net, c.Addr, c.User, c.DBName, c.InterpolateParams, c.Logger = "unix", s.Socket, "root", database, true, &mysql.NopLogger{}
	connector, err := mysql.NewConnector(c)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// Create makes a database, on which the account has the rights that the docs ask for.
func (s *Server) Create(database string) (*sql.DB, error) {
	for _, statement := range []string{"CREATE DATABASE `%s`", "GRANT CREATE, SELECT, INSERT, UPDATE, DELETE ON `%s`.* TO '" + Username + "'"} {
		if _, err := s.root.Exec(fmt.Sprintf(statement, database)); err != nil {
			return nil, err
		}
	}
	return s.Open(database)
}

// TOML is the section of a gateway's config that leads to a database, at the server's address or a link's.
func TOML(addr, database string) string {
	return fmt.Sprintf("\n[storage.mysql]\naddress = %q\ndatabase = %q\nusername = %q\npassword = %q\n", addr, database, Username, Password)
}

// Close kills the server.
func (s *Server) Close() {
	s.Kill()
	_ = s.root.Close() // its connections are dead
}
