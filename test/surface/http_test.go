package surface

import (
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
)

// request notes the status of an answer, and returns its body.
func (g *gateway) request(method, path, body string) string {
	g.Helper()
	request, err := http.NewRequestWithContext(g.Context(), method, "http://"+g.addr["HTTP"]+path, strings.NewReader(body))
	must(g.T, err)
	response, err := http.DefaultClient.Do(request)
	must(g.T, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(g.T, err)
	g.api.add("%s %s: status %d", method, path, response.StatusCode)
	if response.StatusCode != http.StatusOK {
		g.api.addJSON("a failure", string(text))
	}
	return string(text)
}

// useHTTP reads the routes from the API's own description, which the daemon's tests hold to its handlers.
func useHTTP(g *gateway) {
	g.request("GET", "/", "")
	g.request("GET", "/healthz", "")
	g.request("GET", "/api/v1/queues/messages?name=none", "")
	g.request("GET", "/api/v1/status?unknown=1", "")
	g.request("POST", "/api/v1/status", "")
	g.request("POST", "/api/v1/publish", `{"topic": "a", "payload": "hello"}`)
	g.readMetrics()

	description, err := openapi3.NewLoader().LoadFromData([]byte(g.request("GET", "/api/v1/openapi.json", "")))
	must(g.T, err)
	for path, item := range description.Paths.Map() {
		for method, op := range item.Operations() {
			route := method + " " + path
			for _, p := range op.Parameters {
				g.addSchema(route+" takes ?"+p.Value.Name, p.Value.Schema)
			}
			if op.RequestBody != nil {
				g.addSchema(route+" takes $", op.RequestBody.Value.Content.Get("application/json").Schema)
			}
			for kind, content := range op.Responses.Status(http.StatusOK).Value.Content {
				g.api.add("%s is %s", route, kind)
				g.addSchema(route+" gives $", content.Schema)
			}
		}
	}
}

func (g *gateway) addSchema(path string, ref *openapi3.SchemaRef) {
	if ref == nil {
		return
	}
	s := ref.Value
	g.api.imply(path + " any")
	g.api.addIf(len(s.Type.Slice()) == 0, "%s any", path)
	for _, kind := range s.Type.Slice() {
		g.api.add("%s %s", path, kind)
	}
	g.addSchema(path+"[]", s.Items)
	g.addSchema(path+".*", s.AdditionalProperties.Schema)
	for name, member := range s.Properties {
		g.addSchema(path+"."+name, member)
	}
}

var (
	sample = regexp.MustCompile(`^(\w+)(\{.*\})? `)
	label  = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

// readMetrics has a metric's labels in one line, since another label would split a user's series.
func (g *gateway) readMetrics() {
	var kind string
	for line := range strings.Lines(g.request("GET", "/metrics", "")) {
		if strings.HasPrefix(line, "# TYPE ") {
			kind = strings.Fields(line)[3]
		}
		m := sample.FindStringSubmatch(line)
		if m == nil {
			continue
		}
		var labels []string
		for _, l := range label.FindAllStringSubmatch(m[2], -1) {
			if l[1] == "outcome" {
				l[1] = l[0]
			}
			labels = append(labels, l[1])
		}
		slices.Sort(labels)
		g.metrics.add("%s{%s} %s", m[1], strings.Join(labels, ","), kind)
	}
}
