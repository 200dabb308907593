package starter

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// file returns the path that a key of a listener names, if it is set, and checks that both
// brokers read the file alike. A missing file passes: neither broker starts without it.
func (c *conf) file(l *listener, key string, check func(path string) error) string {
	setting := l.settings[key]
	if !setting.isSet() {
		return ""
	}
	path, err := c.locate(setting)
	if err == nil && check != nil {
		err = check(path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.fail(setting, err.Error())
	}
	return path
}

// addFile has a file written beside the config, and returns its name. Listeners that need the same text share one.
func (c *conf) addFile(l *listener, f File) string {
	i := slices.IndexFunc(c.files, func(other File) bool { return other.Text == f.Text && other.Secret == f.Secret })
	if i < 0 {
		i = len(c.files)
		if slices.ContainsFunc(c.files, func(other File) bool { return other.Name == f.Name }) {
			ext := filepath.Ext(f.Name)
			f.Name = fmt.Sprint(strings.TrimSuffix(f.Name, ext), "-", i+1, ext)
		}
		c.files = append(c.files, f)
	}
	l.files = append(l.files, c.files[i].Name)
	return c.files[i].Name
}

func (c *conf) filesInUse() []File {
	return slices.DeleteFunc(slices.Clone(c.files), func(f File) bool {
		return !slices.ContainsFunc(c.listeners, func(l *listener) bool { return l.isKept() && slices.Contains(l.files, f.Name) })
	})
}
