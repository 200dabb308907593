package config

import "slices"

// WithConnectionsOf returns a copy whose uplinks, bridges and database are reached as in a config
// under which they worked. All else stays, so no right that was taken away comes back with them.
func (c *Config) WithConnectionsOf(good *Config) *Config {
	mixed := *c
	mixed.Uplinks, mixed.Bridges = slices.Clone(c.Uplinks), slices.Clone(c.Bridges)
	for i, old := range predecessors(c.Uplinks, good.Uplinks, func(u Uplink) (string, string) { return u.Name, u.RenamedFrom }) {
		u := c.Uplinks[i]
		forwards := slices.Clone(u.Forwards)
		for j, f := range forwards {
			if k := slices.IndexFunc(old.Forwards, func(was Forward) bool { return was.Stream == f.Stream }); k >= 0 {
				forwards[j].Topic = old.Forwards[k].Topic
			}
		}
		old.Name, old.RenamedFrom, old.Forwards, old.Downlinks = u.Name, u.RenamedFrom, forwards, u.Downlinks
		mixed.Uplinks[i] = old
	}
	for i, old := range predecessors(c.Bridges, good.Bridges, func(b Bridge) (string, string) { return b.Name, b.RenamedFrom }) {
		b := &mixed.Bridges[i]
		b.URL, b.Protocol, b.TLS, b.Username, b.Password = old.URL, old.Protocol, old.TLS, old.Username, old.Password
		if old.ClientID != good.BridgeClientID(old.Name) || old.Name == b.Name {
			b.ClientID = old.ClientID
		}
	}
	if c.Storage.MySQL != nil && good.Storage.MySQL != nil {
		mixed.Storage.MySQL = good.Storage.MySQL
	}
	return &mixed
}

// predecessors gives, by each link's index, the earlier link of the same name or of the name that
// it was renamed from. Where one link is left over on each side, it was renamed without saying so.
func predecessors[L any](links, earlier []L, names func(L) (name, renamedFrom string)) map[int]L {
	found, earlier := map[int]L{}, slices.Clone(earlier)
	var leftOver []int
	for i, l := range links {
		name, renamedFrom := names(l)
		j := slices.IndexFunc(earlier, func(e L) bool { was, _ := names(e); return was == name || was == renamedFrom })
		if j < 0 {
			leftOver = append(leftOver, i)
			continue
		}
		found[i] = earlier[j]
		earlier = slices.Delete(earlier, j, j+1)
	}
	if len(leftOver) == 1 && len(earlier) == 1 {
		found[leftOver[0]] = earlier[0]
	}
	return found
}
