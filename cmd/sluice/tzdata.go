//go:build !arm

package main

// Routes name time zones, and small images have no files for them. The 448 KiB would take the
// 32-bit ARM binary past its size limit, so there a zone that the system lacks is an error in the config.
import _ "time/tzdata"
