package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/term"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access/lines"
	"github.com/sluice-mq/sluice/router/access/passwd"
)

type passwdCommand struct {
	File    string `arg:"" type:"path" help:"The password file, which is made if it is missing."`
	Account string `arg:"" help:"The account to add or change. Its password is asked for, or read from standard input."`
	Delete  bool   `short:"D" help:"Remove the account."`
}

func (c passwdCommand) Run(p Process) error {
	if err := passwd.CheckName(c.Account); err != nil {
		return err
	}
	var hash *passwd.Hash
	if !c.Delete {
		password, err := p.newPassword()
		if err != nil {
			return err
		}
		hash = new(passwd.New(password))
	}
	file := c.File
	if target, err := filepath.EvalSymlinks(file); err == nil {
		file = target // or the link itself would be replaced
	}
	// The folder is locked, as the file is replaced. Two edits at once would lose one.
	dir, err := os.Open(filepath.Dir(file))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	text, err := config.ReadText(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", c.File, err)
	}
	edited, found := passwd.Edit(string(text), c.Account, hash)
	if c.Delete && !found {
		return fmt.Errorf("%s has no account %s", c.File, c.Account)
	}
	// A file that is something else must not be written to; one with other bad lines must be mendable.
	_, fault := passwd.Parse(edited, lines.Check)
	if fault != nil && !found {
		return fmt.Errorf("%s: %w", c.File, fault)
	}
	if err := errors.Join(replaceFile(file, edited), dir.Sync()); err != nil {
		return err
	}
	switch {
	case c.Delete:
		p.printf("removed %s\n", c.Account)
	case found:
		p.printf("changed the password of %s\n", c.Account)
	default:
		p.printf("added %s\n", c.Account)
	}
	if fault != nil {
		p.errorf("warning: %s: %v\n", c.File, fault)
	}
	return nil
}

// replaceFile keeps a file's mode and owner. A new one gets its folder's owner,
// so that a daemon that runs as another user than the editor can read it.
func replaceFile(path, text string) error {
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o640), renameio.WithExistingPermissions())
	if err != nil {
		return err
	}
	defer func() { _ = f.Cleanup() }()
	like, err := os.Stat(path)
	if err != nil {
		like, err = os.Stat(filepath.Dir(path))
	}
	if err == nil {
		owner := like.Sys().(*syscall.Stat_t)
		_ = f.Chown(int(owner.Uid), int(owner.Gid)) // only root may, and only root needs to
	}
	if _, err := f.WriteString(text); err != nil {
		return err
	}
	return f.CloseAtomicallyReplace()
}

func (p Process) newPassword() (password []byte, err error) {
	if f, ok := p.Stdin.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		ask := func(prompt string) ([]byte, error) {
			p.errorf("%s", prompt)
			defer p.errorf("\n")
			return term.ReadPassword(int(f.Fd()))
		}
		if password, err = ask("Password: "); err != nil {
			return nil, err
		}
		if again, err := ask("Again: "); err != nil || !bytes.Equal(password, again) {
			return nil, errors.New("the two differ; nothing was changed")
		}
	} else {
		lines := bufio.NewScanner(p.Stdin)
		lines.Scan()
		password, err = lines.Bytes(), lines.Err()
		if err != nil {
			return nil, fmt.Errorf("reading the password: %w", err)
		}
	}
	if len(password) == 0 {
		return nil, errors.New("the password is empty; nothing was changed")
	}
	return password, nil
}
