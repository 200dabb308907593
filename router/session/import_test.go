package session_test

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/session"
)

func TestAnImportJoinsNoSessionOfAnotherAccount(t *testing.T) {
	r := start(t, "")
	mes, erp := session.Owner{Account: "mes"}, session.Owner{Account: "erp"}
	maybeMes, maybeErp := session.Owner{Name: "mes", Presumed: true}, session.Owner{Name: "erp", Presumed: true}
	for id, c := range map[string]struct {
		here, there session.Owner
		want        error
	}{
		"two accounts":           {mes, erp, session.ErrOwned},
		"another presumed there": {mes, maybeErp, session.ErrOwned},
		"another presumed here":  {maybeMes, erp, session.ErrOwned},
		"presumed there":         {mes, maybeMes, nil},
		"presumed here":          {maybeMes, mes, nil},
		"both may be anonymous":  {maybeMes, maybeErp, nil},
		"anonymous here":         {session.Owner{}, mes, nil},
	} {
		_, err := r.store.Import(id, c.here, time.Hour, 1)
		must(t, err)
		if _, err := r.store.Join(id, c.there, time.Hour, 0); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", id, err, c.want)
		}
	}
}

func TestAnImportLendsNoAccountToAnAnonymousWill(t *testing.T) {
	r := start(t, "")
	s, _, err := r.store.Attach(t.Context(), r.Handle(""), session.Claim{ID: "plc", Expiry: time.Hour, Client: new(client), Will: []byte("gone"), WillDelay: time.Hour})
	must(t, err)
	s.Detach(session.Disconnect{Expiry: time.Hour, Will: func() {}, WillDelay: time.Hour})
	_, err = r.store.Join("plc", session.Owner{Account: "mes"}, time.Hour, 0)
	must(t, err)
	must(t, r.store.SyncImported())
	k, err := accesstest.Start(t, accesstest.Options{Dir: r.Cut(1)}).OpenSessions(session.Options{
		Revive: func(account, _ string, _, _ []byte) session.Will {
			t.Errorf("the will is revived with the rights of %q", account)
			return nil
		},
	})
	must(t, err)
	k.Start()
	defer k.Close()
	if owner, _ := k.Owner("plc"); owner.Account != "mes" {
		t.Errorf("the session is %+v's", owner)
	}
}
