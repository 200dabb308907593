package starter

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"
)

// A plugin is one that a mosquitto.conf loads.
type plugin struct {
	name, path string
	// at is the line that puts it to use.
	at      line
	options map[string]line
}

// kind is as in "acl_file", for one of Mosquitto's own.
func (p *plugin) kind() string {
	return strings.TrimSuffix(strings.TrimPrefix(filepath.Base(p.path), "mosquitto_"), ".so")
}

func pluginOption(key string) (option string, is bool) {
	if option, is = strings.CutPrefix(key, "plugin_opt_"); is {
		return option, true
	}
	return strings.CutPrefix(key, "auth_opt_")
}

func isPluginKey(key string) bool {
	_, isOption := pluginOption(key)
	return isOption || slices.Contains([]string{"plugin", "auth_plugin", "global_plugin", "plugin_load", "plugin_use"}, key)
}

func (c *conf) takePlugin(f *confFile, l line) error {
	if _, err := wholeLine.normalize(l.value); err != nil {
		return err
	}
	if option, is := pluginOption(l.key); is {
		if f.plugin == nil {
			return errors.New("no plugin line comes before it in this file, so what it restricts is unknown; remove it, or add the plugin")
		}
		f.plugin.options[option] = l
		return nil
	}
	if l.key == "plugin_use" {
		return c.usePlugin(f, l)
	}
	f.plugin = &plugin{path: l.value, at: l, options: map[string]line{}}
	c.plugins = append(c.plugins, f.plugin)
	switch {
	case l.key == "plugin_load":
		name, path, _ := strings.Cut(l.value, " ")
		f.plugin.name, f.plugin.path = name, strings.Trim(path, blanks)
		return nil
	case l.key == "global_plugin" || !c.perListener:
		c.globalPlugins = append(c.globalPlugins, f.plugin)
	default:
		c.checkOwner(f, l)
		f.current.plugins = append(f.current.plugins, f.plugin)
	}
	c.sawSecurity = true
	return nil
}

func (c *conf) usePlugin(f *confFile, l line) error {
	i := slices.IndexFunc(c.plugins, func(p *plugin) bool { return p.name == l.value })
	switch {
	case i < 0:
		return errors.New("no plugin_load line before it has this name, so what it restricts is unknown; correct the name, which takes no comment after it")
	case f.current == c.unnamed:
		return errors.New("no listener line comes before it in this file; move it under its listener")
	}
	use := *c.plugins[i] // it shares the options, which may still follow
	use.at = l
	f.plugin = &use
	c.checkOwner(f, l)
	f.current.plugins = append(f.current.plugins, &use)
	return nil
}

// applyPlugins turns Mosquitto's own plugins for password and ACL files into the settings of the same names.
func (l *listener) applyPlugins() {
	for _, p := range l.plugins {
		switch kind := p.kind(); kind {
		case "persist_sqlite":
		case "sparkplug_aware":
			l.differ(p.at, "Subscribers to $sparkplug/certificates/# get nothing, as Sluice has no such plugin")
		case "password_file", "acl_file":
			file, earlier := p.options[kind], l.settings[kind]
			switch {
			case !file.isSet() || len(p.options) > 1:
				l.fail(p.at, "it needs plugin_opt_"+kind+" after it, and no other option")
			case cmp.Or(earlier, file).value != file.value:
				l.fail(p.at, "the listener has a second "+kind+", and Mosquitto goes by only one; remove the other")
			default:
				l.settings[kind] = file
			}
		default:
			l.fail(p.at, "Sluice has no plugins, and this one may keep clients out; use password_file and acl_file")
		}
	}
}
