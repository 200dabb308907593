package listen

import (
	"fmt"
	"slices"
	"testing"
)

func TestHistoryTellsApartClientsThatShareAnID(t *testing.T) {
	for shared, want := range map[bool]int{false: 1, true: 3} {
		s := &Server{protocol: Protocol{SharedIDs: shared}}
		for _, c := range []Client{{Address: "[::1]:1"}, {Address: "[::1]:2"}, {Address: "[::2]:1"}, {Address: "[::1]:3", Account: "mes"}} {
			c.ID = "rdkafka"
			s.remember(c, "gone")
		}
		if got := len(s.departed); got != want {
			t.Errorf("with SharedIDs=%t it has %d clients, want %d", shared, got, want)
		}
	}
}

func TestScannersAndFlappingDevicesPushOutNobodysReason(t *testing.T) {
	s := new(Server)
	kept := []Client{
		{ID: "press", Namespace: "default", Address: "10.0.0.1:1"},
		{ID: "oven", Address: "10.0.0.2:1", ConnectionRefused: true},
		{Address: "10.0.0.3:1", ConnectionRefused: true},
		{Address: "10.0.0.3:2", ConnectionRefused: true, Certificate: "robot"},
	}
	for _, c := range kept {
		s.remember(c, "kept")
	}
	count := func() (n int) {
		return len(slices.DeleteFunc(s.Clients(), func(c Client) bool { return c.Reason != "kept" }))
	}
	for i := range 2 * maxDeparted {
		port := fmt.Sprint(":", i)
		s.remember(Client{Address: "10.0.9.1" + port, ConnectionRefused: true}, "a scanner")
		s.remember(Client{Address: "10.0.9.2" + port, ConnectionRefused: true, Certificate: port}, "a new certificate each time")
		s.remember(Client{Address: "10.0.0.1" + port, ConnectionRefused: true, ID: port}, "a new id each time, beside press")
		s.remember(Client{Address: "10.0.9.3" + port, ID: "auto" + port}, "admitted with a new id each time")
	}
	if got := count(); got != len(kept) || len(s.departed) != maxDeparted || len(s.unnamed) != maxUnnamed {
		t.Errorf("it kept %d of %d, in lists of %d and %d", got, len(kept), len(s.departed), len(s.unnamed))
	}
	for i := range 2 * maxDeparted {
		s.remember(Client{Address: fmt.Sprintf("[fe80::%x]:1", i), ConnectionRefused: true}, "a scanner with many addresses")
	}
	if got := count(); got != 2 || len(s.unnamed) != maxUnnamed {
		t.Errorf("it kept %d of the 2 that gave an id, and has %d that gave none", got, len(s.unnamed))
	}
}
