// Package cgroup caps the daemon's memory as systemd does, in a child of this process's own cgroup.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
)

// ErrUnavailable says that this machine lets no such child be made. Under cgroup v2, one that has processes cannot have it.
var ErrUnavailable = errors.New("this needs a writable memory controller of cgroup v1")

// A Cgroup is the path of its folder.
type Cgroup string

// New makes one with a limit on its memory.
func New(limitBytes int) (Cgroup, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	path := regexp.MustCompile(`(?m):memory:(.*)$`).FindSubmatch(own)
	if path == nil {
		return "", errors.Join(ErrUnavailable, err)
	}
	dir, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup/memory", string(path[1])), "sluice")
	if err != nil {
		return "", errors.Join(ErrUnavailable, err)
	}
	if err := os.WriteFile(filepath.Join(dir, "memory.limit_in_bytes"), fmt.Append(nil, limitBytes), 0o644); err != nil {
		return "", errors.Join(err, os.Remove(dir))
	}
	return Cgroup(dir), nil
}

// Command puts `sluice run`, and no other use of the binary, into the Cgroup. That runs a copy
// which it makes in dir, since the program's pages count against whoever first touched them.
func (c Cgroup) Command(binary, dir string) []string {
	const script = `copy=$1 binary=$2; shift 2
[ "$1" = run ] || exec "$binary" "$@"
echo $$ >"$0/cgroup.procs"
[ -e "$copy" ] || { cp "$binary" "$copy"; sync "$copy"; }
exec "$copy" "$@"`
	return []string{"sh", "-ec", script, string(c), filepath.Join(dir, "sluice-capped"), binary}
}

// Remove is called once its processes have ended.
func (c Cgroup) Remove() error { return os.Remove(string(c)) }
