package daemon

import (
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/transaction"
)

// A TransactionStatus describes the transactional sends of one namespace.
type TransactionStatus = transaction.Stats

var transactionRetention = retentionRule{
	kinds: []string{"transactions"},
	list: func(c *config.Config) []Retention {
		return inEachNamespace(c, Retention{Kind: "transactions", MaxAge: c.Transactions.Timeout})
	},
	removals: func(f *removalFinder, r, was Retention) error {
		overdue, err := transaction.Overdue(f.storage, r.Namespace, r.MaxAge, was.MaxAge)
		if overdue > 0 {
			effect := "would roll back " + some(overdue, "undecided transaction")
			f.found = append(f.found, Removal{Key: "transactions.timeout", Namespace: r.Namespace, Messages: overdue, Effect: effect})
		}
		return err
	},
	restore: func(c *config.Config, r Retention) { c.Transactions.Timeout = r.MaxAge },
}

// transactions gives each namespace its [transaction.Set].
type transactions struct{ base }

func (t *transactions) prepare(r *reload) (change, error) {
	c, opened := t.d.config.Transactions, map[*namespace.Namespace]*transaction.Set{}
	abandon := func() {
		for _, set := range opened {
			set.Close()
		}
	}
	for _, n := range r.namespaces {
		if transaction.In(n) != nil {
			continue
		}
		set, err := transaction.OpenSet(t.d.storage, transaction.Options{
			Namespace: n.Name(), MaxOpen: c.MaxOpen, MaxBytes: int64(c.MaxSize), Timeout: c.Timeout, CheckEvery: c.CheckInterval,
		})
		if err != nil {
			abandon()
			return change{}, err
		}
		opened[n] = set
	}
	return change{abandon: abandon, commit: func() {
		for n, set := range opened {
			namespace.Attach(n, set).Start()
			t.onClose(set.Close)
		}
	}}, nil
}

func (t *transactions) report(s *Status) {
	for _, n := range t.d.namespaces() {
		set := transaction.In(n)
		if set == nil {
			continue
		}
		now := set.Stats()
		s.Transactions = append(s.Transactions, now)
		s.addProblemIf(now.Open > 0 && now.Open >= now.MaxOpen, "namespace %s has %s and takes no more; see to the producers", n.Name(), some(now.Open, "undecided transaction"))
	}
}

func (*transactions) metrics(s *Status, p *metrics.Page) {
	for _, t := range s.Transactions {
		m := p.About("namespace", t.Namespace)
		m.Add("transactions_open", float64(t.Open), "Transactions that are prepared and undecided.")
		m.Add("transactions_max_open", float64(t.MaxOpen), "Their cap.")
		m.Add("transactions_open_bytes", float64(t.Bytes), "The size of their messages.")
		m.Add("transactions_oldest_seconds", float64(t.OldestSeconds), "The age of the oldest of them.")
		m.Add("transactions_prepared_total", float64(t.Prepared), "Transactions begun.")
		for _, end := range []struct {
			outcome string
			count   uint64
		}{{"committed", t.Committed}, {"rolled_back", t.RolledBack}, {"timed_out", t.TimedOut}, {"damaged", t.Damaged}} {
			p.About("namespace", t.Namespace, "outcome", end.outcome).Add("transactions_finished_total", float64(end.count), "Transactions ended, by how.")
		}
	}
}
