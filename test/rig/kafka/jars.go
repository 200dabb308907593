package kafka

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
)

//go:embed pom.xml
var pom []byte

// classpath has Maven fetch Kafka's jars into the user's cache, once for each pom.xml.
var classpath = sync.OnceValues(func() (string, error) {
	if err := install.Programs("java"); err != nil {
		return "", err
	}
	cache, err := install.CacheDir("kafka")
	if err != nil {
		return "", err
	}
	jars := filepath.Join(cache, fmt.Sprintf("%.6x", sha256.Sum256(pom)))
	if _, err := os.Stat(jars); err != nil {
		if err := fetch(jars); err != nil {
			return "", fmt.Errorf("fetching Apache Kafka: %w", err)
		}
	}
	return filepath.Join(jars, "*"), nil
})

// fetch fills a scratch folder and renames it, so that an interrupted download is never used.
func fetch(jars string) error {
	if err := install.Programs("mvn"); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(jars), "fetch")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	project, fetched := filepath.Join(scratch, "pom.xml"), filepath.Join(scratch, "jars")
	if err := os.WriteFile(project, pom, 0o644); err != nil {
		return err
	}
	if err := process.Run("mvn", "--batch-mode", "--quiet", "--file", project, "-DoutputDirectory="+fetched,
		"org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"); err != nil {
		return err
	}
	// Another test binary may have got there first.
	if err := os.Rename(fetched, jars); err != nil && !os.IsExist(err) {
		return err
	}
	return nil
}
