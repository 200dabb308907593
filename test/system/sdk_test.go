//go:build system

package system

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestTheManualsProgramBuildsOutsideTheCheckoutAndRuns(t *testing.T) {
	t.Parallel()
	const module = "github.com/sluice-mq/sluice"
	root, err := sluice.Root()
	must(t, err)
	manual, err := os.ReadFile(filepath.Join(root, "docs", "sdk.md"))
	must(t, err)
	program := regexp.MustCompile("(?s)```go\n(package main.*?)```").FindSubmatch(manual)
	if program == nil || !strings.Contains(string(program[1]), "127.0.0.1:1883") {
		t.Fatal("docs/sdk.md has no program with the default address")
	}
	daemon := startDaemon(t, sluice.Options{TOML: "[streams.all]\nfilters = ['#']\n"})
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(strings.ReplaceAll(string(program[1]), "127.0.0.1:1883", daemon.Addr)), 0o600))
	run := func(args ...string) string {
		t.Helper()
		cmd := process.Command(append([]string{"go", "-C", dir}, args...)...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
		out, err := process.Output(cmd)
		must(t, err)
		return string(out)
	}
	run("mod", "init", "example.com/press")
	run("mod", "edit", "-replace", module+"="+root)
	run("mod", "tidy")
	if got := run("run", "-trimpath", "."); got != "factory/press/temp 71.5\n" {
		t.Errorf("it printed %q", got)
	}
	for _, linked := range strings.Fields(run("list", "-deps")) {
		if strings.HasPrefix(linked, module) && linked != module+"/client" {
			t.Errorf("the SDK brings in %s", linked)
		}
	}
}
