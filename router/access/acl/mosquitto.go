package acl

import (
	"maps"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/topic"
)

// Overruled maps each pattern deny to the accounts that it takes a grant of their own from. Mosquitto lets the grant win.
func (f *File) Overruled() map[string][]string {
	overruled := map[string][]string{}
	accounts := slices.Sorted(maps.Keys(f.users))
	for _, p := range f.patterns {
		if p.right != Deny || overruled[p.filter] != nil {
			continue
		}
		for _, account := range accounts {
			if account == "" && strings.Contains(p.filter, "%u") {
				continue
			}
			own, denied := Rights{own: f.users[account]}, forAnyClient(strings.ReplaceAll(p.filter, "%u", account))
			grants := func(r rule) bool { return r.right != Deny && topic.Overlap(r.filter, denied) && !own.Denies(r.filter) }
			if !own.Denies(denied) && slices.ContainsFunc(own.own, grants) {
				overruled[p.filter] = append(overruled[p.filter], account)
			}
		}
	}
	return overruled
}

// Denied lists the filters of the deny lines. Mosquitto grants a subscription that one covers, and Sluice refuses it.
func (f *File) Denied() (filters []string) {
	for _, rules := range append(slices.Collect(maps.Values(f.users)), f.patterns) {
		for _, r := range rules {
			if r.right == Deny {
				filters = append(filters, r.filter)
			}
		}
	}
	slices.Sort(filters)
	return slices.Compact(filters)
}

// forAnyClient makes a wildcard of each level that has the client id.
func forAnyClient(filter string) string {
	levels := strings.Split(filter, "/")
	for i, level := range levels {
		if strings.Contains(level, "%c") {
			levels[i] = "+"
		}
	}
	return strings.Join(levels, "/")
}

// PartialPatterns lists the grants in which %u or %c is only part of a level. Mosquitto 2.1 does not fill those in.
func (f *File) PartialPatterns() (filters []string) {
	partial := func(level string) bool {
		return len(level) > len("%u") && (strings.Contains(level, "%u") || strings.Contains(level, "%c"))
	}
	for _, p := range f.patterns {
		if p.right != Deny && slices.ContainsFunc(strings.Split(p.filter, "/"), partial) {
			filters = append(filters, p.filter)
		}
	}
	return filters
}
