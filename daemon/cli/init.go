package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/config/starter"
)

type initCommand struct {
	Config        string `short:"c" default:"sluice.toml" placeholder:"FILE" help:"The file to write, which must not exist; - is standard output. The default is sluice.toml."`
	FromMosquitto string `placeholder:"FILE" help:"Take listeners, certificates, and the password and ACL files from this mosquitto.conf."`
	DataDir       string `placeholder:"DIR" help:"The data folder. The default is /var/lib/sluice for root, and data beside the config for others."`
}

func (c initCommand) Run(p Process) (err error) {
	var s starter.Settings
	if c.FromMosquitto != "" {
		if s, err = starter.FromMosquitto(c.FromMosquitto); err != nil {
			return err
		}
	}
	s.DataDir = c.DataDir
	if s.DataDir == "" && os.Geteuid() != 0 {
		s.DataDir = "data"
	}
	if c.Config == "-" {
		p.printf("%s", s.Text())
	} else if err := createAll(c.Config, s); err != nil {
		return err
	}
	p.listUnder("not carried over:", s.Left)
	p.listUnder("listeners left out, whose clients cannot connect:", s.LeftOut)
	p.listUnder("these devices would behave differently:", s.Differences)
	if c.Config == "-" {
		return nil
	}
	if _, err := config.Load(c.Config); err != nil {
		p.errorf("mend this before it can run:\n%v\n", err)
	}
	p.printf("wrote %s; start with: sluice run --config %[1]s\n", c.Config)
	return nil
}

func (p Process) listUnder(heading string, lines []string) {
	if len(lines) > 0 {
		p.errorf("%s\n", heading)
	}
	for _, line := range lines {
		p.errorf("  %s\n", plain(line))
	}
}

func createAll(path string, s starter.Settings) error {
	if err := create(path, s.Text(), 0o644); err != nil {
		return err
	}
	for _, f := range s.Files {
		mode := fs.FileMode(0o644)
		if f.Secret {
			mode = 0o600
		}
		if err := create(filepath.Join(filepath.Dir(path), f.Name), f.Text, mode); err != nil {
			return err
		}
	}
	return nil
}

func create(path, text string, mode fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already; remove it, or give another --config", path)
	} else if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}
