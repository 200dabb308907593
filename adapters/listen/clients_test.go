package listen

import "testing"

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
