//go:build system

package system

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func makePackages(dist string, variables ...string) error {
	root, err := sluice.Root()
	if err != nil {
		return err
	}
	return process.Run(append([]string{"make", "-C", root, "-f", "cross.mk", "packages", "DIST=" + dist}, variables...)...)
}

var packageDir = sync.OnceValues(func() (string, error) {
	dist := filepath.Join(buildDir, "packages")
	return dist, makePackages(dist, "VERSION=v1.2.3")
})

// released returns the path of a file that `make -f cross.mk packages` makes for version 1.2.3.
func released(t *testing.T, name string) string {
	t.Helper()
	dist, err := packageDir()
	must(t, err)
	return filepath.Join(dist, name)
}

// inSource returns the path of a file of the source tree.
func inSource(t *testing.T, name string) string {
	t.Helper()
	root, err := sluice.Root()
	must(t, err)
	return filepath.Join(root, name)
}

// shell runs a script that must succeed in dir, with args as $1 and on, and returns its output.
func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := process.Command(append([]string{"sh", "-ec", script, "sh"}, args...)...)
	cmd.Dir = dir
	out, err := process.Output(cmd)
	must(t, err)
	return string(out)
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.4000s", part, text)
		}
	}
}

// wantNoticesOf checks a file of notices against the modules that the linker recorded in a binary.
func wantNoticesOf(t *testing.T, binary, notices string) {
	t.Helper()
	info, err := buildinfo.ReadFile(binary)
	must(t, err)
	text, err := os.ReadFile(notices)
	must(t, err)
	wantText(t, string(text), "Go standard library "+info.GoVersion, "The Go Authors")
	lines := strings.Split(string(text), "\n")
	for _, module := range info.Deps {
		if !slices.ContainsFunc(lines, func(line string) bool {
			return strings.HasPrefix(line, "======== "+module.Path+"/") && strings.HasSuffix(line, "("+module.Version+")")
		}) {
			t.Errorf("%s %s is linked in, and has no notice", module.Path, module.Version)
		}
	}
}

func TestRelease_PackagesHoldTheBinaryAndItsNotices(t *testing.T) {
	checked := shell(t, released(t, ""), "sha256sum --check SHA256SUMS")
	for arch, names := range map[string]struct{ deb, ipk string }{
		"armv6": {"armhf", "armhf"},
		"armv7": {"armhf", "armhf"},
		"arm64": {"arm64", "arm64"},
		"amd64": {"amd64", "x86_64"},
	} {
		t.Run(arch, func(t *testing.T) {
			name, binary, dir := "sluice_1.2.3_"+arch, released(t, "linux-"+arch+"/sluice"), t.TempDir()
			wantText(t, checked, name+".deb: OK", name+".ipk: OK", name+".tar.gz: OK")
			shell(t, dir, `
				mkdir ipk tar
				dpkg-deb --raw-extract "$1.deb" deb
				tar -xzOf "$1.ipk" ./data.tar.gz | tar -xz -C ipk
				tar -xzOf "$1.ipk" ./control.tar.gz | tar -xz -C ipk
				tar -xzf "$1.tar.gz" -C tar --strip-components=1
				ls deb/usr/share/sluice/monitoring/alerts.yml ipk/usr/share/sluice/monitoring/dashboard.json
				for copy in deb/usr/bin ipk/usr/bin tar; do
					cmp "$2" $copy/sluice
					test -x $copy/sluice
				done`, released(t, name), binary)
			wantText(t, shell(t, dir, "cat deb/DEBIAN/control deb/DEBIAN/conffiles"),
				"Version: 1.2.3\n", "Architecture: "+names.deb+"\n", "/etc/sluice/sluice.toml")
			wantText(t, shell(t, dir, "cat ipk/control ipk/conffiles"),
				"Version: 1.2.3\n", "Architecture: "+names.ipk+"\n", "/etc/sluice/sluice.toml")
			for _, docs := range []string{"deb/usr/share/doc/sluice", "ipk/usr/share/doc/sluice", "tar"} {
				wantText(t, shell(t, dir, `cat "$1/LICENSE"`, docs), "Apache License")
				wantNoticesOf(t, binary, filepath.Join(dir, docs, "THIRD-PARTY-NOTICES"))
			}
		})
	}
}

func TestNoticesRefuseAModuleWithNoLicence(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	shell(t, dir, `
		mkdir -p cmd/sluice bare/part
		printf 'module example.com/main\nrequire example.com/bare v1.0.0\nreplace example.com/bare => ./bare\n' >go.mod
		printf 'package main\nimport _ "example.com/bare/part"\n' >cmd/sluice/main.go
		echo 'module example.com/bare' >bare/go.mod
		echo 'package part' >bare/part/part.go
		echo 'The terms of the part.' >bare/part/NOTICE.txt`)
	script := inSource(t, "packaging/notices.sh")
	wantText(t, shell(t, dir, `! "$1" 2>&1`, script), "example.com/bare v1.0.0 has no licence")
	wantText(t, shell(t, dir, `echo 'The terms of the whole.' >bare/COPYING; "$1"`, script), "The terms of the whole.", "The terms of the part.")
}

func TestPackageVersionsSortAsReleasesDo(t *testing.T) {
	t.Parallel()
	var earlier string
	for _, described := range []string{"0.0.0-dev", "v1.2.3-rc1", "v1.2.3-rc1-2-gffffff", "v1.2.3", "v1.2.3-9-gffffff", "v1.2.3-10-g000000-dirty", "v1.2.4"} {
		version := shell(t, inSource(t, ""), `make -sf cross.mk --eval 'show: ; @printf %s $(package_version)' show VERSION="$1"`, described)
		must(t, process.Run("dpkg", "--validate-version", version))
		must(t, process.Run("dpkg", "--compare-versions", earlier, "lt", version))
		earlier = version
	}
}

func TestRelease_TarballForwardsOutsideTheCheckout(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, `tar -xzf "$1" --strip-components=1; ./sluice check --config sluice.toml`, released(t, "sluice_1.2.3_"+runtime.GOARCH+".tar.gz"))
	forwardsFrom(t, dir)
}

func TestRelease_GoInstallOfAGitURLForwards(t *testing.T) {
	must(t, install.Debian("git"))
	dir := t.TempDir()
	// Git may use only files, and the module cache is a fresh one that the usual one feeds.
	wantText(t, shell(t, dir, `
		export GIT_CONFIG_GLOBAL="$PWD/gitconfig" GIT_ALLOW_PROTOCOL=file
		git config --global user.name test
		git config --global user.email test@example.com
		git config --global "url.file://$PWD/sluice.git.insteadOf" https://github.com/sluice-mq/sluice
		git init --quiet --bare sluice.git
		(cd "$1" && export GIT_DIR="$OLDPWD/sluice.git" GIT_WORK_TREE=. && git add . && git commit --quiet -m test && git tag v0.1.0)
		GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)" GOPRIVATE=github.com/sluice-mq GOSUMDB=off \
			GOMODCACHE="$PWD/modules" GOBIN="$PWD" GOFLAGS='-trimpath -modcacherw' CGO_ENABLED=0 \
			go install github.com/sluice-mq/sluice/cmd/sluice@latest
		rm -rf sluice.git modules
		./sluice version`, inSource(t, "")), "v0.1.0")
	forwardsFrom(t, dir)
}

// forwardsFrom has the binary in dir, working there, carry messages through an outage and a kill.
func forwardsFrom(t *testing.T, dir string) {
	t.Helper()
	broker := startKafka(t)
	broker.Link.Cut()
	daemon := startDaemon(t, sluice.Options{
		Command: []string{"env", "--chdir=" + dir, "./sluice"},
		TOML:    forwarding(broker.Link.Addr(), "at_least_once", ""),
	})
	fleet := load.NewFleet("factory", 4)
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 250, InFlight: 20}))
	daemon.Kill()
	broker.Link.Restore()
	must(t, daemon.Start())
	must(t, drained(t, daemon, broker, fleet).AtLeastOnce())
}
