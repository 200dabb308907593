package daemon

import (
	"fmt"
	"slices"

	"github.com/sluice-mq/sluice/daemon/config"
)

type constructor func(*Daemon) component

// components lists every part of the gateway. They are prepared and committed in this
// order, and retired and closed in reverse, so publishers stop first and the disk last.
func components() []constructor {
	return []constructor{
		newLogLevel,
		newGPIOLines,
		newMemoryLimit,
		newDataFolder,
		optional("the mysql engine", func(c *config.Config) bool { return c.Storage.MySQL != nil }),
		newRetentionCheck, // before anything opens a Destination
		newPreviousFolder,
		newMigrations, // those of the last run resume before a Destination can begin one
		newDestinations,
		newLedger,
		newTransactions, // after the ledger, so that no rollback comes after that has stopped
		newStorageEvents,
		newUplinks,
		newMQTT, // before the bridges, so that stored sessions miss nothing that those bring in
		optional("the Kafka listener", func(c *config.Config) bool { return len(c.Kafka.Listen) > 0 }),
		optional("bridges", func(c *config.Config) bool { return len(c.Bridges) > 0 }),
		optional("the AMQP listener", func(c *config.Config) bool { return len(c.AMQP.Listen) > 0 }),
		newAccounts, // after all that serves a new namespace
		newHardware,
		optional("downlinks", func(c *config.Config) bool { // after all that takes Messages, so that no command is passed by
			return slices.ContainsFunc(c.Uplinks, func(u config.Uplink) bool { return len(u.Downlinks) > 0 })
		}),
		newRoutes, // once stored sessions can get what they send
		newOutlook,
		newAdminSocket,
		newWeb,
		newHeartbeat,
		newLastGood,
		newSupervision,
	}
}

// builtIn has the optional components of this build. Each is added by a file that the core tag leaves out.
var builtIn = map[string]constructor{}

// optional finds a component by name, or stands in for one that the build left out.
func optional(name string, neededBy func(*config.Config) bool) constructor {
	if found := builtIn[name]; found != nil {
		return found
	}
	return func(*Daemon) component { return &leftOut{name: name, neededBy: neededBy} }
}

// A leftOut refuses the configs that need it.
type leftOut struct {
	base
	name     string
	neededBy func(*config.Config) bool
}

func (l *leftOut) prepare(r *reload) (change, error) { return change{}, l.check(r.config) }

func (l *leftOut) check(c *config.Config) error {
	if l.neededBy(c) {
		return fmt.Errorf("the config needs %s, which this core build of Sluice leaves out; install the full build, or take that out of the config", l.name)
	}
	return nil
}

// CheckBuild refuses a config that needs a part which this build leaves out.
func CheckBuild(c *config.Config) error {
	for l := range each[*leftOut](offline(c)) {
		if err := l.check(c); err != nil {
			return err
		}
	}
	return nil
}
