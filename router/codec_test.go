package router_test

import (
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func encode(m *router.Message) []byte { return append(m.AppendHead(nil), m.Payload...) }

var whole = router.Message{
	Topic: "a/b", Key: []byte("k"), Tags: []string{"t"}, Headers: []router.Header{{"h", "v"}}, Payload: []byte("payload"),
	ContentType: "c", ReplyTo: "r", Correlation: []byte("o"), Text: true, QoS: router.AtLeastOnce, Retain: true,
	Expires: 258, Arrived: 1, Account: "u", Sender: "s",
}

const wholeBytes = "\x0d\x02\x01\x03a/b\x02\x01k\x03\x01t\x04\x01h\x05\x01v\x06\x01c\x07\x01r\x08\x01o" +
	"\x09\x08\x02\x01\x00\x00\x00\x00\x00\x00\x0a\x01u\x0b\x01s\x00payload"

func TestMessageBytesAreFormat1(t *testing.T) {
	if got := string(encode(&whole)); got != wholeBytes {
		t.Errorf("got %q", got)
	}
}

func TestNullsAndTheSendersTimeAreFieldsOfFormat1(t *testing.T) {
	m := router.Message{
		Topic: "a", Headers: []router.Header{{"h", ""}}, NullHeaders: []int{0}, NullKey: true, NullPayload: true, Created: 258, HasCreated: true,
	}
	const want = "\x00\x00\x01\x01a\x04\x01h\x05\x00\x0f\x00\x0c\x08\x02\x01\x00\x00\x00\x00\x00\x00\x0d\x00\x0e\x00\x00"
	if got := string(encode(&m)); got != want {
		t.Errorf("got %q", got)
	}
}

func TestUnknownFieldIsSkipped(t *testing.T) {
	var m router.Message
	if err := m.Decode([]byte(wholeBytes[:2] + "\x7f\x03new" + wholeBytes[2:])); err != nil || !reflect.DeepEqual(m, whole) {
		t.Errorf("got %+v, %v", m, err)
	}
}

func TestEveryFieldSurvivesStorage(t *testing.T) {
	shardtest.Check(t, func(t *rapid.T) {
		want := rapid.Make[router.Message]().Draw(t, "message")
		want.QoS %= 3
		want.HasCreated, want.NullHeaders = want.HasCreated || want.Created != 0, nil
		for i := range want.Headers {
			if rapid.Bool().Draw(t, "null") {
				want.NullHeaders = append(want.NullHeaders, i)
			}
		}
		if rapid.Bool().Draw(t, "keyless") {
			want.Key = nil
		}
		var got router.Message
		if err := got.Decode(encode(&want)); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" || (got.Key == nil) != (want.Key == nil) {
			t.Fatalf("key %#v came back as %#v\n%s", want.Key, got.Key, diff)
		}
	})
}

func FuzzDecode(f *testing.F) {
	for i := range len(wholeBytes) + 1 {
		f.Add([]byte(wholeBytes[:i]))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second router.Message
		if first.Decode(data) != nil {
			return
		}
		if err := second.Decode(encode(&first)); err != nil || !cmp.Equal(first, second, cmpopts.EquateEmpty()) {
			t.Fatalf("%+v came back as %+v, %v", first, second, err)
		}
	})
}

func TestClientsSetKeyAndTagsButNoOtherReservedHeader(t *testing.T) {
	var got router.Message
	for _, h := range []router.Header{{"b", "1"}, {"sluice-key", ""}, {"sluice-tag", "x"}, {"Sluice-ID", "forged"}, {"sluice-tag", "y"}, {"a", "2"}} {
		got.AddHeader(h.Name, h.Value)
	}
	want := router.Message{Key: []byte{}, Tags: []string{"x", "y"}, Headers: []router.Header{{"b", "1"}, {"a", "2"}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
