// Package starter writes a first config file, from nothing or from a mosquitto.conf.
package starter

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// Settings are those that differ between first config files. Empty ones are
// written as comments.
type Settings struct {
	DataDir string
	Listen  []string
	TLS
	Limits
	AllowAnonymous        *bool
	PasswordFile, ACLFile string
	// LeftOut names the listeners of a mosquitto.conf that were not carried over, and Left its other settings.
	LeftOut, Left []string
	// Differences say which devices would behave differently, each in a sentence or two.
	Differences []string
	Imported    []ImportedListener
	Database    Database
	// Bridges is TOML for the end of the file.
	Bridges string
	Files   []File
}

// A File is to be written beside the config, which names it by a relative path.
type File struct {
	Name, Text string
	// Secret keeps it from all but its owner and the daemon.
	Secret bool
}

// TLS is [mqtt.tls].
type TLS struct {
	CertFile, KeyFile, ClientCAFile, CRLFile string
	RequireCRL, FirstCommonName              bool
}

// Limits are keys of [mqtt]. Zero leaves one at its default.
type Limits struct {
	MaxConnections int
	MaxPacketSize  int // in bytes
	MaxKeepalive   int // in seconds
}

//go:embed sluice.toml.tmpl
var layout string

// Text returns the commented config file.
func (s Settings) Text() string {
	setting := func(key string, value any, set bool, example string) string {
		if !set {
			return "# " + key + " = " + example + "\n"
		}
		line, _ := toml.Marshal(map[string]any{key: value}) // any text, number or bool can be written
		return strings.ReplaceAll(string(line), "${", "$${")
	}
	if len(s.Listen) == 0 {
		s.Listen = []string{"tcp://127.0.0.1:1883"}
	}
	return strings.NewReplacer(
		"{data_dir}\n", setting("data_dir", s.DataDir, s.DataDir != "", `"/var/lib/sluice"`),
		"{listen}\n", setting("listen", s.Listen, true, ""),
		"{max_connections}\n", setting("max_connections", s.MaxConnections, s.MaxConnections > 0, "2000"),
		"{max_packet_size}\n", setting("max_packet_size", fmt.Sprint(s.MaxPacketSize, "B"), s.MaxPacketSize > 0, `"1MiB"`),
		"{max_keepalive}\n", setting("max_keepalive", fmt.Sprint(s.MaxKeepalive, "s"), s.MaxKeepalive > 0, `"10m"`),
		"{cert_file}\n", setting("cert_file", s.CertFile, s.CertFile != "", `"gateway.pem"`),
		"{key_file}\n", setting("key_file", s.KeyFile, s.KeyFile != "", `"gateway.key"`),
		"{client_ca_file}\n", setting("client_ca_file", s.ClientCAFile, s.ClientCAFile != "", `"devices.pem"`),
		"{crl_file}\n", setting("crl_file", s.CRLFile, s.CRLFile != "", `"revoked.pem"`),
		"{require_crl}\n", setting("require_crl", true, s.RequireCRL, "true"),
		"{first_common_name}\n", setting("first_common_name", true, s.FirstCommonName, "true"),
		"{allow_anonymous}\n", setting("allow_anonymous", s.AllowAnonymous, s.AllowAnonymous != nil, "true"),
		"{password_file}\n", setting("password_file", s.PasswordFile, s.PasswordFile != "", `"passwd"`),
		"{acl_file}\n", setting("acl_file", s.ACLFile, s.ACLFile != "", `"acl"`),
	).Replace(layout) + s.Bridges
}
