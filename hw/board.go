// Package hw owns the board: GPIO lines, kernel LEDs, sensors and the hardware
// watchdog. It knows nothing of Topics or of the rest of Sluice.
package hw

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"periph.io/x/conn/v3/gpio"
)

// A Board is where hardware is looked for.
type Board struct {
	// Sysfs is the root of the sysfs tree.
	Sysfs string
	// Lines lists the GPIO lines. Its error says why there are none, or why some are left out.
	Lines func() ([]Line, error)
}

// Local is this machine. It opens nothing until it is used. The first call of its
// Lines must not overlap anything that opens a file; chips.go says why.
func Local() Board { return Board{Sysfs: "/sys", Lines: scanChips} }

// A Line is one line of a GPIO chip.
type Line struct {
	Chip   string `json:"chip"`
	Label  string `json:"label"`
	Offset int    `json:"offset"`
	Name   string `json:"name"`
	// UsedBy names who held the line when the chips were scanned.
	UsedBy string     `json:"used_by"`
	Pin    gpio.PinIO `json:"-"`
}

// Address names the Line even if the board does not.
func (l Line) Address() string { return l.Chip + ":" + strconv.Itoa(l.Offset) }

// find takes a line's name, or CHIP:OFFSET with the chip's name or label.
func (b Board) find(name string) (Line, error) {
	lines, trouble := b.Lines()
	var found []Line
	for _, l := range lines {
		if name != "" && name == l.Name || name == l.Address() || name == l.Label+":"+strconv.Itoa(l.Offset) {
			found = append(found, l)
		}
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return Line{}, fmt.Errorf("line %q is ambiguous; write %s or %s", name, found[0].Address(), found[1].Address())
	case trouble != nil:
		return Line{}, fmt.Errorf("there is no line %q: %w", name, trouble)
	}
	return Line{}, fmt.Errorf("there is no line %q; `sluice hw` lists those of this board", name)
}

// held has the Pins that this process has claimed. The kernel would refuse a
// second claim, but periph would pass it off as a change to the first.
var held sync.Map

// claim finds a line and sets it up.
func (b Board) claim(name string, setUp func(gpio.PinIO) error) (Line, error) {
	l, err := b.find(name)
	if err != nil {
		return Line{}, err
	}
	if other, taken := held.LoadOrStore(l.Pin, name); taken {
		return Line{}, fmt.Errorf("line %s is already used as %q; give each use a line of its own", l.Address(), other)
	}
	if err = setUp(l.Pin); err == nil {
		return l, nil
	}
	l.release()
	if errors.Is(err, syscall.EBUSY) {
		return Line{}, fmt.Errorf("line %s is in use by %q; free it, or choose another from `sluice hw`", l.Address(), cmp.Or(l.UsedBy, "another program"))
	}
	return Line{}, fmt.Errorf("line %s: %w; choose another from `sluice hw`", l.Address(), err)
}

// release gives a line back to the kernel, which periph's interface has no word for.
func (l Line) release() {
	if c, ok := l.Pin.(interface{ Close() }); ok {
		c.Close()
	}
	held.Delete(l.Pin)
}

// isGPIO reports whether a name is that of a GPIO line, and not of a kernel LED.
func isGPIO(name string) bool { return !strings.HasPrefix(name, ledPrefix) }

func withAccessAdvice(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; install Sluice's udev rules, and run as a member of the group gpio", err)
	}
	return err
}

func (b Board) glob(pattern string) []string {
	paths, _ := fs.Glob(os.DirFS(b.Sysfs), pattern) // the patterns are well formed
	for i, path := range paths {
		paths[i] = filepath.Join(b.Sysfs, path)
	}
	return paths
}

// attribute is empty if it cannot be read, as a sensor's cannot while it sleeps.
func attribute(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(text))
}

func setAttribute(dir, name, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
