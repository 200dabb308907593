package cli

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestInitNamesWhatTheServiceCannotReadAndHowToMendIt(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	in := func(name string) string { return filepath.Join(dir, name) }
	must(t, os.Mkdir(in("archive"), 0o700))
	for name, mode := range map[string]os.FileMode{"acl": 0o644, "it's": 0o600, "group": 0o640, "archive/key": 0o644} {
		must(t, os.WriteFile(in(name), nil, mode))
		must(t, os.Chmod(in(name), mode)) // whatever the umask
	}
	must(t, os.Symlink("archive/key", in("live")))
	files := []string{in("acl"), in("it's"), in("group"), in("live"), in("missing")}

	for _, c := range []struct {
		groups []int
		want   []string
	}{
		{nil, []string{in("it's"), in("group"), in("archive")}},
		{[]int{os.Getegid()}, []string{in("it's"), in("archive")}},
	} {
		stranger := &systemUser{uid: os.Geteuid() + 1, groups: c.groups}
		var got []string
		for _, file := range files {
			for _, o := range stranger.obstacles(file) {
				if len(o.path) > len(dir) { // the folders above are the machine's
					got = append(got, o.path)
				}
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("in the groups %v, the obstacles are %q", c.groups, got)
		}
	}
	if paths, _ := (&systemUser{uid: os.Geteuid()}).unreadable(files); len(paths) > 0 {
		t.Errorf("their owner cannot read %q", paths)
	}
	want := `sudo chgrp sluice '/etc/it'\''s' && sudo chmod g+r '/etc/it'\''s'`
	if got := (obstacle{path: "/etc/it's", need: mayRead, mode: 0o600}).remedy(); got != want {
		t.Errorf("the remedy is %s", got)
	}
}

func TestInitWritesAllItsFilesOrNone(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"conf": "listener 1\npassword_file passwd", "passwd": "not an account\n", "mosquitto-passwd": "# ours"} {
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
	sluice(t, "init", "--from-mosquitto", "conf").expect(t, 1, "mosquitto-passwd exists already")
	must(t, os.Remove("mosquitto-passwd"))
	sluice(t, "init", "--from-mosquitto", "conf").expect(t, 0, "wrote sluice.toml")
	must(t, os.Remove("sluice.toml"))
	sluice(t, "init", "--from-mosquitto", "conf").expect(t, 0, "wrote sluice.toml")
	sluice(t, "check", "-c", "sluice.toml").expect(t, 0)
}
