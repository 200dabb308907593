package changeover

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb"
	"github.com/sluice-mq/sluice/daemon/config"
)

const plantConfig = `
gateway = { id = "line-1", data_dir = "data" }
namespaces.packing = {}
[mqtt.listeners]
open = { listen = ["tcp://127.0.0.1:1001"], acl_file = "acl", trust_user_names = true }
line = { listen = ["tcp://127.0.0.1:1002"], acl_file = "acl", mount_point = "line/", namespace = "packing" }
office = { listen = ["tcp://127.0.0.1:1003"], password_file = "passwd", allow_anonymous = false }
mixed = { listen = ["tcp://127.0.0.1:1004"], password_file = "passwd", acl_file = "acl" }
`

func TestWhoseASessionIs(t *testing.T) {
	dir := t.TempDir()
	const hash = "$6$c2FsdHNhbHRzYWx0$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=="
	for name, text := range map[string]string{"passwd": "mes:" + hash, "acl": "topic read public/#\ntopic read line/#\nuser mes\ntopic read orders/#"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c, err := config.LoadText(filepath.Join(dir, "sluice.toml"), plantConfig)
	if err != nil {
		t.Fatal(err)
	}
	o := newOwners(c, []Listener{{Port: 2003, Name: "office"}, {Port: 2005, LeftOut: true}})
	type client = mosquittodb.Client
	for _, test := range []struct {
		client       client
		filter, want string
	}{
		{client{Port: 1001, User: "mes"}, "orders/#", "{{ mes open false} default}"},
		{client{Port: 1003, User: "mes"}, "orders/#", "{{mes  office false} default}"},
		{client{Port: 1004, User: "mes"}, "public/#", "{{mes  mixed false} default}"},
		{client{Port: 2003, User: "mes"}, "orders/#", "{{mes  office false} default}"},
		{client{Port: 1003, User: "deleted"}, "orders/#", notAdmitted.text},
		{client{Port: 1003}, "orders/#", notAdmitted.text},
		{client{Port: 2005}, "public/#", listenerLeftOut.text},
		// With no port, the filters tell whose rights it has, and it shuts nobody out.
		{client{}, "line/#", "{{  line false} packing}"},
		{client{User: "mes"}, "salaries/#", "{{ mes office true} default}"},
		{client{User: "mes"}, "#", "{{ mes office true} default}"},
		{client{User: "mes"}, "orders/#", "{{ mes open false} default}"},
		{client{User: "mes", Port: 1001, PortInDoubt: true}, "salaries/#", "{{ mes office true} default}"},
		// Nor does a name that may be the last client's.
		{client{Port: 1004, User: "mes", UserInDoubt: true}, "public/#", "{{ mes mixed false} default}"},
		{client{Port: 1004, User: "mes", UserInDoubt: true}, "orders/#", "{{ mes mixed true} default}"},
		{client{Port: 1001, User: "mes", UserInDoubt: true}, "public/#", "{{  open false} default}"},
	} {
		h, why := o.homeOf(test.client, []string{test.filter})
		got := fmt.Sprint(h)
		if why != nil {
			got = why.text
		}
		if got != test.want {
			t.Errorf("%+v with %s: got %s, want %s", test.client, test.filter, got, test.want)
		}
	}
}
