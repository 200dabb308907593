package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
)

// An Outcome is how a Step went.
type Outcome string

// The Outcomes. With a Warning, records are still delivered.
const (
	Passed  Outcome = "ok"
	Warning Outcome = "warning"
	Failed  Outcome = "failed"
)

// A Step is one check of an Uplink.
type Step struct {
	// Name is dns, tcp, tls, clock, sasl, kafka, topic, rights or transactions.
	Name string `json:"name"`
	// Subject is the broker, topic or transactional id, if there is one.
	Subject string  `json:"subject"`
	Outcome Outcome `json:"outcome"`
	Detail  string  `json:"detail"`
	Remedy  string  `json:"remedy"`
}

// A Route is a Forward whose Stream need not be open or, with no Stream, a downlink.
type Route struct{ Namespace, Stream, Topic string }

// maxSkew is how far from Kafka's the clock may be without a warning.
const maxSkew = time.Minute

type diagnosis struct {
	Options
	client *cluster.Client
	steps  []Step
}

// Diagnose tests an Uplink's way to Kafka, and returns the Steps that it came to.
// It uses routes in place of the Options' Forwards. It creates no topic, sends no
// Message, and does not disturb the same Uplink if that is running.
func Diagnose(ctx context.Context, o Options, routes []Route) []Step {
	d := &diagnosis{Options: o}
	for _, broker := range o.Cluster.Brokers {
		d.reach(ctx, broker, "")
	}
	if d.client == nil {
		return d.steps
	}
	defer d.client.Close()
	advertised, _ := d.client.Advertised() // the steps after it meet the same failure
	for _, broker := range advertised {
		if !slices.Contains(o.Cluster.Brokers, broker) && !d.reach(ctx, broker, "the cluster advertises this address, so correct its advertised.listeners or ") {
			return d.steps
		}
	}
	var seen []record.Template
	for _, r := range routes {
		if r.Stream == "" {
			d.checkTopic(r.Topic, Failed, kmsg.ACLOperationRead)
		} else if t := record.NewTemplate(r.Topic, o.Gateway, r.Namespace, r.Stream); !slices.Contains(seen, t) {
			seen = append(seen, t)
			d.checkRoute(t)
		}
	}
	if o.ExactlyOnce {
		d.checkClock(d.checkTopic(o.StateTopic, Failed, kmsg.ACLOperationWrite, kmsg.ACLOperationRead))
		d.checkTransactions()
	} else {
		d.checkClock(d.checkTopic(o.StateTopic, Warning, kmsg.ACLOperationWrite))
	}
	return d.steps
}

// add takes text in the form of this package's errors: a cause, and after a semicolon its remedy.
func (d *diagnosis) add(name, subject string, outcome Outcome, text string) {
	detail, remedy, _ := strings.Cut(text, "; ")
	d.steps = append(d.steps, Step{name, subject, outcome, detail, remedy})
}

// reach tests one broker, and keeps the first Client that works. advice goes before a remedy for its address.
func (d *diagnosis) reach(ctx context.Context, broker, advice string) bool {
	if d.client != nil {
		d.client.Idle()
		defer d.client.Progress()
	}
	o := d.Cluster
	o.Brokers = []string{broker}
	client, err := cluster.Connect(ctx, o, cluster.Hooks{})
	failure, named := errors.AsType[*cluster.BrokerError](err)
	if err != nil && !named {
		failure = &cluster.BrokerError{Step: cluster.Kafka, Cause: err.Error() + "; check that it is a Kafka port, and that no firewall drops its traffic"}
	}
	host, _, _ := net.SplitHostPort(broker)
	for _, step := range []struct {
		name    string
		applies bool
		passed  string
		remedy  string
	}{
		{cluster.DNS, net.ParseIP(host) == nil, "the name resolves", advice + "check the name, and this machine's DNS servers"},
		{cluster.TCP, true, "the port takes connections", advice + "check the address, the route and any firewall, and that the broker runs"},
		{cluster.TLS, o.TLS != nil, "the handshake succeeds", "check the uplink's tls table"},
		{cluster.Clock, false, "", ""},
		{cluster.SASL, o.SASL != nil, "the account is accepted", "check the uplink's sasl table"},
		{cluster.Kafka, true, "it answers", "check that it is a Kafka port"},
	} {
		switch {
		case failure != nil && failure.Step == step.name:
			cause := strings.TrimPrefix(strings.TrimPrefix(failure.Cause, "TLS: "), "SASL: ")
			if !strings.Contains(cause, "; ") {
				cause += "; " + step.remedy
			}
			d.add(step.name, broker, Failed, cause)
			return false
		case failure != nil && failure.Step == cluster.Kafka && step.name != cluster.DNS && step.name != cluster.TCP:
			// With no answer, nothing is known of these.
		case step.applies && (failure == nil || failure.Step != cluster.Clock || step.name != cluster.TLS):
			d.add(step.name, broker, Passed, step.passed)
		}
	}
	if d.client == nil {
		d.client = client
	} else {
		client.Close()
	}
	return true
}

func (d *diagnosis) checkRoute(t record.Template) {
	if t.Fixed() {
		d.checkTopic(string(t), Failed, kmsg.ACLOperationWrite)
	} else if err := d.client.CouldCreate(t.Name("example", d.StateTopic)); err != nil {
		d.add("topic", string(t), Warning, fmt.Sprintf("this account cannot create such topics (%s); create one for each Topic, or let it create them", cause(err)))
	} else {
		d.add("topic", string(t), Passed, "such topics can be created")
	}
}

// checkTopic checks that a topic can be created, or exists with the needed rights. bad is the Outcome of one that cannot be used.
func (d *diagnosis) checkTopic(name string, bad Outcome, needed ...kmsg.ACLOperation) cluster.Topic {
	t, err := d.client.Describe(name)
	switch {
	case err == nil && name == d.StateTopic && t.Described && t.Retention != cluster.Forever:
		d.add("topic", name, Warning, "it deletes old records, so cursors and gaps will be lost; set its cleanup.policy to compact")
	case err == nil:
		d.add("topic", name, Passed, "it exists")
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		d.add("rights", name, bad, "access denied; grant this account "+rightNames(needed[:1])+" on it")
	case !errors.Is(err, kerr.UnknownTopicOrPartition):
		d.add("topic", name, bad, fmt.Sprintf("%v; check the cluster's health", d.client.Explain(err)))
	default:
		if err := d.client.CouldCreate(name); err != nil {
			d.add("topic", name, bad, fmt.Sprintf("it does not exist and could not be created (%s); create it, or let this account create it", cause(err)))
		} else {
			d.add("topic", name, Passed, "it does not exist yet, and can be created")
		}
	}
	if err == nil {
		d.checkRights(name, bad, needed)
	}
	return t
}

// cause is Kafka's code for an error, where there is one.
func cause(err error) string {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Message
	}
	return err.Error()
}

func rightNames(operations []kmsg.ACLOperation) string {
	var all []string
	for _, op := range operations {
		all = append(all, op.String()[:1]+strings.ToLower(op.String()[1:]))
	}
	return strings.Join(all, " and ")
}

func (d *diagnosis) checkRights(topic string, bad Outcome, needed []kmsg.ACLOperation) {
	if lacking, err := d.client.Lacks(topic, needed...); err != nil {
		d.add("rights", topic, Warning, fmt.Sprintf("unknown, as %v; make sure that this account has %s", err, rightNames(needed)))
	} else if len(lacking) > 0 {
		d.add("rights", topic, bad, fmt.Sprintf("access denied; grant this account %s on it", rightNames(lacking)))
	} else {
		d.add("rights", topic, Passed, "this account has "+rightNames(needed))
	}
}

// checkClock compares the clock with the stamp that the broker puts on a tombstone, if it can.
func (d *diagnosis) checkClock(t cluster.Topic) {
	const remedy = "; set it, or records will carry wrong times"
	var kafka time.Time
	if t.AppendTime {
		kafka, _ = d.client.Time(t.Name, state.ProbeKey(d.Gateway, d.Name))
	}
	now := d.Cluster.Now()
	reads := "it reads " + now.UTC().Format(time.RFC3339)
	switch {
	case !kafka.IsZero() && now.Sub(kafka).Abs() > maxSkew:
		d.add(cluster.Clock, "", Warning, reads+", and Kafka's "+kafka.UTC().Format(time.RFC3339)+remedy)
	case !kafka.IsZero():
		d.add(cluster.Clock, "", Passed, "it agrees with Kafka's")
	case !cluster.Credible(now):
		d.add(cluster.Clock, "", Warning, reads+remedy)
	default:
		d.add(cluster.Clock, "", Passed, reads)
	}
}

func (d *diagnosis) checkTransactions() {
	id, wait := d.transactionalID(d.Name), coordinatorWait/cmp.Or(d.timeScale, 1)
	err := d.client.CheckTransactions(id, wait)
	if err == nil {
		err = d.client.CouldTake(id, wait)
	}
	if err = explainTransactions(id, err); err != nil {
		d.add("transactions", id, Failed, err.Error())
	} else {
		d.add("transactions", id, Passed, "this account may use them")
	}
}
