package install

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sluice-mq/sluice/test/rig/process"
)

// fetching has a lock for each recipe, so that parallel tests fetch it once.
var fetching sync.Map

func cachedOnce(name, recipe string, fill func(dir string) error) (string, error) {
	lock, _ := fetching.LoadOrStore(name+recipe, new(sync.Mutex))
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()
	return Cached(name, recipe, fill)
}

// Python returns an interpreter that has these packages from PyPI, such as "pymodbus==3.17.0".
func Python(requirements ...string) (interpreter string, err error) {
	dir, err := cachedOnce("python", strings.Join(requirements, " "), func(dir string) error {
		if err := Debian("python3-venv"); err != nil {
			return err
		}
		if err := process.Run("/usr/bin/python3", "-m", "venv", dir); err != nil {
			return err
		}
		return process.Run(append([]string{filepath.Join(dir, "bin", "python"), "-m", "pip", "install", "--quiet"}, requirements...)...)
	})
	if err != nil {
		return "", fmt.Errorf("fetching %s: %w", strings.Join(requirements, " "), err)
	}
	return filepath.Join(dir, "bin", "python"), nil
}

// Jars has Maven fetch the dependencies of a pom.xml, and returns their class path.
func Jars(name, pom string) (classpath string, err error) {
	if err := Programs("java"); err != nil {
		return "", err
	}
	dir, err := cachedOnce(name, pom, func(dir string) error {
		if err := Programs("mvn"); err != nil {
			return err
		}
		project := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(project, []byte(pom), 0o644); err != nil {
			return err
		}
		maven.Lock()
		defer maven.Unlock()
		return process.Run("mvn", "--batch-mode", "--quiet", "--file", project, "-DoutputDirectory="+dir,
			"org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies")
	})
	if err != nil {
		return "", fmt.Errorf("fetching the jars of %s: %w", name, err)
	}
	return filepath.Join(dir, "*"), nil
}

// maven keeps two runs from writing its local repository at once.
var maven sync.Mutex
