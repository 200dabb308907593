package session_test

import (
	"strconv"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/session"
)

// withholdAll reads as a client with no rights, until the rest waits behind what is withheld.
func (c *client) withholdAll() (withheld int) {
	c.rig.t.Helper()
	c.rig.Until("the Session is blocked", func() bool {
		for more := true; more; {
			var err error
			more, err = c.Read(50, func(*session.Stored) session.Verdict { return session.Withheld })
			must(c.rig.t, err)
		}
		blocked := c.rig.store.List(func(i session.Info) bool { withheld = i.Withheld; return i.Blocked })
		return len(blocked) == 1
	})
	return withheld
}

func (r *rig) sendSmall(name string, numbers []int) {
	r.t.Helper()
	var batch []*router.Message
	for _, n := range numbers {
		batch = append(batch, &router.Message{Topic: name, Payload: []byte(strconv.Itoa(n))})
	}
	must(r.t, r.Try(batch...))
}

func TestMoreThanCanBeWithheldWaitsInOrder(t *testing.T) {
	r := start(t, "")
	c := r.attach("", "id", "a")
	r.sendSmall("a", count(0, 1100))
	if withheld := c.withholdAll(); withheld != 1024 {
		t.Errorf("%d are withheld", withheld)
	}
	c.Reconsider()
	wantNumbers(t, c.readTo(99), count(0, 100))

	c.Reconsider()
	r.sendSmall("a", count(1100, 1199))
	c.withholdAll()
	c.leave()
	r.send("a", 1199) // whose sync takes along what leaving stored
	r = r.afterCut(1)
	wantNumbers(t, r.attach("", "id").readTo(1199), count(100, 1200))
}

func TestDiscardingLetsTheRestThroughAndCountsEachDrop(t *testing.T) {
	r := start(t, "")
	c := r.attach("", "id", "+")
	r.sendSmall("denied", count(0, 1100))
	r.send("allowed", 0)
	c.withholdAll()
	_, err := r.store.DiscardWithheld("id")
	must(t, err)
	r.Until("the allowed message is read", func() (read bool) {
		_, err := c.Read(2000, func(m *session.Stored) session.Verdict {
			read = m.Topic == "allowed"
			if read {
				return session.Skipped
			}
			return session.Withheld
		})
		must(t, err)
		return read
	})
	if stats := r.store.Stats(); stats.Dropped != 1100 || stats.Waiting != 0 {
		t.Errorf("%+v", stats)
	}
}

// A slowClaimant does something while its claim is being decided, and may take nothing over.
type slowClaimant struct {
	session.Claimant
	meanwhile func()
}

func (c slowClaimant) MayTakeOver(_, _, _ string) bool {
	c.meanwhile()
	return false
}

// A claim may wait for a slow disk, which is when status is needed most.
func TestListDoesNotWaitForAClaim(t *testing.T) {
	r := start(t, "")
	r.attach("one", "id", "a").leave()
	listed := make(chan int, 1)
	_ = session.CheckClientID(slowClaimant{access.NewHandle(r.Namespace, "two", "id"), func() {
		go func() { listed <- len(r.store.List(func(session.Info) bool { return true })) }()
		r.Until("the Sessions are listed", func() bool { return len(listed) > 0 })
	}})
	if n := <-listed; n != 1 {
		t.Errorf("%d Sessions are listed", n)
	}
}
