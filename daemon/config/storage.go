package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Storage is [storage].
type Storage struct {
	Engine      string        `toml:"engine" default:"wal" oneof:"$engines" reload:"true"`
	WriteBudget Budget        `toml:"write_budget" default:"auto" off:"true" min:"1MiB/day"`
	MaxAckDelay time.Duration `toml:"max_ack_delay" default:"1s" min:"1ms" max:"1m"`
	FullWait    time.Duration `toml:"full_wait" default:"2s" min:"0s" max:"1h"`
	MySQL       *MySQL        `toml:"mysql" reload:"true"` // nil if off
}

// A Budget is in bytes a day. Zero means no limit.
type Budget BytesPerDay

// AutoBudget is worked out from the data folder's flash.
const AutoBudget Budget = -1

func (b *Budget) parse(text string) error {
	if strings.EqualFold(text, "auto") {
		*b = AutoBudget
		return nil
	}
	if err := (*BytesPerDay)(b).parse(text); err != nil {
		return fmt.Errorf(`%w, or else "auto" or "off"`, err)
	}
	return nil
}

// remoteEngines has, for each engine that needs a table of its own, what is wrong if that is missing.
var remoteEngines = map[string]func(*Storage) error{"mysql": (*Storage).needMySQL}

// Engines names every engine, the local ones first.
func Engines() []string { return append([]string{"wal", "file", "bolt", "memory"}, RemoteEngines()...) }

// RemoteEngines names the engines that keep records on another machine, also those that this build leaves out.
func RemoteEngines() []string { return slices.Sorted(maps.Keys(remoteEngines)) }

func (s *Storage) needMySQL() error {
	if s.MySQL == nil {
		return errors.New("there is no database; add [storage.mysql] with its address, username and password")
	}
	return nil
}

// MySQL is [storage.mysql].
type MySQL struct {
	Address      string        `toml:"address" required:"\"db.example.com:3306\""`
	Database     string        `toml:"database" default:"sluice"`
	Username     Secret        `toml:"username" required:"\"line-1\""`
	Password     Secret        `toml:"password"` // also holds what PasswordFile did
	PasswordFile Path          `toml:"password_file"`
	Timeout      time.Duration `toml:"timeout" default:"5s" min:"100ms" max:"20s"`
	MaxBuffer    Size          `toml:"max_buffer" default:"16MiB" min:"256KiB"`
	TLS          *UplinkTLS    `toml:"tls"` // nil if off
}

func (m *MySQL) check(_ *Config, at place) {
	address, socket := at.child("address"), strings.HasPrefix(m.Address, "/")
	if strings.ContainsAny(m.Address, "@?=") || strings.Contains(m.Address, "://") {
		// It is not quoted, as it may hold a password.
		address.fail("this is only host:port, or the path of a socket; set database, username and password by their own keys")
	} else if m.Address != "" && !socket {
		address.refuse(checkRemoteAddress(m.Address, "db.example.com:3306"))
	}
	// A socket can tell the server who is calling.
	if !socket || m.PasswordFile != "" {
		m.Password.resolve(at, "password", m.PasswordFile)
	}
	m.TLS = m.TLS.checked(at.child("tls"))
}

func (s *Storage) check(c *Config, at place) { c.chooseEngine(at, &s.Engine) }

// chooseEngine fills in the default for a table's engine, and checks that it can be used.
func (c *Config) chooseEngine(table place, engine *string) {
	if at := table.child("engine"); !at.isSet() {
		*engine = c.Storage.Engine
	} else if need := remoteEngines[*engine]; need != nil {
		at.refuse(need(&c.Storage))
	}
}

// shrinkInMemory replaces a table's default max_size where it is counted in RAM.
func shrinkInMemory(table place, engine string, maxSize *Size) {
	if engine == "memory" && !table.child("max_size").isSet() {
		*maxSize = 4 << 20
	}
}

// CheckShardSize refuses a size that an engine's empty files would all but fill.
func CheckShardSize(engine string, maxSize int64, shards int) error {
	const least = 256 << 10
	if engine == "bolt" && maxSize < int64(shards)*least {
		return errors.New("the bolt engine needs 256KiB for each Shard; raise max_size, or use fewer Shards")
	}
	return nil
}
