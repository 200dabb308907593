//go:build core

package starter

// bridges leaves out each connection block, as the core build could not run it.
func (c *conf) bridges() (b importedBridges) {
	for _, block := range c.connections {
		b.leftOut = append(b.leftOut, "A bridge is left out, so its data stops flowing: "+
			remark{block.start, "this is the core build, which has no bridges; import with the full build"}.String())
	}
	return b
}
