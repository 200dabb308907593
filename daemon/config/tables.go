package config

// Table is [tables.NAME].
type Table struct {
	Name      string
	Namespace string   `toml:"namespace" default:"default"`
	Filters   []string `toml:"filters" required:"[\"factory/+/state\"]"`
	Engine    string   `toml:"engine" default:"wal" oneof:"wal file bolt memory"`
	MaxSize   Size     `toml:"max_size" default:"256MiB" min:"4MiB"`
}

func (t *Table) check(c *Config, at place) {
	shrinkInMemory(at, t.Engine, &t.MaxSize)
	c.checkNamespace(at, t.Namespace)
	checkFilters(c, at.child("filters"), t.Filters)
}

// Retained is [retained].
type Retained struct {
	Engine  string `toml:"engine" default:"wal" oneof:"wal file bolt memory"`
	MaxSize Size   `toml:"max_size" default:"256MiB" min:"4MiB"`
}

func (r *Retained) check(_ *Config, at place) {
	shrinkInMemory(at, r.Engine, &r.MaxSize)
}
