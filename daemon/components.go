package daemon

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/hw"
)

// components lists every part of the gateway. They are prepared and committed in this
// order, and retired and closed in reverse, so publishers stop first and the disk last.
func components(d *Daemon) []component {
	return []component{
		&memoryWatch{base: base{d: d}},
		&dataFolder{base: base{d: d}},
		optional(d, "the mysql engine", func(c *config.Config) bool { return c.Storage.MySQL != nil }),
		newRetentionCheck(d), // before anything opens a Destination
		&previousFolder{base: base{d: d}},
		newMigrations(d), // those of the last run resume before a Destination can begin one
		newDestinations(d),
		&ledgerWriter{base{d: d}},
		&transactions{base{d: d}}, // after the ledger, so that no rollback comes after that has stopped
		&storageEvents{base: base{d: d}},
		&slowAcks{base: base{d: d}},
		&dataCaps{base: base{d: d}}, // before the links that it counts
		newUplinks(d),
		optional(d, "Sparkplug's intake", func(*config.Config) bool { return false }), // before all that publishes; "Sparkplug" speaks for it
		newMQTT(d), // before the bridges, so that stored sessions miss nothing that those bring in
		optional(d, "the Kafka listener", func(c *config.Config) bool { return len(c.Kafka.Listen) > 0 }),
		optional(d, "bridges", func(c *config.Config) bool { return len(c.Bridges) > 0 }),
		optional(d, "the AMQP listener", func(c *config.Config) bool { return len(c.AMQP.Listen) > 0 }),
		optional(d, "the HTTP listener", func(c *config.Config) bool { return len(c.HTTP.Listen) > 0 }),
		&accounts{base: base{d: d}}, // after all that serves a new namespace
		&hardware{base: base{d: d}, board: hw.Local()},
		optional(d, "downlinks", func(c *config.Config) bool { // after all that takes Messages, so that no command is passed by
			return slices.ContainsFunc(c.Uplinks, func(u config.Uplink) bool { return len(u.Downlinks) > 0 })
		}),
		newRoutes(d), // once stored sessions can get what they send
		optional(d, "Sparkplug", func(c *config.Config) bool { return c.Sparkplug != nil }),
		optional(d, "Modbus", func(c *config.Config) bool { return len(c.Modbus) > 0 }), // after all that takes readings
		optional(d, "OPC UA", func(c *config.Config) bool { return len(c.OPCUA) > 0 }),
		newLossAccount(d),
		&flashLife{base: base{d: d}, board: hw.Local()}, // late, so that the start is over
		newOutlook(d),
		newAdminSocket(d),
		newWeb(d),
		newHeartbeat(d),
		&certificates{base: base{d: d}},
		&configCopies{base: base{d: d}},
		&supervision{base{d: d}},
	}
}

// builtIn has the optional components of this build. Each is added by a file that the core tag leaves out.
var builtIn = map[string]func(*Daemon) component{}

// optional finds a component by name, or stands in for one that the build left out.
func optional(d *Daemon, name string, neededBy func(*config.Config) bool) component {
	if newComponent := builtIn[name]; newComponent != nil {
		return newComponent(d)
	}
	return &leftOut{base{d: d}, name, neededBy}
}

// A leftOut refuses the configs that need it.
type leftOut struct {
	base
	name     string
	neededBy func(*config.Config) bool
}

func (l *leftOut) prepare(r *reload) (change, error) { return change{}, l.d.checkBuild(r.config) }

// CheckBuild refuses a config that needs any part which this build leaves out.
func CheckBuild(c *config.Config) error { return offline(c).checkBuild(c) }

func (d *Daemon) checkBuild(c *config.Config) error {
	var needed []string
	for l := range each[*leftOut](d) {
		if l.neededBy(c) {
			needed = append(needed, l.name)
		}
	}
	if len(needed) == 0 {
		return nil
	}
	return fmt.Errorf("the config needs %s, which this core build of Sluice leaves out; install the full build, or take that out of the config",
		english.WordSeries(needed, "and"))
}
