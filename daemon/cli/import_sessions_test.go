//go:build !core

package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb/dbtest"
)

func subscribedTo(id string, filters ...string) dbtest.Client {
	c := dbtest.Client{ID: id}
	for _, filter := range filters {
		c.Subscriptions = append(c.Subscriptions, dbtest.Subscription{Filter: filter, QoS: 1})
	}
	return c
}

// A device that is told that its session is present does not subscribe again.
func TestASessionIsImportedWithAllItsSubscriptionsOrNotAtAll(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	f := dbtest.File{Clients: []dbtest.Client{
		subscribedTo("oldest", "a"), subscribedTo("older", "a"), subscribedTo("wide", "a", "b", "c"), subscribedTo("newest", "a", "b"),
	}}
	sluice(t, "import", "-c", writeConfig(t, dir, testConfig), "--mosquitto-db", saveDB(t, dir, f)).expect(t, 0)
	config := writeConfig(t, dir, testConfig+"\n[mqtt.sessions]\nmax_count = 2\nmax_subscriptions = 2")
	_, stop := start(t, config)
	stop().expect(t, 0, "sessions=2 subscriptions=3", `wide\": its session and 3 subscriptions: over a limit`)
	start(t, config)
	awaitSessions(t, config, "newest//0 older//0")
}

func TestImportSaysHowMuchMemoryManySessionsNeed(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var f dbtest.File
	for i := range 30_000 {
		f.Clients = append(f.Clients, subscribedTo(fmt.Sprint(i), "a"))
	}
	config := writeConfig(t, dir, testConfig+"\n[mqtt.sessions]\nmax_count = 30000")
	sluice(t, "import", "-c", config, "--mosquitto-db", saveDB(t, dir, f)).expect(t, 0, "need a memory limit of about 128 MiB")
}

func TestASessionWithNoPortKeepsWhatItsAccountMayRead(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	hash := "$6$c2FsdHNhbHRzYWx0$" + strings.Repeat("A", 86) + "=="
	for name, text := range map[string]string{"passwd": "mes:" + hash, "acl": "topic read orders/public"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text+"\n"), 0o600))
	}
	config := writeConfig(t, dir, testConfig+`
[mqtt.listeners.office]
listen = ["tcp://127.0.0.2:0"]
password_file = "passwd"
acl_file = "off"
allow_anonymous = false
[auth]
acl_file = "acl"`)
	mes := subscribedTo("mes-1", "orders/#")
	mes.User = "mes"
	sluice(t, "import", "-c", config, "--mosquitto-db", saveDB(t, dir, dbtest.File{Clients: []dbtest.Client{mes}})).expect(t, 0)
	for waiting := 1; waiting <= 2; waiting++ {
		_, stop := start(t, config)
		sluice(t, "pub", "-c", config, "orders/private", "bolts").expect(t, 0)
		awaitSessions(t, config, fmt.Sprint("mes-1//", waiting))
		stop()
	}
}

func TestAClockThatIsBehindDoesNotPutOffAnExpiry(t *testing.T) {
	t.Parallel()
	dir, saved := t.TempDir(), time.Now().AddDate(1, 0, 0)
	f := savedState("on", 1)
	f.Messages[0].ExpiresAt, f.Messages[1].ExpiresAt = saved.Unix()-60, saved.Unix()+1
	config, db := writeConfig(t, dir, testConfig), saveDB(t, dir, f)
	must(t, os.Chtimes(db, saved, saved))
	sluice(t, "import", "-c", config, "--mosquitto-db", db).expect(t, 0, `1 retained message, such as "factory/state": expired`, "1 waiting message")
}
