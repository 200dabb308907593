package kafka

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
)

//go:embed pom.xml
var pom string

// classpath has Maven fetch Kafka's jars into the user's cache, once for each pom.xml.
var classpath = sync.OnceValues(func() (string, error) {
	if err := install.Programs("java"); err != nil {
		return "", err
	}
	jars, err := install.Cached("kafka", pom, fetch)
	if err != nil {
		return "", fmt.Errorf("fetching Apache Kafka: %w", err)
	}
	return filepath.Join(jars, "*"), nil
})

func fetch(jars string) error {
	if err := install.Programs("mvn"); err != nil {
		return err
	}
	project := filepath.Join(jars, "pom.xml")
	if err := os.WriteFile(project, []byte(pom), 0o644); err != nil {
		return err
	}
	return process.Run("mvn", "--batch-mode", "--quiet", "--file", project, "-DoutputDirectory="+jars,
		"org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies")
}
