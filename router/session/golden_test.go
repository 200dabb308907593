package session

import (
	"encoding/hex"
	"encoding/json"
	"reflect"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

func TestStoredFormOfALetter(t *testing.T) {
	grant := subscription.Grant{QoS: router.ExactlyOnce, Retain: true, IDs: []uint32{42, 300}}
	label := appendRecipient(appendRecipient(nil, 1, &subscription.Grant{QoS: router.AtLeastOnce}), 200, &grant)
	stored := append(uvarint.AppendSized([]byte{0x09}, label), 0xee)
	if got := hex.EncodeToString(stored); got != "09"+"08"+"0101"+"c801162aac02"+"ee" {
		t.Fatalf("got %s", got)
	}
	var got subscription.Grant
	l := readEntry(&wal.Record{Data: stored}, true)
	if l.seq != 9 || l.grantFor(2, &got) || !l.grantFor(200, &got) || !reflect.DeepEqual(got, grant) || len(l.message) != 1 {
		t.Errorf("read back %+v with %+v", l, got)
	}
}

func TestStoredFormOfProgress(t *testing.T) {
	p := progress{version: 7, sent: 300, maybeSent: 2, open: []uint64{290, 299}, released: []uint16{513}}
	if got := hex.EncodeToString(p.encode()); got != "07"+"ac02"+"02"+"020a01"+"8104" {
		t.Fatalf("got %s", got)
	}
	if got := decodeProgress(p.encode()); !reflect.DeepEqual(got, p) {
		t.Errorf("read back %+v", got)
	}
}

func TestStoredFormOfDefinitions(t *testing.T) {
	options := subscription.Options{Filter: "a/#", Group: "g", QoS: router.AtLeastOnce, ID: 4, NoLocal: true, KeepRetain: true}
	for want, value := range map[string]any{
		`{"id":"plc","account":"line","expiry":5,"left":6,"note":"AA==","will":"Ag==","will_delay":7}`:         record{"plc", "line", 5, 6, []byte{0}, []byte{2}, 7, nil, "", "", false, 0, false},
		`{"id":"plc","expiry":5,"login":{"loopback":true},"name":"line","reserved":true}`:                      record{ID: "plc", Expiry: 5, Login: []byte(`{"loopback":true}`), Name: "line", Reserved: true},
		`{"filter":"a/#","group":"g","assurance":1,"id":4,"no_local":true,"keep_retain":true,"detail":"AQ=="}`: Subscription{"name", options, []byte{1}},
	} {
		if got, _ := json.Marshal(value); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	var r receipts
	r.restore("1", []byte{0x02, 0x80})
	if r.count != 2 || !r.has(257) || !r.has(271) {
		t.Errorf("receipts read back as %+v", r)
	}
}
