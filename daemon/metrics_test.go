//go:build !core

package daemon

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/loss"
)

// populate gives each list one element and each pointer a value, and collects the numbers by path.
func populate(v reflect.Value, path string, numbers map[string]reflect.Value) {
	switch {
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem(), path, numbers)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		populate(v.Index(0), path, numbers)
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				populate(value, path+"."+field.Name, numbers)
			}
		}
	case v.CanInt() || v.CanUint() || v.CanFloat():
		numbers[path] = v
	}
}

func scrape(t *testing.T, s *Status) string {
	reported := *s
	reported.Listeners = []ListenerStatus{{Name: "mqtt", Stats: s.MQTT.Stats}, {Name: "kafka", Stats: s.Kafka}, {Name: "amqp", Stats: s.AMQP.Stats}, {Name: "http", Stats: s.HTTP.Stats}}
	for _, l := range s.Listeners {
		reported.Listeners = append(reported.Listeners, ListenerStatus{Name: "mqtt", Stats: l.Stats})
	}
	reported.Sources = slices.Clone(s.Sources)
	for i := range reported.Sources {
		reported.Sources[i].Kind = "modbus"
	}
	var page strings.Builder
	if err := offline(&config.Config{}).metrics(&reported).Write(&page); err != nil {
		t.Fatal(err)
	}
	return page.String()
}

func TestEachMetricThatIsUsedExists(t *testing.T) {
	var s Status
	populate(reflect.ValueOf(&s).Elem(), "", map[string]reflect.Value{})
	for outcome := range outcomeHelp {
		s.Losses = append(s.Losses, loss.Total{Kind: loss.Kind{Outcome: outcome}})
	}
	page := scrape(t, &s)
	for _, file := range []string{"../monitoring/alerts.yml", "../monitoring/alerts_test.yml", "../monitoring/dashboard.json", "../docs/monitoring.md"} {
		text, err := os.ReadFile(file)
		used := regexp.MustCompile(`sluice_\w+\*?`).FindAllString(string(text), -1)
		if err != nil || len(used) < 10 {
			t.Fatalf("%s has %d metrics: %v", file, len(used), err)
		}
		for _, name := range used {
			if !strings.Contains(page, "# TYPE "+strings.TrimSuffix(name+" ", "* ")) {
				t.Errorf("%s uses %s, and there is none", file, name)
			}
		}
	}
}

func TestEachFigureOfTheStatusReachesAMetric(t *testing.T) {
	// Offsets, ids, and what other metrics give already.
	left := regexp.MustCompile(`\.(First|Offsets|Identifier|Looped|Readers|Packets\w+|\w+PerSecond)$|\.Gaps\.|^\.Links\.|Retained\.Stats\.(Bytes|Damaged)`)
	var s Status
	numbers := map[string]reflect.Value{}
	populate(reflect.ValueOf(&s).Elem(), "", numbers)
	before := scrape(t, &s)
	for path, v := range numbers {
		v.Set(reflect.ValueOf(7).Convert(v.Type()))
		if scrape(t, &s) == before && !left.MatchString(path) {
			t.Errorf("Status%s has no metric", path)
		}
		v.SetZero()
	}
}

func TestAnEstimateThatCannotBeMadeIsLeftOut(t *testing.T) {
	page := scrape(t, &Status{Outlook: Outlook{FlashLifeDays: new(int64(2))}})
	if strings.Contains(page, "sluice_outlook_buffer_seconds") || !strings.Contains(page, "\nsluice_outlook_flash_life_seconds 172800\n") {
		t.Error(page)
	}
}
