package session

import (
	"reflect"
	"testing"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/subscription"
)

func TestEachStoredSubscriptionIsDecodedWhateverCameBeforeIt(t *testing.T) {
	all := []Subscription{
		{Name: "a", Options: subscription.Options{Filter: "a", QoS: 1}},
		{Name: "a/b", Options: subscription.Options{Filter: "a/b", QoS: 1}},
		{Name: "a", Options: subscription.Options{Filter: "a", QoS: 2, ID: 7, NoLocal: true}},
		{Name: "a", Options: subscription.Options{Filter: "a"}},
		{Name: `a\`, Options: subscription.Options{Filter: `a\`, QoS: 1}},
		{Name: `a"<`, Options: subscription.Options{Filter: `a"<`, QoS: 1}},
		{Name: "$share/g/a", Options: subscription.Options{Filter: "a", Group: "g", QoS: 1}},
		{Name: "$queue/q", Options: subscription.Options{QoS: 1}, Detail: []byte("{}")},
	}
	for _, before := range all {
		for _, want := range all {
			var d subscriptionDecoder
			_, _ = d.decode(before.Name, control.SetJSON("", before).Value)
			if got, err := d.decode(want.Name, control.SetJSON("", want).Value); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("after %+v, %+v came back as %+v (%v)", before, want, got, err)
			}
		}
	}
}
