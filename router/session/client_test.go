package session_test

import (
	"testing"

	"github.com/sluice-mq/sluice/router/session"
)

func TestHandOverCommandIsSafeToPaste(t *testing.T) {
	if got := session.RemedyForOwnedID("-x'; $(reboot) a", "a b"); got != `run: sluice sessions hand-over --to='a b' -- '-x'\''; $(reboot) a'` {
		t.Error(got)
	}
}
