// Package kafka runs a real single-node Apache Kafka, and reads topics back from any cluster.
package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/link"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// The account on the SCRAM listener, for both SCRAM-SHA-256 and SCRAM-SHA-512.
const (
	User     = "gateway"
	Password = "gateway-secret"
)

// Partitions is how many partitions a topic gets by default. Several, so that keys matter.
const Partitions = 3

// Broker is one Kafka node with four ways in. Its data and addresses outlast restarts.
type Broker struct {
	Addr      string     // plain, and direct: for the test's own reads
	Link      *link.Link // plain, through a line that can be cut: for the gateway
	SCRAM     string     // SASL SCRAM over TLS
	MutualTLS string     // TLS that demands Certs.Client
	Certs     certs.Set

	dir, classpath string
	process        *process.Process
}

// New installs Kafka if need be and formats a node in dir, without starting it. Each setting
// is a line for server.properties and overrides the rig's own.
func New(dir string, settings ...string) (*Broker, error) {
	b := &Broker{dir: dir}
	var err error
	if b.classpath, err = classpath(); err != nil {
		return nil, err
	}
	if b.Certs, err = certs.New(dir); err != nil {
		return nil, err
	}
	var behindLink, controller string
	for _, addr := range []*string{&b.Addr, &b.SCRAM, &b.MutualTLS, &behindLink, &controller} {
		if *addr, err = loopback.Addr(); err != nil {
			return nil, err
		}
	}
	if b.Link, err = link.New(behindLink); err != nil {
		return nil, err
	}
	if err := b.configure(behindLink, controller, settings); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Broker) configure(behindLink, controller string, settings []string) error {
	key, keyErr := os.ReadFile(b.Certs.Server.Key)
	cert, certErr := os.ReadFile(b.Certs.Server.Cert)
	keystore := filepath.Join(b.dir, "keystore.pem")
	properties := fmt.Appendf(nil, `process.roles=broker,controller
node.id=1
controller.quorum.voters=1@%[1]s
controller.listener.names=CONTROLLER
inter.broker.listener.name=DIRECT
listeners=CONTROLLER://%[1]s,DIRECT://%[2]s,SCRAM://%[3]s,MTLS://%[4]s,LINK://%[5]s
advertised.listeners=DIRECT://%[2]s,SCRAM://%[3]s,MTLS://%[4]s,LINK://%[6]s
listener.security.protocol.map=CONTROLLER:PLAINTEXT,DIRECT:PLAINTEXT,SCRAM:SASL_SSL,MTLS:SSL,LINK:PLAINTEXT
log.dirs=%[7]s
num.partitions=%[8]d

ssl.keystore.type=PEM
ssl.keystore.location=%[9]s
ssl.truststore.type=PEM
ssl.truststore.location=%[10]s
listener.name.mtls.ssl.client.auth=required
sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512
listener.name.scram.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.scram.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;

auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
log.segment.delete.delay.ms=0
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=8388608
broker.heartbeat.interval.ms=300
broker.session.timeout.ms=3000
num.network.threads=1
num.io.threads=2
`, controller, b.Addr, b.SCRAM, b.MutualTLS, behindLink, b.Link.Addr(),
		filepath.Join(b.dir, "data"), Partitions, keystore, b.Certs.CA)
	for _, setting := range settings {
		properties = fmt.Appendln(properties, setting)
	}
	if err := errors.Join(keyErr, certErr,
		os.WriteFile(keystore, append(key, cert...), 0o600),
		os.WriteFile(b.properties(), properties, 0o644),
	); err != nil {
		return err
	}
	return b.format()
}

// formatted is an archive of the first node's empty data folder. Copies spare the others a JVM's start.
var formatted struct {
	sync.Mutex
	tar []byte
}

func (b *Broker) format() (err error) {
	formatted.Lock()
	defer formatted.Unlock()
	if len(formatted.tar) > 0 {
		unpack := process.Command("tar", "-xf", "-", "-C", b.dir)
		unpack.Stdin = bytes.NewReader(formatted.tar)
		_, err := process.Output(unpack)
		return err
	}
	account := fmt.Sprintf("=[name=%s,password=%s]", User, Password)
	if err := process.Run(b.Java("kafka.tools.StorageTool", "format", "--config", b.properties(),
		"--cluster-id", "c2x1aWNlLXRlc3QtcmlnIQ",
		"--add-scram", "SCRAM-SHA-256"+account, "--add-scram", "SCRAM-SHA-512"+account)...); err != nil {
		return err
	}
	formatted.tar, err = process.Output(process.Command("tar", "-cf", "-", "-C", b.dir, "data"))
	return err
}

func (b *Broker) properties() string { return filepath.Join(b.dir, "server.properties") }

// Log is the path of the broker's log.
func (b *Broker) Log() string { return filepath.Join(b.dir, "kafka.log") }

// Java returns the command line that runs a main class from Kafka's jars.
func (b *Broker) Java(class string, args ...string) []string {
	return java(b.dir, b.classpath, class, args)
}

// Tool returns the command line that runs one of Kafka's console tools, with no broker of the rig's.
func Tool(scratch, class string, args ...string) ([]string, error) {
	jars, err := classpath()
	return java(scratch, jars, "org.apache.kafka.tools."+class, args), err
}

func java(scratch, classpath, class string, args []string) []string {
	// The quick compiler, the serial collector and unverified classes leave most of a small machine to the test.
	return append([]string{
		"java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
		"-Djava.io.tmpdir=" + scratch, "-cp", classpath, class,
	}, args...)
}

// Start runs the broker and waits until it serves.
func (b *Broker) Start() error { return b.start(b.Java("kafka.Kafka", b.properties())) }

// StartAtFullSpeed is Start with the JVM's whole compiler and Kafka's usual heap and collector, for a benchmark.
// The JVM runs under the given command, if any.
func (b *Broker) StartAtFullSpeed(under ...string) (*process.Process, error) {
	err := b.start(append(under, "java", "-Xmx1g", "-XX:+UseG1GC", "-Djava.io.tmpdir="+b.dir, "-cp", b.classpath, "kafka.Kafka", b.properties()))
	return b.process, err
}

func (b *Broker) start(argv []string) (err error) {
	if b.process, err = process.Start(b.Log(), argv...); err != nil {
		return err
	}
	return b.process.Await("Kafka to start", func() error {
		if err := loopback.Answers(b.Addr); err != nil {
			return err
		}
		return b.Admin(func(ctx context.Context, admin *kadm.Client) error {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			meta, err := admin.BrokerMetadata(ctx)
			if err == nil && len(meta.Brokers) == 0 {
				return errors.New("the broker is still fenced")
			}
			return err
		})
	})
}

// Running reports whether the broker was started and has not ended.
func (b *Broker) Running() bool { return b.process != nil && b.process.Alive() == nil }

// Stop shuts the broker down in good order.
func (b *Broker) Stop() error {
	return b.betweenMarkers(func() {
		_ = b.process.Stop() // a JVM reports SIGTERM as a failure
	})
}

// Kill ends the broker without warning. What it wrote survives in the page cache.
func (b *Broker) Kill() error { return b.betweenMarkers(b.process.Kill) }

// betweenMarkers cuts the link while it ends the broker, at a moment when no transaction is
// decided but not yet marked in its partitions. A lone node that restarts in that state takes its
// leaderless partitions for deleted and never marks them, whatever the producer does.
// Transactions that are still open, and lost replies, are left for the producer to deal with.
func (b *Broker) betweenMarkers(end func()) error {
	b.Link.Cut()
	defer b.Link.Restore()
	defer end()
	return b.Admin(func(ctx context.Context, admin *kadm.Client) error {
		return b.process.Await("transaction markers to be written", func() error {
			decided, err := admin.ListTransactions(ctx, nil, []string{"PrepareCommit", "PrepareAbort"})
			if err == nil && len(decided) > 0 {
				return fmt.Errorf("%d transactions are not marked", len(decided))
			}
			return err
		})
	})
}

// Close ends the broker and its link.
func (b *Broker) Close() {
	b.process.Kill()
	b.Link.Close()
}

func withClient(addr string, use func(context.Context, *kgo.Client) error, opts ...kgo.Opt) error {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(addr), kgo.MetadataMinAge(100*time.Millisecond))...)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), wait.Timeout)
	defer cancel()
	return use(ctx, client)
}
