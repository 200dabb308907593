package daemon

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/wal/worker"
)

// interfaceCheck is how often the addresses of an interface are looked at.
const interfaceCheck = 2 * time.Second

// A portGroup is the part of a listen.Group that takes the Addresses it can get.
type portGroup interface {
	PrepareOrAwait([]listen.Address) (*listen.Change, error)
	Retry()
	Bound() ([]*listen.Port, error)
}

// addressesOf gives those that the tables stand for now, and a problem for each that its interface lacks or
// that another listener has. The config cannot foresee either, so neither may keep the gateway from starting.
func addressesOf(tables []config.ListenerTable) (addresses []listen.Address, problems []string) {
	holders := map[string]string{} // the table's key, by host and port
	for _, t := range tables {
		for _, l := range t.Listen {
			if t.Interface == "" {
				holders[l.Address] = t.Key()
			}
		}
	}
	for _, t := range tables {
		for _, l := range t.Listen {
			found, err := listen.Address{URL: *l.URL(), Loopback: t.IsLoopback(l), Name: t.Name, Interface: t.Interface}.OnInterface()
			if err != nil {
				problems = append(problems, fmt.Sprintf("%s is not served, since %v; bring that up, or correct %s.interface", l, err, t.Key()))
			}
			for _, a := range found {
				if holder := holders[a.URL.Host]; t.Interface != "" && holder != "" && a.URL.Port() != "0" {
					problems = append(problems, fmt.Sprintf("%s is not served for %s, since %s has it; give %s another address, or one listener another port",
						&a.URL, t.Key(), holder, t.Interface))
					continue
				}
				holders[a.URL.Host], addresses = t.Key(), append(addresses, a)
			}
		}
	}
	return addresses, problems
}

// CheckInterfaces says which listeners this machine could not serve now, for want of their interface or its address.
func CheckInterfaces(c *config.Config) []string {
	_, problems := addressesOf(c.ListenerTables())
	return problems
}

// An interfaceWatch keeps listeners on their interfaces, which may come up late and change their addresses.
type interfaceWatch struct {
	problems atomic.Pointer[[]string]

	// Guarded by the reloader's lock.
	tables    []config.ListenerTable
	addresses []listen.Address
	started   bool
}

// follow is called by the commit that has bound the addresses.
func (w *interfaceWatch) follow(owner *base, ports portGroup, tables []config.ListenerTable, addresses []listen.Address, problems []string) {
	w.tables, w.addresses = tables, addresses
	w.problems.Store(&problems)
	if w.started || !slices.ContainsFunc(tables, func(t config.ListenerTable) bool { return t.Interface != "" }) {
		return
	}
	w.started = true
	owner.run(func(ctx context.Context) {
		for worker.Sleep(ctx, interfaceCheck) {
			w.refresh(&owner.d.reloader, ports)
		}
	})
}

func (w *interfaceWatch) refresh(r *reloader, ports portGroup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return
	}
	addresses, problems := addressesOf(w.tables)
	if !slices.Equal(addresses, w.addresses) {
		w.addresses = addresses
		change, _ := ports.PrepareOrAwait(addresses) // it leaves each fault with its Port
		change.Commit()
	}
	ports.Retry()
	if _, err := ports.Bound(); err != nil {
		problems = append(problems, err.Error()+"; stop what has the port")
	}
	w.problems.Store(&problems)
}

func (w *interfaceWatch) report(s *Status) {
	if problems := w.problems.Load(); problems != nil {
		for _, problem := range *problems {
			s.addProblem("%s", problem)
		}
	}
}
