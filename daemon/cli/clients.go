package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon"
)

type clientsCommand struct {
	liveFlags
	ID string `arg:"" optional:"" help:"Show only this client, in full."`
}

func (c clientsCommand) Run(ctx context.Context, p Process) error {
	var clients []listen.Client
	if err := c.call(ctx, http.MethodGet, daemon.ClientsPath, nil, &clients); err != nil {
		return err
	}
	if c.ID != "" {
		if clients = slices.DeleteFunc(clients, func(one listen.Client) bool { return one.ID != c.ID }); len(clients) == 0 {
			return fmt.Errorf("no client %q is connected, or has been lately", c.ID)
		}
	}
	if c.JSON {
		return p.printJSON(clients)
	}
	printTable(p, "CLIENT\tPROTOCOL\tACCOUNT\tADDRESS\tIN\tOUT\tREFUSED\tDROPPED\tSTATE", clients, func(c listen.Client) []any {
		state := "connected since " + c.Connected.Local().Format(time.DateTime)
		if !c.Disconnected.IsZero() {
			state = "left at " + c.Disconnected.Local().Format(time.DateTime) + ": " + c.Reason
		}
		return []any{c.ID, cmp.Or(c.Protocol, "-"), cmp.Or(c.Account, "-"), c.Address, c.Received, c.Sent, c.Refused, c.Dropped, state}
	})
	if c.ID != "" {
		one := clients[0]
		p.printf("\n%s on %s, namespace %s; %s in, %s out\n", one.Protocol, one.Listener, cmp.Or(one.Namespace, "none"),
			size(int64(one.BytesReceived)), size(int64(one.BytesSent)))
	}
	return nil
}
