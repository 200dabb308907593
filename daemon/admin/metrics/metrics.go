// Package metrics writes Prometheus's text format. It keeps no counts: a Page is
// filled from the Status at each scrape, which spares the memory of a client library.
package metrics

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// ContentType is that of a Page.
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

// A Page collects samples in any order, and writes each metric's together.
type Page struct{ families []*family }

type family struct {
	name, help string
	series     []string
	values     map[string]float64
}

// A Subject adds samples that have the same labels.
type Subject struct {
	page   *Page
	labels string
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// About returns the Subject with these labels, each a name and then a value.
func (p *Page) About(labels ...string) Subject {
	var pairs []string
	for i := 0; i < len(labels); i += 2 {
		pairs = append(pairs, labels[i]+`="`+escaper.Replace(strings.ToValidUTF8(labels[i+1], "\uFFFD"))+`"`)
	}
	if pairs == nil {
		return Subject{page: p}
	}
	return Subject{p, "{" + strings.Join(pairs, ",") + "}"}
}

// Add adds a sample of the metric sluice_NAME, which is a counter if that ends in
// _total. Two of one series are summed, since Prometheus would refuse the second.
func (s Subject) Add(name string, value float64, help string) {
	p := s.page
	i := slices.IndexFunc(p.families, func(f *family) bool { return f.name == name })
	if i < 0 {
		i, p.families = len(p.families), append(p.families, &family{name: name, help: help, values: map[string]float64{}})
	}
	f := p.families[i]
	if _, seen := f.values[s.labels]; !seen {
		f.series = append(f.series, s.labels)
	}
	f.values[s.labels] += value
}

// Flag adds a sample that is 1 or 0.
func (s Subject) Flag(name string, is bool, help string) {
	value := 0.0
	if is {
		value = 1
	}
	s.Add(name, value, help)
}

// Write writes the Page.
func (p *Page) Write(to io.Writer) error {
	w := bufio.NewWriter(to)
	for _, f := range p.families {
		kind := "gauge"
		if strings.HasSuffix(f.name, "_total") {
			kind = "counter"
		}
		fmt.Fprintf(w, "# HELP sluice_%s %s\n# TYPE sluice_%[1]s %[3]s\n", f.name, f.help, kind)
		for _, labels := range f.series {
			fmt.Fprintf(w, "sluice_%s%s %s\n", f.name, labels, strconv.FormatFloat(f.values[labels], 'f', -1, 64))
		}
	}
	return w.Flush()
}
