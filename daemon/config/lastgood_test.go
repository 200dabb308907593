package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// A remembered config names the file "secret", and has been copied into a data folder.
type remembered struct {
	*testing.T
	config  *Config
	dataDir string
}

func remember(t *testing.T) remembered {
	t.Helper()
	t.Chdir(t.TempDir())
	write(t, "secret", "first")
	r := remembered{t, mustLoad(t, uplink+sasl+"password_file = 'secret'"), t.TempDir()}
	r.must(r.config.Remember(r.dataDir))
	return r
}

func (r remembered) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r remembered) lastRun(name string) string { return filepath.Join(r.dataDir, lastRunFolder, name) }

// wantCopy checks that the copy loads, with that secret.
func (r remembered) wantCopy(secret string) {
	r.Helper()
	c, err := LastRunIn(r.dataDir, r.config.File)
	r.must(err)
	if got := c.Uplinks[0].SASL.Password.Reveal(); got != secret {
		r.Errorf("the copy has the secret %q, want %q", got, secret)
	}
}

func TestRememberingUnchangedFilesWritesNothing(t *testing.T) {
	r := remember(t)
	paths, err := filepath.Glob(r.lastRun("*"))
	r.must(err)
	// A folder's time also shows a file that was made and then removed or renamed.
	paths = append(paths, r.lastRun("."), pointerFile(r.config.File))
	longAgo := time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, path := range paths {
		r.must(os.Chtimes(path, longAgo, longAgo))
	}
	r.must(r.config.Remember(r.dataDir))
	for _, path := range paths {
		info, err := os.Stat(path)
		r.must(err)
		if !info.ModTime().Equal(longAgo) {
			t.Errorf("%s was written", path)
		}
	}
	r.wantCopy("first")
}

func TestRememberingAgainMendsWhatIsDamaged(t *testing.T) {
	for what, name := range map[string]func(*Config) string{
		"the config's copy":   func(c *Config) string { return hashOf([]byte(c.text.Reveal())) },
		"a named file's copy": func(*Config) string { return hashOf([]byte("first")) },
		"the manifest":        func(*Config) string { return manifestName },
	} {
		for how, damage := range map[string]func(path string) error{
			"removed": os.Remove,
			"zeroed": func(path string) error {
				text, err := os.ReadFile(path)
				return errors.Join(err, os.WriteFile(path, make([]byte, len(text)), 0))
			},
		} {
			t.Run(what+" is "+how, func(t *testing.T) {
				r := remember(t)
				r.must(damage(r.lastRun(name(r.config))))
				if _, err := LastRunIn(r.dataDir, r.config.File); err == nil {
					t.Fatal("the copy loads in spite of the damage")
				}
				r.must(r.config.Remember(r.dataDir))
				r.wantCopy("first")
			})
		}
	}
}

func TestNamedFileThatNoLongerLoadsLeavesTheEarlierCopy(t *testing.T) {
	for how, spoil := range map[string]func(path string) error{
		"removed": os.Remove,
		"emptied": func(path string) error { return os.Truncate(path, 0) },
	} {
		t.Run(how, func(t *testing.T) {
			r := remember(t)
			r.must(spoil("secret"))
			for try := range 2 { // the second must not trust what the first left behind
				if err := r.config.Remember(r.dataDir); !errors.Is(err, ErrChanged) {
					t.Errorf("try %d gave %v, want ErrChanged", try+1, err)
				}
				r.wantCopy("first")
			}
			write(t, "secret", "second")
			r.must(r.config.Remember(r.dataDir))
			r.wantCopy("second")
		})
	}
}

func TestDamagedCopyThatStillParsesIsNotUsed(t *testing.T) {
	for what, text := range map[string]func(*Config) string{
		"the config's copy":   func(c *Config) string { return c.text.Reveal() },
		"a named file's copy": func(*Config) string { return "first" },
	} {
		t.Run(what, func(t *testing.T) {
			r := remember(t)
			r.must(Approve(r.dataDir, r.config.File))
			sound := text(r.config)
			damage := func(folder string) {
				r.must(os.WriteFile(filepath.Join(r.dataDir, folder, hashOf([]byte(sound))), []byte(sound+" "), 0))
			}
			damage(lastRunFolder)
			if err := Approve(r.dataDir, r.config.File); err == nil {
				t.Error("the damaged copy became the last good one")
			}
			good, err := LastGoodIn(r.dataDir, r.config.File)
			r.must(err)
			if got := good.Uplinks[0].SASL.Password.Reveal(); got != "first" {
				t.Errorf("the last good copy has the secret %q", got)
			}
			damage(lastGoodFolder)
			for _, load := range []func(dataDir, path string) (*Config, error){LastRunIn, LastGoodIn} {
				if _, err := load(r.dataDir, r.config.File); err == nil || !strings.Contains(err.Error(), "is damaged") {
					t.Errorf("loading a damaged copy gives %v", err)
				}
			}
		})
	}
}

func TestDamagedCopyOfAnACLFileMattersOnlyOnceTheFileIsBad(t *testing.T) {
	t.Chdir(t.TempDir())
	const rules = "topic read a\n"
	write(t, "acl", rules)
	r := remembered{t, mustLoad(t, "[auth]\nacl_file = 'acl'"), t.TempDir()}
	r.must(r.config.Remember(r.dataDir))
	r.must(os.WriteFile(r.lastRun(hashOf([]byte(rules))), []byte("topic read #\n"), 0))
	_, err := LastRunIn(r.dataDir, r.config.File)
	r.must(err)

	r.must(os.Remove("acl"))
	if _, err := LastRunIn(r.dataDir, r.config.File); err == nil || !strings.Contains(err.Error(), "is damaged") {
		t.Errorf("with the file gone too, loading gives %v", err)
	}
}

func TestAccountsAreRenewedBesideADamagedCopy(t *testing.T) {
	t.Chdir(t.TempDir())
	const wide, narrow = "topic read #\n", "topic read a\n"
	write(t, "acl", wide)
	write(t, "passwd", "# nobody\n")
	r := remembered{t, mustLoad(t, "[auth]\nacl_file = 'acl'\npassword_file = 'passwd'"), t.TempDir()}
	r.must(r.config.Remember(r.dataDir))
	r.must(os.Truncate(r.lastRun(hashOf([]byte("# nobody\n"))), 0))

	write(t, "acl", narrow)
	r.must(r.config.RememberAccounts(r.dataDir))
	texts, damage := readManifest(r.dataDir, r.config.File, lastRunFolder).texts()
	if got := string(texts[string(r.config.Auth.ACLFile)]); got != narrow || damage != nil {
		t.Errorf("the copy of the ACL is %q, and the damage is %v", got, damage)
	}
}
