package kafka

import (
	_ "embed"
	"sync"

	"github.com/sluice-mq/sluice/test/rig/install"
)

//go:embed pom.xml
var pom string

var classpath = sync.OnceValues(func() (string, error) { return install.Jars("kafka", pom) })
