package session

import (
	"cmp"
	"slices"
)

// An Info describes a Session.
type Info struct {
	Namespace  string `json:"namespace"`
	ID         string `json:"id"`
	Account    string `json:"account"`
	Online     bool   `json:"online"`
	Persistent bool   `json:"persistent"`
	// Waiting counts its stored Messages. Withheld of them were not sent for lack of the right to read them.
	Waiting  int64 `json:"waiting"`
	Withheld int   `json:"withheld"`
	// Blocked says that so many are withheld that the rest wait behind them.
	Blocked bool     `json:"blocked"`
	Refused *Refusal `json:"refused,omitempty"`
}

// List describes the Sessions that pass a test, by id. It does not wait for the disk.
func (k *Store) List(keep func(Info) bool) (list []Info) {
	for _, s := range k.all() {
		owner, found := k.Owner(s.id)
		if !found {
			continue // it has just ended
		}
		info := Info{
			Namespace: k.namespace, ID: s.id, Account: owner.Account,
			Online: s.Online(), Persistent: s.persistent, Waiting: s.Waiting(), Refused: s.refusal.Load(),
		}
		s.mu.Lock()
		info.Withheld, info.Blocked = len(s.withheld), s.blocked
		s.mu.Unlock()
		if keep(info) {
			list = append(list, info)
		}
	}
	slices.SortFunc(list, func(a, b Info) int { return cmp.Compare(a.ID, b.ID) })
	return list
}
