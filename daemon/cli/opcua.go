//go:build !core

package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/sluice-mq/sluice/adapters/opcua"
	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/config"
)

const (
	maxBrowseDepth = 100
	maxBrowseNodes = 50_000 // what a points file holds
	// browsedTable names the table that is printed for an address.
	browsedTable = "opcua.machine"
)

type opcuaCommands struct {
	Browse browseCommand `cmd:"" help:"List a server's variables with their types and values, as lines for the config."`
}

type browseCommand struct {
	configFlag
	Server string `arg:"" help:"An address such as opc.tcp://192.168.0.1:4840, or the name of an [opcua.NAME] table in the config."`
	From   string `placeholder:"NODE" default:"i=85" help:"The node to start from, instead of Objects."`
	Depth  int    `placeholder:"N" default:"16" help:"How many levels to go down. The default is 16."`
	Max    int    `placeholder:"N" default:"20000" help:"How many objects and variables to look at. The default is 20000."`
	CSV    bool   `name:"csv" help:"Print a points_file instead, which holds more points than a config."`

	Security          string `placeholder:"MODE" help:"sign_and_encrypt, which is the default, sign or none."`
	SecurityPolicy    string `placeholder:"NAME" help:"The policy, instead of the strongest that both ends have."`
	ServerFingerprint string `placeholder:"SHA256" help:"Trust the server whose certificate has this fingerprint."`
	ServerCertFile    string `placeholder:"FILE" type:"path" help:"Trust the server that has this certificate."`
	CAFile            string `placeholder:"FILE" type:"path" name:"ca-file" help:"Trust a server that this authority signed."`
	CRLFile           string `placeholder:"FILE" type:"path" name:"crl-file" help:"The authority's revocation list."`
	ServerURI         string `placeholder:"URI" name:"server-uri" help:"With --ca-file, the application URI to expect in place of the host."`
	CertFile          string `placeholder:"FILE" type:"path" help:"The gateway's certificate, instead of the one in the data folder."`
	KeyFile           string `placeholder:"FILE" type:"path" help:"Its key."`
	Username          string `placeholder:"NAME" help:"Log in. Without --password-file, the password is asked for, or read from standard input."`
	PasswordFile      string `placeholder:"FILE" type:"path" help:"A file that holds the password."`
	UserCertFile      string `placeholder:"FILE" type:"path" help:"Log in with this certificate."`
	UserKeyFile       string `placeholder:"FILE" type:"path" help:"Its key."`
}

// keys pairs each flag of the connection with the config key of the same name.
func (c browseCommand) keys() [][2]string {
	return [][2]string{
		{"security", c.Security}, {"security_policy", c.SecurityPolicy},
		{"server_fingerprint", c.ServerFingerprint}, {"server_cert_file", c.ServerCertFile},
		{"ca_file", c.CAFile}, {"crl_file", c.CRLFile}, {"server_uri", c.ServerURI}, {"cert_file", c.CertFile}, {"key_file", c.KeyFile},
		{"username", c.Username}, {"password_file", c.PasswordFile}, {"user_cert_file", c.UserCertFile}, {"user_key_file", c.UserKeyFile},
	}
}

func flagOf(key string) string { return "--" + strings.ReplaceAll(key, "_", "-") }

// A browsed is a server, and what its config has so far.
type browsed struct {
	connection opcua.Connection
	points     []config.OPCUAPoint
	// table is printed before the points, if there is none yet.
	table string
}

func (c browseCommand) Run(ctx context.Context, p Process) error {
	from, err := opcua.ParseNode(c.From)
	switch {
	case err != nil:
		return fmt.Errorf("--from: %w", err)
	case c.Depth < 1 || c.Depth > maxBrowseDepth:
		return fmt.Errorf("--depth must be from 1 to %d", maxBrowseDepth)
	case c.Max < 1 || c.Max > maxBrowseNodes:
		return fmt.Errorf("--max must be from 1 to %d", maxBrowseNodes)
	}
	find, reword := c.byName, func(err error) error { return err }
	if strings.Contains(c.Server, ":") {
		find, reword = c.byAddress, c.inWordsOfFlags
	}
	server, err := find(p)
	if err != nil {
		return err
	}
	session, err := opcua.Connect(ctx, server.connection)
	if err != nil {
		return reword(err)
	}
	defer session.Close()
	return server.list(ctx, p, session, opcua.BrowseOptions{From: from, Depth: c.Depth, MaxNodes: c.Max}, c.CSV)
}

func (c browseCommand) byName(Process) (b browsed, err error) {
	cfg, err := c.load()
	if err != nil {
		return b, err
	}
	i := slices.IndexFunc(cfg.OPCUA, func(table config.OPCUA) bool { return table.Name == c.Server })
	if i < 0 {
		return b, fmt.Errorf(`the config has no [opcua.%s]; name a source that it has, or give an address such as "opc.tcp://192.168.0.1:4840"`, plain(c.Server))
	}
	for _, key := range c.keys() {
		if key[1] != "" {
			return b, fmt.Errorf("%s goes only with an address; for a source, set %s in its table", flagOf(key[0]), key[0])
		}
	}
	b.points = cfg.OPCUA[i].Points
	b.connection, err = daemon.OPCUAConnection(cfg, cfg.OPCUA[i])
	return b, err
}

// byAddress loads the table that it will print, so the flags meet the very rules of the config.
func (c browseCommand) byAddress(p Process) (b browsed, err error) {
	if _, err := opcua.Address(c.Server); err != nil {
		return b, c.inWordsOfFlags(err)
	}
	b.table = fmt.Sprintf("[%s]\nurl = %s\n", browsedTable, configString(c.Server))
	for _, key := range c.keys() {
		if key[1] != "" {
			b.table += fmt.Sprintf("%s = %s\n", key[0], configString(key[1]))
		}
	}
	rest, asksPassword := "points = [{ name = 'x', node = 'i=85' }]\n", c.Username != "" && c.PasswordFile == ""
	if asksPassword {
		rest += "password = 'x'\n"
	}
	// The server then has to trust only one certificate, for this command and for the source.
	dataDir, err := config.DataDir(c.Config)
	if err != nil {
		return b, err
	}
	cfg, err := config.LoadText("flags", fmt.Sprintf("gateway.data_dir = %s\n%s%s", configString(dataDir), b.table, rest))
	if err != nil {
		return b, c.inWordsOfFlags(err)
	}
	if b.connection, err = daemon.OPCUAConnection(cfg, cfg.OPCUA[0]); err != nil || !asksPassword {
		return b, err
	}
	b.table += "password = \"\"  # fill it in, or set password_file\n"
	b.connection.Password, err = p.password()
	return b, err
}

// inWordsOfFlags rewrites an error that names config keys.
func (c browseCommand) inWordsOfFlags(err error) error {
	text := regexp.MustCompile(`(?m)^flags(:\d+)?: `+regexp.QuoteMeta(browsedTable)+`\.`).ReplaceAllString(err.Error(), "")
	for _, key := range c.keys() {
		flag := "${1}" + flagOf(key[0])
		text = regexp.MustCompile(`(^|\s)`+key[0]+` = `).ReplaceAllString(text, flag+" ")
		before := `(^|\s)`
		if key[0] == "security" { // which is also a plain word
			before = `(^|set |remove |with )`
		}
		text = regexp.MustCompile(before+key[0]+`\b`).ReplaceAllString(text, flag)
	}
	return errors.New(text)
}

func (p Process) password() (string, error) {
	var password []byte
	var err error
	if f, ok := p.Stdin.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		p.errorf("Password: ")
		password, err = term.ReadPassword(int(f.Fd()))
		p.errorf("\n")
	} else {
		lines := bufio.NewScanner(p.Stdin)
		lines.Scan()
		password, err = lines.Bytes(), lines.Err()
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("reading the password: %w", err)
	case len(password) == 0:
		return "", errors.New("the password is empty; type it, or give --password-file")
	}
	return string(password), nil
}
