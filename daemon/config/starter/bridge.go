package starter

// bridges translates the connection blocks.
func (c *conf) bridges() (b importedBridges) {
	for _, block := range c.connections {
		b.differences = append(b.differences, remark{block.start, "write this bridge by hand, as [bridges.NAME]"}.String())
	}
	return b
}
