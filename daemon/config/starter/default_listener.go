package starter

import (
	"cmp"
	"slices"
)

// addDefaultListener adds the listener that no listener line makes, if Mosquitto opens it.
func (c *conf) addDefaultListener() {
	opener := c.unnamed.opener()
	switch taken := slices.ContainsFunc(c.listeners, func(l *listener) bool { return l.port == defaultPort }); {
	case c.unnamed.start.isSet():
	case len(c.listeners) == 0:
		c.unnamed.host = "127.0.0.1"
		if opener.isSet() {
			c.differ(opener, "With no listener line, early releases of Mosquitto 2.0 open port 1883 to other machines because of this setting. "+
				"Later ones and Sluice do not; if devices connect from elsewhere, add a listener line")
		}
		if restriction := c.unnamed.restriction(); restriction.isSet() {
			c.differ(restriction, "A device that this setting keeps out is refused. With per_listener_settings and no listener line, "+
				"Mosquitto 2.0 may ignore it, and Sluice does not")
		}
	case opener.isSet() && !taken:
		c.unnamed.start = opener
	default:
		if stray := c.unnamed.opensInSomeReleases(); stray.isSet() && !taken {
			c.differ(stray, "Some releases of Mosquitto also open port 1883, because this setting comes before any listener in its file. "+
				"Sluice does not; if devices connect there, add a listener line for it")
		}
		for _, l := range c.unnamed.settings {
			c.note(l, "it comes before any listener in its file, so it holds for none of them")
		}
		return
	}
	c.listeners = slices.Insert(c.listeners, 0, c.unnamed)
}

// openingKeys make Mosquitto open its default listener when they are outside any other.
var openingKeys = []string{
	"bind_interface", "cafile", "capath", "certfile", "ciphers", "ciphers_tls1.3", "crlfile", "keyfile", "max_connections", "max_qos",
	"password_file", "protocol", "psk_hint", "require_certificate", "socket_domain", "use_identity_as_username",
	"use_subject_as_username", "use_username_as_clientid",
}

// opener returns a setting outside any listener for which Mosquitto opens its default listener.
func (l *listener) opener() line {
	for _, key := range openingKeys {
		s := l.settings[key]
		isDefault := s.value == "false" || s.value == "mqtt" || key == "max_qos" && s.int() == 2 || s.int() < 0
		if s.isSet() && !isDefault {
			return s
		}
	}
	return line{}
}

// opensInSomeReleases returns a setting that is an opener only to 2.1, which goes by the key whatever its value, or only to 2.0.
func (l *listener) opensInSomeReleases() (found line) {
	for _, key := range openingKeys {
		found = cmp.Or(found, l.settings[key])
	}
	return cmp.Or(found, l.settings["mount_point"], l.settingIfFalse("allow_zero_length_clientid"))
}

// restriction returns a setting by which the default listener, under per_listener_settings, keeps a client out.
func (l *listener) restriction() line {
	return cmp.Or(l.settingIfFalse("allow_anonymous"), l.settings["password_file"], l.settings["acl_file"], l.settingIfFalse("allow_zero_length_clientid"))
}

func (l *listener) settingIfFalse(key string) line {
	if l.settings[key].value == "false" {
		return l.settings[key]
	}
	return line{}
}
