package config

import (
	"slices"
	"testing"
)

const (
	aRoute = "[routes.r]\nfrom = ['in/+']\nto = 'out'\n"
	aStage = aRoute + "[[routes.r.stage]]\n"
)

func TestBadRoutesAreExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	refusals(t, map[string]string{
		"[routes.r]\nto = 'out'":                            "1: routes.r.from: the route has no source",
		"[routes.r]\nfrom = ['in']":                         "1: routes.r.to: the route has no target",
		"[routes.r]\nfrom = ['in']\nto = 'a/{key'":          "3: routes.r.to: …brace",
		"[routes.r]\nfrom = ['in']\nto = 'a/+'":             "3: routes.r.to: …wildcards",
		"[routes.r]\nfrom = ['in']\nto = '$SYS/a'":          "3: routes.r.to: …only the gateway",
		aRoute + "where = 'celsius > 80'":                   "4: routes.r.where: …unknown name celsius",
		aRoute + "where = '''json.a >\n'''":                 "4: routes.r.where: …at character",
		aRoute + "to_stream = 'tt'\n" + stream:              "4: routes.r.to_stream: …no such Stream",
		aRoute + "dead_letter = 'q'":                        "4: routes.r.dead_letter: …no such Queue",
		aRoute + "to_namespace = 'x'":                       "4: routes.r.to_namespace: …no such namespace",
		aRoute + "from_queue = 'q'\n[queues.q]":             "4: routes.r.from_queue: …takes all of it",
		aRoute + "[streams.'routes.dead']\nfilters = ['x']": "1: routes.r: it needs a Stream called routes.dead",
		aStage: "4: routes.r.stage[1]: the stage does nothing",
		aStage + "where = 'true'\nmap.key = 'key'":                                     "4: routes.r.stage[1]: …where and map",
		aStage + "map.payload = '{a:'":                                                 "5: routes.r.stage[1].map.payload: ",
		aStage + "split = ''":                                                          "5: routes.r.stage[1].split: ",
		aStage + "split = 'json.a['":                                                   "5: routes.r.stage[1].split: ",
		aStage + "aggregate.value = 'json'":                                            "5: routes.r.stage[1].aggregate.window: missing",
		aStage + "aggregate.window = '1d'":                                             "5: routes.r.stage[1].aggregate.value: missing",
		aStage + "aggregate = {value = 'json', window = '1.5ms'}":                      "5: routes.r.stage[1].aggregate.window: ",
		aStage + "deduplicate.by = 'key'":                                              "5: routes.r.stage[1].deduplicate.window: missing",
		aStage + "deadband = {value = 'json', change = -1.5}":                          "5: routes.r.stage[1].deadband.change: …0 or more",
		aStage + "enrich.table = 'orders'":                                             "5: routes.r.stage[1].enrich.table: …no such Table",
		aStage + "join = {topics = ['in/+', '+/+'], window = '1s'}":                    "5: routes.r.stage[1].join.names: each part needs a name",
		aStage + "join = {topics = ['+/a', 'b/a'], names = ['x', 'y'], window = '1s'}": "5: routes.r.stage[1].join.topics[2]: …earlier filter",
		aRoute + "to_queue = 'q'\n[namespaces.n]\n[queues.q]\nnamespace = 'n'":         `4: routes.r.to_queue: …set to_namespace = "n"`,
	})
}

func TestCyclesAreRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	const self, pair = "1: routes.a: …(a -> a)", "1: routes.a: …(a -> b -> a)"
	refusals(t, map[string]string{
		"routes.a = {from = ['f/#'], to = 'f/hot'}":                                                                                           self,
		"routes.a = {from = ['f/#'], to = '{topic}/hot'}":                                                                                     self,
		"routes.a = {from = ['f/x'], to = 'f/{key}'}":                                                                                         self,
		"routes.a = {from = ['f/#'], to = 'o', stage = [{rpc.topic = 'f/ask'}]}":                                                              self,
		"routes.a = {from_stream = 's', to = 'f/hot'}\nstreams.s.filters = ['f/#']":                                                           self,
		"routes.a = {from_stream = 's', to_stream = 's'}\nstreams.s.filters = ['f/#']":                                                        self,
		"routes.a = {from_stream = 'routes.dead', to = 'o'}":                                                                                  self,
		"routes.a = {from_queue = 'q', to = '$queue/q'}\n[queues.q]":                                                                          self,
		"routes.a = {from_queue = 'q', to = 'o', dead_letter = 'q'}\n[queues.q]":                                                              self,
		"routes.a = {from_queue = 'd', to_queue = 'q'}\nqueues = {d = {}, q.dead_letter = 'd'}":                                               self,
		"routes.a = {from = ['x'], to = 'y'}\nroutes.b = {from = ['y'], to = 'x'}":                                                            pair,
		"routes.a = {from = ['x'], to_namespace = 'n'}\nroutes.b = {namespace = 'n', from = ['#'], to_namespace = 'default'}\n[namespaces.n]": pair,
	})
	for _, text := range []string{
		"routes.a = {from = ['f/+/temp'], to = '{topic}/hot'}",
		"routes.a = {from = ['#'], to_namespace = 'n'}\n[namespaces.n]",
		"routes.a = {from = ['#'], to_stream = 's'}\n[streams.s]",
		"routes.a = {from_stream = 's', from = ['f/raw'], to = 'f/clean'}\nstreams.s.filters = ['f/#']",
		"routes.a = {from = ['x'], to = 'y'}\nroutes.b = {from = ['y'], to = 'z'}",
	} {
		mustLoad(t, text)
	}
}

func TestRoutesAddTheirStreams(t *testing.T) {
	t.Chdir(t.TempDir())
	c := mustLoad(t, aStage+"deadband = {value = '''\njson.a\n  + 1''', change = 2}\n"+uplink+"forward = [{stream = 'routes.dead'}]")
	var names []string
	for _, s := range c.Streams {
		names = append(names, s.Name)
	}
	if !slices.Equal(names, []string{"route.r", "routes.dead"}) || c.RouteOptions()[0].Stages[0].Deadband.Change != 2 {
		t.Errorf("%v, %+v", names, c.RouteOptions())
	}
}

func TestTheLargestMessageFitsAmongTheDeadLetters(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, limit := range []string{
		"[mqtt]\nmax_packet_size = '16MiB'", "[amqp]\nmax_message_size = '16MiB'", "[kafka]\nmax_batch_size = '16MiB'",
		"[bridges.b]\nurl = 'tcp://127.0.0.1:1884'\nmax_packet_size = '16MiB'\nsubscribe = [{filter = 'x'}]",
		"[uplinks.u]\nbrokers = ['127.0.0.1:9092']\ndownlink = [{topic = 't', max_batch_size = '16MiB'}]",
	} {
		if s := mustLoad(t, aRoute+limit).Streams[0]; s.MaxSize != 64<<20 {
			t.Errorf("%s: %+v", limit, s)
		}
	}
}

func TestAnAggregateHasMoreStateUnlessThatIsSet(t *testing.T) {
	t.Chdir(t.TempDir())
	const stage = "stage = [{aggregate = {value = 'json', window = '1d'}}]\n"
	for keys, want := range map[string]int{"": 2 << 20, stage: 8 << 20, stage + "max_state = '2MiB'": 2 << 20} {
		if got := mustLoad(t, aRoute+keys).RouteOptions()[0].MaxStateBytes; got != want {
			t.Errorf("%q has %d bytes, want %d", keys, got, want)
		}
	}
}
