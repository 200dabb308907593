package kafka

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	saslplain "github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/lines"
	"github.com/sluice-mq/sluice/router/access/passwd"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/stream"
)

// guard gives each account the password "secret".
func (r *rig) guard(rights string, accounts ...string) *access.Policy {
	r.t.Helper()
	p, hash := &access.Policy{Anonymous: new(false), Passwords: map[string]passwd.Hash{}}, passwd.New([]byte("secret"))
	for _, name := range accounts {
		p.Passwords[name] = hash
	}
	if rights != "" {
		var err error
		p.ACL, err = acl.Parse(rights, lines.Check)
		must(r.t, err)
	}
	r.gate.SetPolicy(p)
	return p
}

func as(account string) kgo.Opt {
	return kgo.SASL(saslplain.Auth{User: account, Pass: "secret"}.AsMechanism())
}

func (r *rig) dialAs(account string) *peer {
	r.t.Helper()
	p := r.dial()
	ask[*kmsg.SASLHandshakeResponse](p, &kmsg.SASLHandshakeRequest{Mechanism: plain})
	wantCode(r.t, "logging in", ask[*kmsg.SASLAuthenticateResponse](p, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00" + account + "\x00secret")}).ErrorCode, nil)
	return p
}

func TestEachMechanismTakesOnlyTheRightPassword(t *testing.T) {
	r := start(t)
	r.guard("", "a=b,c")
	for _, c := range []struct {
		name, password string
		want           error
	}{{"a=b,c", "secret", nil}, {"a=b,c", "wrong", kerr.SaslAuthenticationFailed}, {"nobody", "secret", kerr.SaslAuthenticationFailed}} {
		proof := scram.Auth{User: c.name, Pass: c.password}
		for _, login := range []kgo.Opt{
			kgo.SASL(saslplain.Auth{User: c.name, Pass: c.password}.AsMechanism()), kgo.SASL(proof.AsSha256Mechanism()), kgo.SASL(proof.AsSha512Mechanism()),
		} {
			wantError(t, c.name+" with "+c.password, r.client(login).Ping(r.ctx()), c.want)
		}
	}
	p := r.dial()
	p.send(&kmsg.MetadataRequest{})
	p.wantClosed()
	p = r.dial()
	wantCode(t, "Kerberos", ask[*kmsg.SASLHandshakeResponse](p, &kmsg.SASLHandshakeRequest{Mechanism: "GSSAPI"}).ErrorCode, kerr.UnsupportedSaslMechanism)
	p.wantClosed()
}

func TestTokensMayComeBare(t *testing.T) {
	r := start(t)
	r.guard("", "a")
	p := r.dial()
	_, err := p.Write(append(encodeRequest(&kmsg.SASLHandshakeRequest{Mechanism: plain}), "\x00\x00\x00\x09\x00a\x00secret"...))
	must(t, err)
	wantCode(t, "the handshake", receive[*kmsg.SASLHandshakeResponse](p, &kmsg.SASLHandshakeRequest{}).ErrorCode, nil)
	token, err := p.readFrame()
	must(t, err)
	equal(t, "the answer", len(token), 0)
	p.wantOffset("plant", numbered(-1, -1, 0, 1), 0)
}

func TestARevokedLoginEndsAtOnce(t *testing.T) {
	r := start(t)
	r.guard("", "a")
	p := r.dialAs("a")
	p.send(fetchRequest("plant", 0, time.Hour))
	r.guard("", "b")
	r.server.Recheck()
	p.wantClosed()
}

func TestAConsumerPassesOverWhatItMayNotRead(t *testing.T) {
	r := start(t)
	messages := []*router.Message{{Topic: "factory/open", Key: []byte("k")}}
	for range 2 * maxScanBytes / (100 << 10) {
		messages = append(messages, &router.Message{Topic: "factory/secret", Key: []byte("k"), Payload: make([]byte, 100<<10)})
	}
	must(t, r.Try(append(messages, messages[0])...))
	r.guard("user a\ntopic read factory/open", "a")
	records := r.poll(r.client(as("a"), kgo.ConsumeTopics("plant")), 2)
	equal(t, "the last offset", records[1].Offset, int64(len(messages)))
	var dropped uint64
	for _, c := range r.server.Clients() {
		dropped += c.Dropped
	}
	equal(t, "records counted as dropped", dropped, uint64(len(messages)-1))
	equal(t, "lost", r.lost(), fmt.Sprint("kafka consumers denied ", dropped))
	equal(t, "warnings", strings.Count(r.Log(), "passing over records\" topic=factory/secret"), 1)
}

func TestTheLogNamesWhoWasRefusedAndWhy(t *testing.T) {
	r := start(t)
	r.guard("user a\ntopic readwrite #\ntopic deny $group/g", "a")
	p := r.dialAs("a")
	wantCode(t, "joining", ask[*kmsg.JoinGroupResponse](p, joinRequest("g", "", "plant")).ErrorCode, kerr.GroupAuthorizationFailed)
	ask[*kmsg.DeleteTopicsResponse](p, &kmsg.DeleteTopicsRequest{TopicNames: []string{"plant"}})
	wantError(t, "logging in", r.client(as("stranger")).Ping(r.ctx()), kerr.SaslAuthenticationFailed)
	for _, text := range []string{"group=g client=peer account=a", "$group/g in auth.acl_file", "refused to delete a Kafka topic", "account=stranger"} {
		eventually(t, "the log to say "+text, func() bool { return strings.Contains(r.Log(), text) })
	}
}

func TestRightsGuardTopicsAndGroups(t *testing.T) {
	r := start(t)
	r.guard(`user owner
topic readwrite own/#
topic deny $stream/plant
user mes
topic read #
topic read $group/reports`, "owner", "mes")
	owner, mes, batch := r.dialAs("owner"), r.dialAs("mes"), numbered(-1, -1, 0, 1)
	owner.wantOffset("own.a", batch, 0)
	wantCode(t, "another's Topic", owner.produce("other", batch).ErrorCode, kerr.TopicAuthorizationFailed)
	wantCode(t, "a reader's batch", mes.produce("own.a", batch).ErrorCode, kerr.TopicAuthorizationFailed)
	wantCode(t, "a denied Stream", ask[*kmsg.FetchResponse](owner, fetchRequest("plant", 0, 0)).Topics[0].Partitions[0].ErrorCode, kerr.TopicAuthorizationFailed)
	equal(t, "topics listed", len(ask[*kmsg.MetadataResponse](owner, &kmsg.MetadataRequest{}).Topics), 1)
	_, err := r.admin(as("mes")).CreateTopic(r.ctx(), 1, 1, nil, "new")
	wantError(t, "a reader's topic", err, kerr.TopicAuthorizationFailed)
	wantCode(t, "a reader's deletion", ask[*kmsg.DeleteTopicsResponse](mes, &kmsg.DeleteTopicsRequest{TopicNames: []string{"own.a"}}).Topics[0].ErrorCode, kerr.TopicAuthorizationFailed)

	join := func(p *peer, group, topic string) int16 {
		return ask[*kmsg.JoinGroupResponse](p, joinRequest(group, "", topic)).ErrorCode
	}
	wantCode(t, "a granted group", join(mes, "reports", "plant"), nil)
	wantCode(t, "a group on its own topic", join(owner, "mine", "own.a"), nil)
	wantCode(t, "any other group", join(mes, "other", "plant"), kerr.GroupAuthorizationFailed)
	wantCode(t, "a way in by its own topic", join(owner, "reports", "own.a"), kerr.GroupAuthorizationFailed)
	wantCode(t, "a commit", mes.commit("other", "", -1, "plant", 0, ""), kerr.GroupAuthorizationFailed)
	equal(t, "groups listed", len(ask[*kmsg.ListGroupsResponse](owner, &kmsg.ListGroupsRequest{}).Groups), 1)
	wantCode(t, "describing", ask[*kmsg.DescribeGroupsResponse](owner, &kmsg.DescribeGroupsRequest{Groups: []string{"reports"}}).Groups[0].ErrorCode, kerr.GroupAuthorizationFailed)
}

func TestOnlyTheGatewayWritesToItsLedger(t *testing.T) {
	r := start(t)
	r.AddStream(stream.Options{Name: "ledger", Essential: true, Internal: true})
	wantCode(t, "producing", r.dial().produce("ledger", numbered(-1, -1, 0, 1)).ErrorCode, kerr.TopicAuthorizationFailed)
}

func TestNamespacesNeverCross(t *testing.T) {
	r := start(t)
	other := r.AddNamespace("other")
	must(t, other.SetStreams(nil, limits))
	r.gate.Add(other.Namespace)
	policy := *r.guard("", "a", "b")
	policy.Accounts = map[string]access.Account{"b": {Namespace: "other"}}
	r.gate.SetPolicy(&policy)
	for _, account := range []string{"a", "b"} {
		p := r.dialAs(account)
		p.wantOffset("factory.x", numbered(7, 0, 0, 1), 0)
		equal(t, "members", len(ask[*kmsg.JoinGroupResponse](p, joinRequest("g", "", "factory.x")).Members), 1)
		records := ask[*kmsg.FetchResponse](p, fetchRequest("factory.x", 0, 0)).Topics[0].Partitions[0].RecordBatches
		equal(t, "it is the other's", strings.Contains(string(records), "line-1/other/"), account == "b")
	}
	equal(t, "records", fmt.Sprint(r.count("plant"), len(r.Stored(other.Stream("factory.x")))), "1 1")
}

// It would take partitions from the other members, and commit past records that nobody was given.
func TestAnAccountThatMayReadNoneOfAStreamIsRefused(t *testing.T) {
	r := start(t)
	r.guard(`pattern read $group/g
user blind
topic read office/#
topic write factory/#
user denied
topic read #
topic deny factory/#
topic deny plant
user partial
topic read +/open
user routed
topic read $stream/plant`, "blind", "denied", "partial", "routed")
	for _, c := range []struct {
		account     string
		topic, join error
	}{
		{"blind", kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed},
		{"denied", kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed},
		{"routed", nil, nil},
		{"partial", nil, nil},
	} {
		p := r.dialAs(c.account)
		wantCode(t, c.account+" commits", p.commit("g", "", -1, "plant", 0, ""), c.topic)
		wantCode(t, c.account+" fetches", ask[*kmsg.FetchResponse](p, fetchRequest("plant", 0, 0)).Topics[0].Partitions[0].ErrorCode, c.topic)
		equal(t, "it is listed for "+c.account, len(ask[*kmsg.MetadataResponse](p, &kmsg.MetadataRequest{}).Topics) == 1, c.topic == nil)
		f, err := replay.Read(r.ctx(), r.Handle(c.account), "plant", "", feed.Start{Group: "g"}, feed.Options{})
		equal(t, c.account+" is refused by other protocols", errors.Is(err, access.ErrDenied), c.topic != nil)
		if err == nil {
			f.Close()
		}
		if c.account != "routed" { // a second member would wait for the first
			wantCode(t, c.account+" joins", ask[*kmsg.JoinGroupResponse](p, joinRequest("g", "", "plant")).ErrorCode, c.join)
		}
	}
}
