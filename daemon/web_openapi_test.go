package daemon

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3gen"

	"github.com/sluice-mq/sluice/daemon/admin"
)

var updateOpenAPI = flag.Bool("update", false, "write admin/openapi.json and its packed copy afresh")

// summaries has a line for each route, by its path below /api/v1/.
var summaries = map[string]string{
	"status":                 "The gateway's condition. Counts run from the daemon's start, but for the losses.",
	"losses":                 "What was refused, lost or set aside, by place and cause, and the stretches in which more may be uncounted.",
	"losses/ack":             "Mark the given counts as seen, which ends their problem and keeps them.",
	"history":                "Rates a second and the backlog, every 10 s over the last hour.",
	"clients":                "Who is connected, and then how each recent connection ended.",
	"sessions":               "Each MQTT session, with its account and what waits for it.",
	"sessions/hand-over":     "Give MQTT sessions to another account, by client id or all of one account's.",
	"sessions/discard":       "Drop the messages of a session that its account may no longer read.",
	"routes":                 "Each route's counts, and why it is held up or last made a dead letter.",
	"explain":                "Where a Topic would go, and whether an account may send it.",
	"engine":                 "Why a config that gave a stream, queue, table or retained (the kind) this engine would be refused, if it would.",
	"removals":               "The unsent or unacknowledged messages that a config with these settings would delete. It changes nothing.",
	"streams/release":        "Stop keeping a Stream's records for a reader that has left the config.",
	"reload":                 "Apply the config file. A bad one leaves the running config in force.",
	"doctor":                 "Test each uplink step by step, time the disk, and give the outlook.",
	"modbus/read":            "Read a Modbus source's points once, or a range of addresses on its line.",
	"publish":                "Send a message, and wait until it is on flash.",
	"tap":                    "Live messages that match a filter, until the caller hangs up.",
	"streams/messages":       "A Stream's records, from an offset, a time (since) or a count back from the end (last).",
	"streams/lookup":         "A Stream's records that have a key, a tag or both, newest first.",
	"streams/reindex":        "Discard a Stream's index, and build it again in the background.",
	"streams/delete":         "Delete the records of a Stream that is no longer in the config.",
	"streams/migrate":        "Start to move a Stream to another engine. The status shows how far it is.",
	"queues/migrate":         "Start to move a Queue to another engine.",
	"queues/messages":        "A Queue's messages, without consuming them.",
	"queues/purge":           "Remove a Queue's waiting messages.",
	"queues/delete":          "Delete a Queue and its messages.",
	"queues/requeue":         "Send a Queue's dead letters back to where they came from.",
	"tables/rows":            "A Table's rows or, with no name, the retained messages.",
	"groups/move":            "Put a consumer group at a place in its Stream.",
	"groups/delete":          "Delete a consumer group.",
	"uplinks/holdings":       "What an uplink has yet to send, and its gaps, as an audit needs them.",
	"uplinks/resend":         "Send records to Kafka again.",
	"uplinks/aside":          "The records of a forward that Kafka, or a bridge's remote, refused.",
	"uplinks/resend/dismiss": "End the report of records that a new topic or cluster may lack.",
	"uplinks/resend/holes":   "Send just the records that an audit found missing from one Shard.",
	"uplinks/aside/retry":    "Send the records that are set aside again.",
	"uplinks/aside/discard":  "Delete the records that are set aside.",
}

// startServing starts a daemon that has one Destination of each kind.
func startServing(t *testing.T) *Daemon {
	t.Helper()
	file := filepath.Join(t.TempDir(), "sluice.toml")
	err := os.WriteFile(file, []byte(`gateway = {id = "g", data_dir = "data"}
mqtt.listen = []
streams.s.filters = ["#"]
streams.s.index_keys = true
queues.q.filters = ["#"]
routes.r = {from = ["in"], to = "out"}
tables.t.filters = ["#"]`), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	d, err := Start(file, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Stop() })
	return d
}

func schemaOf(t *testing.T, of reflect.Type) *openapi3.Schema {
	t.Helper()
	if of.Kind() == reflect.Pointer {
		of = of.Elem()
	}
	ref, err := openapi3gen.NewSchemaRefForValue(reflect.Zero(of).Interface(), nil,
		openapi3gen.SchemaCustomizer(func(_ string, of reflect.Type, _ reflect.StructTag, s *openapi3.Schema) error {
			switch of.Kind() {
			case reflect.Slice, reflect.Map:
				s.Nullable = true
			case reflect.Array: // only a header's name and value are one
				*s = *openapi3.NewArraySchema().WithItems(openapi3.NewStringSchema()).WithMinItems(int64(of.Len())).WithMaxItems(int64(of.Len()))
			case reflect.Uint64:
				s.Format, s.Max = "int64", nil
			case reflect.Struct:
				if s.Type == nil {
					s.Type = &openapi3.Types{openapi3.TypeObject}
				}
			}
			return nil
		}))
	if err != nil {
		t.Fatal(err)
	}
	return ref.Value
}

func describe(t *testing.T, routes []admin.Route) *openapi3.T {
	failure := openapi3.NewResponse().WithDescription("404 for a thing that is not there, 401, 403 or 429 for a refused caller, 503 for what may succeed later, and 400 for the rest.").
		WithJSONSchema(openapi3.NewObjectSchema().WithProperty("error", openapi3.NewStringSchema()))
	message := schemaOf(t, reflect.TypeFor[admin.Message]())
	doc := &openapi3.T{
		OpenAPI: "3.0.3", Info: &openapi3.Info{Title: "Sluice", Version: "1"},
		Security: openapi3.SecurityRequirements{{"admin": {}}, {}},
		Components: &openapi3.Components{
			Schemas:   openapi3.Schemas{"Message": message.NewRef()},
			Responses: openapi3.ResponseBodies{"Failure": {Value: failure}},
			SecuritySchemes: openapi3.SecuritySchemes{"admin": {
				Value: openapi3.NewSecurityScheme().WithType("http").WithScheme("basic").WithDescription("An admin account. A loopback listener needs none."),
			}},
		},
	}
	for _, route := range routes {
		method, path, _ := strings.Cut(route.Pattern, " ")
		name := strings.TrimPrefix(path, "/api/v1/")
		op := &openapi3.Operation{OperationID: strings.ReplaceAll(name, "/", "_"), Summary: summaries[name]}
		if op.Summary == "" {
			t.Errorf("%s has no line in summaries", path)
		}
		in := schemaOf(t, route.In)
		if method == http.MethodGet {
			for _, key := range slices.Sorted(maps.Keys(in.Properties)) {
				in.Properties[key].Value.Nullable = false
				op.AddParameter(openapi3.NewQueryParameter(key).WithSchema(in.Properties[key].Value))
			}
		} else if len(in.Properties) > 0 {
			op.RequestBody = &openapi3.RequestBodyRef{Value: openapi3.NewRequestBody().WithRequired(true).WithJSONSchema(in.WithoutAdditionalProperties())}
		}
		out := schemaOf(t, route.Out).NewRef()
		if route.Out == reflect.TypeFor[admin.Message]() {
			out.Ref = "#/components/schemas/Message"
		}
		done := openapi3.NewResponse().WithDescription("Done.").WithJSONSchemaRef(out)
		if route.Lines {
			done.WithDescription("One object a line.").WithContent(openapi3.NewContentWithSchemaRef(out, []string{"application/x-ndjson"}))
		}
		op.Responses = openapi3.NewResponses(openapi3.WithName("200", done))
		op.Responses.Set("default", &openapi3.ResponseRef{Ref: "#/components/responses/Failure"})
		doc.AddOperation(path, method, op)
	}
	return doc
}

func (d *Daemon) answer(t *testing.T, method, target, body string) []byte {
	t.Helper()
	w := httptest.NewRecorder()
	d.api.ServeHTTP(w, httptest.NewRequest(method, target, strings.NewReader(body)))
	if w.Code != http.StatusOK {
		t.Fatalf("%s: %d %s", target, w.Code, w.Body)
	}
	return w.Body.Bytes()
}

func TestOpenAPIFileIsInStep(t *testing.T) {
	d := startServing(t)
	want, err := json.MarshalIndent(describe(t, d.api.Routes), "", " ")
	want = append(want, '\n')
	if err == nil && *updateOpenAPI {
		err = writeOpenAPI(want)
	}
	if err != nil {
		t.Fatal(err)
	}
	file, err := os.ReadFile("admin/openapi.json")
	if err != nil {
		t.Fatal(err)
	}
	served := d.answer(t, "GET", admin.OpenAPIPath, "")
	if !*updateOpenAPI && (!bytes.Equal(file, want) || !bytes.Equal(served, want)) {
		t.Error("a route or a type has changed; run: go test ./daemon -run OpenAPIFile -update")
	}
}

// writeOpenAPI writes the file in which changes are reviewed, and the one that is embedded.
func writeOpenAPI(text []byte) error {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := packer.Write(text)
	if err := errors.Join(err, packer.Close()); err != nil {
		return err
	}
	return errors.Join(os.WriteFile("admin/openapi.json", text, 0o644), os.WriteFile("admin/openapi.json.gz", packed.Bytes(), 0o644))
}

func TestAnswersFitTheOpenAPIFile(t *testing.T) {
	d := startServing(t)
	doc, err := openapi3.NewLoader().LoadFromData(d.answer(t, "GET", admin.OpenAPIPath, ""))
	if err == nil {
		err = doc.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, call := range [][3]string{
		{"POST", "publish", `{"topic": "a", "payload_base64": "/w==", "headers": [["unit", "bar"]], "key": "k"}`},
		{"GET", "status"}, {"GET", "history"}, {"GET", "clients"}, {"GET", "explain?topic=a"}, {"POST", "reload"},
		{"GET", "streams/messages?name=s&last=1"}, {"GET", "queues/messages?name=q"}, {"GET", "tables/rows?name=t"},
		{"GET", "streams/lookup?name=s&key=k"}, {"POST", "streams/reindex", `{"name": "s"}`},
		{"POST", "queues/purge", `{"name": "q"}`},
	} {
		path, _, _ := strings.Cut(call[1], "?")
		var got any
		err := json.Unmarshal(d.answer(t, call[0], "/api/v1/"+call[1], call[2]), &got)
		for _, content := range doc.Paths.Value("/api/v1/" + path).GetOperation(call[0]).Responses.Status(200).Value.Content {
			closeSchema(content.Schema)
			if err == nil {
				err = content.Schema.Value.VisitJSON(got)
			}
		}
		if err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

// closeSchema makes a field that is not described a failure.
func closeSchema(s *openapi3.SchemaRef) {
	if s == nil {
		return
	}
	closeSchema(s.Value.Items)
	for _, field := range s.Value.Properties {
		s.Value.WithoutAdditionalProperties()
		closeSchema(field)
	}
}
