// Package install fetches the programs that system tests and the benchmark use as peers.
package install

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/sluice-mq/sluice/test/rig/process"
)

// packages names the Debian package of each program.
var packages = map[string]string{
	"chromium":            "chromium",
	"java":                "default-jre-headless",
	"kcat":                "kcat",
	"losetup":             "mount",
	"microsocks":          "microsocks",
	"mkfs.ext4":           "e2fsprogs",
	"mosquitto":           "mosquitto",
	"mosquitto_passwd":    "mosquitto",
	"mosquitto_pub":       "mosquitto-clients",
	"mosquitto_sub":       "mosquitto-clients",
	"mvn":                 "maven",
	"openssl":             "openssl",
	"promtool":            "prometheus",
	"qemu-aarch64-static": "qemu-user-static",
	"qemu-arm-static":     "qemu-user-static",
	"socat":               "socat",
	"tinyproxy":           "tinyproxy-bin",
}

// installing keeps parallel tests from running apt twice at once, or a program that is half unpacked.
var installing sync.Mutex

// Programs makes sure that each program is on the PATH, installing its Debian package if not.
func Programs(programs ...string) error {
	installing.Lock()
	defer installing.Unlock()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err == nil {
			continue
		}
		pkg, known := packages[program]
		if !known {
			return fmt.Errorf("%s is not on the PATH, and its Debian package is not known", program)
		}
		if err := debian(pkg); err != nil {
			return err
		}
	}
	return nil
}

var aptUpdate = sync.OnceValue(func() error { return process.Run("apt-get", "update", "-qq") })

// Debian installs the packages that are not there already, which needs root.
func Debian(pkgs ...string) error {
	installing.Lock()
	defer installing.Unlock()
	for _, pkg := range pkgs {
		if err := debian(pkg); err != nil {
			return err
		}
	}
	return nil
}

func debian(pkg string) error {
	state, _ := exec.Command("dpkg-query", "-Wf", "${db:Status-Status}", pkg).Output()
	if string(state) == "installed" {
		return nil
	}
	if os.Geteuid() != 0 {
		return fmt.Errorf("the package %s is missing: install it, or run as root", pkg)
	}
	if err := aptUpdate(); err != nil {
		return err
	}
	return process.Run("env", "DEBIAN_FRONTEND=noninteractive",
		"apt-get", "install", "-qq", "-y", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=120", pkg)
}

// NATS returns the path of nats-server, building the pinned version if need be.
func NATS() (string, error) {
	const version = "v2.15.3"
	bin, err := cacheDir("bin")
	if err != nil {
		return "", err
	}
	path := filepath.Join(bin, "nats-server")
	if out, _ := exec.Command(path, "-v").Output(); bytes.HasSuffix(bytes.TrimSpace(out), []byte(version)) {
		return path, nil
	}
	return path, process.Run("env", "GOBIN="+bin, "go", "install", "github.com/nats-io/nats-server/v2@"+version)
}

// Cached returns a folder in the user's cache, which fill makes once for each recipe. It is filled
// under another name, so that an interrupted download is never used.
func Cached(name, recipe string, fill func(dir string) error) (string, error) {
	cache, err := cacheDir(name)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, fmt.Sprintf("%.6x", sha256.Sum256([]byte(recipe))))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	scratch, err := os.MkdirTemp(cache, "fetch")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	if err := os.Chmod(scratch, 0o755); err != nil { // apt downloads as a user of its own
		return "", err
	}
	if err := fill(scratch); err != nil {
		return "", err
	}
	// Another test binary may have got there first.
	if err := os.Rename(scratch, dir); err != nil && !os.IsExist(err) {
		return "", err
	}
	return dir, nil
}

// cacheDir returns the path of a folder in the user's cache, which outlives the run.
func cacheDir(name string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "sluice", name)
	return dir, os.MkdirAll(dir, 0o755)
}
