// Package system tests the real binary against real peers and real disks. The tests need root and
// carry the build tag "system": run them with `make test-system`. Those named TestRelease_*
// take minutes, and `make test-release` runs them.
package system
