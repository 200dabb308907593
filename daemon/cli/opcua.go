//go:build !core

package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/term"

	"github.com/sluice-mq/sluice/adapters/opcua"
	"github.com/sluice-mq/sluice/adapters/source"
	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/config"
)

const (
	maxBrowseDepth = 100
	maxBrowseNodes = 100_000
	// maxShownValue is in characters.
	maxShownValue = 60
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
	Max    int    `placeholder:"N" default:"10000" help:"How many objects and variables to look at. The default is 10000."`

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
	return server.list(ctx, p, session, opcua.BrowseOptions{From: from, Depth: c.Depth, MaxNodes: c.Max})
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

// list prints the config on standard output, and all else on standard error.
func (b browsed) list(ctx context.Context, p Process, session *opcua.Session, o opcua.BrowseOptions) error {
	var taken []string
	pointOf := map[string]string{}
	for _, point := range b.points {
		taken = append(taken, point.Name)
		node, _ := opcua.ParseNode(point.Node) // the config has been checked
		if id, known := node.Resolve(session.Namespaces()); known {
			pointOf[opcua.FormatNode(id, session.Namespaces())] = point.Name
		}
	}
	var lines strings.Builder
	variables := 0
	walk, err := session.Browse(ctx, o, taken, func(v opcua.Variable) {
		variables++
		lines.WriteString(pointLine(v, pointOf[v.Node]))
	})
	if err != nil {
		return err
	}
	if variables > 0 && b.table != "" {
		p.printf("%spoints = [\n%s]\n", b.table, &lines)
	} else {
		p.printf("%s", &lines)
	}
	if walk.TooMany {
		p.errorf("The list ends after %d nodes; raise --max, or narrow it with --from or --depth.\n", o.MaxNodes)
	}
	if walk.TooDeep {
		p.errorf("There are nodes below level %d; raise --depth to list them.\n", o.Depth)
	}
	if walk.Refused > 0 {
		p.errorf("The server does not show what is below %s (%s); another login may see more.\n", english.Plural(walk.Refused, "node", ""), walk.Refusal)
	}
	if variables == 0 {
		return errors.New("no variable was found; start elsewhere with --from, or log in as a user who may see more")
	}
	return nil
}

// pointLine is an item of points, or a comment if it cannot be one or already is.
func pointLine(v opcua.Variable, existing string) string {
	about := shortened(v.Type) + ": " + shownReading(v.Reading)
	switch _, err := opcua.ParseNode(v.Node); {
	case existing != "":
		return fmt.Sprintf("  # %s is already a point. %s\n", plain(existing), about)
	case v.IsStructure:
		return fmt.Sprintf("  # %s is a structure (%s); only its members can be points.\n", v.Name, shortened(v.Type))
	case err != nil || !utf8.ValidString(v.Node) || strings.ContainsFunc(v.Node, unicode.IsControl):
		return fmt.Sprintf("  # %s has a NodeId that a config cannot hold: %s\n", v.Name, shortened(v.Node))
	}
	return fmt.Sprintf("  { name = %s, node = %s },  # %s\n", configString(v.Name), configString(v.Node), about)
}

func shownReading(r source.Reading) string {
	published := string(r.Append(nil))
	value := shortened(published[len(`{"value":`):strings.LastIndex(published, `,"quality":"`)])
	switch r.Quality {
	case source.Bad:
		return "bad, " + shortened(r.Reason)
	case source.Uncertain:
		return value + ", " + shortened(cmp.Or(r.Reason, "uncertain"))
	}
	return value
}

func shortened(text string) string {
	if short := fmt.Sprintf("%.*s", maxShownValue, text); short != text {
		text = short + "…"
	}
	return plain(text)
}

// configString quotes text for TOML, so that the config takes none of it for a variable, and a terminal none for a command.
func configString(text string) string {
	text = strings.ReplaceAll(text, "${", "$${")
	if strings.ContainsAny(text, `"\`) && !strings.Contains(text, "'") && plain(text) == text {
		return "'" + text + "'"
	}
	var quoted strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case !strconv.IsPrint(r):
			fmt.Fprintf(&quoted, `\U%08X`, r)
		default:
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}
