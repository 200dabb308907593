//go:build !core

package daemon

import (
	"context"

	"github.com/sluice-mq/sluice/adapters/opcua"
	"github.com/sluice-mq/sluice/adapters/source"
	"github.com/sluice-mq/sluice/daemon/config"
)

func init() {
	builtIn["OPC UA"] = func(d *Daemon) component { return newSources(d, "opcua", defineOPCUA) }
}

func defineOPCUA(_ *Daemon, c *config.Config) (defs []sourceDef) {
	for _, table := range c.OPCUA {
		defs = append(defs, sourceDef{
			name: table.Name, keys: table.SourceKeys, points: table.PointKeys(), changesOnly: true, config: table,
			start:    func(to *source.Source) func() { return opcua.Start(opcuaOptions(c, table), to) },
			diagnose: func(ctx context.Context) []source.Step { return opcua.Diagnose(ctx, opcuaOptions(c, table)) },
		})
	}
	return defs
}

// opcuaOptions meets no error, since the config has been checked and holds its files.
func opcuaOptions(c *config.Config, table config.OPCUA) opcua.Options {
	o := opcua.Options{Interval: table.Interval, QueueSize: table.QueueSize, Points: make([]opcua.Point, len(table.Points))}
	o.Connection, _ = OPCUAConnection(c, table)
	for i, p := range table.Points {
		o.Points[i].Name = p.Name
		o.Points[i].Node, _ = opcua.ParseNode(p.Node)
	}
	return o
}

// OPCUAConnection is how a table reaches its server. Unless it names a certificate, it has the data folder's.
func OPCUAConnection(c *config.Config, table config.OPCUA) (opcua.Connection, error) {
	connection, err := table.Connection()
	if connection.Application == nil {
		connection.Application = opcua.KeptApplication(string(c.Gateway.DataDir))
	}
	return connection, err
}
