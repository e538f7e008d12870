package changes

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/sessions"
)

// A gateway is a State and its audit log. It must be used in a synctest bubble, whose clock starts at midnight.
type gateway struct {
	t     *testing.T
	state *enforce.State
	feeds map[configmap.Kind]*enforce.Feed
	log   *audit.Log
	stop  func()

	mu      sync.Mutex // guards the fields below
	written bytes.Buffer
	delay   time.Duration // of each write
	blocked chan struct{}
}

func startGateway(t *testing.T) *gateway {
	g := &gateway{t: t, state: enforce.New("/run"), feeds: map[configmap.Kind]*enforce.Feed{}}
	g.state.SetScope(catalog.PodScope("gate", "", []string{"db"}))
	g.log = audit.New(g, sessions.NewList())
	recorder := NewRecorder(g.state, g.log)
	for _, kind := range []configmap.Kind{configmap.Authorized, configmap.Allows, configmap.Issuer} {
		g.feeds[kind] = g.state.Feed(kind)
	}
	for _, feed := range g.feeds {
		g.state.Commit(feed.Begin(enforce.Progress{Listed: true}))()
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { recorder.Run(ctx) })
	g.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		g.log.Close()
	})
	t.Cleanup(g.stop)
	synctest.Wait()
	return g
}

func (g *gateway) Write(p []byte) (int, error) {
	g.mu.Lock()
	delay, blocked := g.delay, g.blocked
	g.mu.Unlock()
	if time.Sleep(delay); blocked != nil {
		<-blocked
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.written.Write(p)
}

func (g *gateway) slowDown(delay time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.delay = delay
}

func (g *gateway) block() (unblock func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	blocked := make(chan struct{})
	g.blocked = blocked
	return func() { close(blocked) }
}

// put replaces a ConfigMap. Without keys it removes it.
func (g *gateway) put(kind configmap.Kind, name string, keysAndTexts ...string) {
	doc := configmap.Document{Name: name}
	for pair := range slices.Chunk(keysAndTexts, 2) {
		doc.Values = append(doc.Values, configmap.Value{Key: pair[0], Text: pair[1]})
	}
	item := catalog.Item{Name: name, Kind: kind, Gone: true}
	if !doc.Empty() {
		item = catalog.Parser{}.Parse(kind, doc)
	}
	update := g.feeds[kind].Begin(enforce.Progress{})
	update.Documents = map[string]*configmap.Document{name: &doc}
	update.Edit = func(table *access.Table, touchedBy func(string) access.Touched) { item.PutInto(table, touchedBy(name)) }
	g.state.Commit(update)()
}

func (g *gateway) allow(name, text string) { g.put(configmap.Allows, name, "allows", text) }

func (g *gateway) edit(change func(*access.Table)) {
	update := g.feeds[configmap.Allows].Begin(enforce.Progress{})
	update.Edit = func(table *access.Table, _ func(string) access.Touched) { change(table) }
	g.state.Commit(update)()
}

// label replaces a Service of the namespace db. Without a label it removes it.
func (g *gateway) label(name, value string) {
	svc := &service.Service{
		Name: service.Name{Namespace: "db", Name: name}, Labels: map[string]string{"access": value}, Backing: service.Pods,
		Ports: []service.Port{{Name: "pg", Number: 5432}, {Name: "metrics", Number: 9187}}, LabelledBy: map[string]string{"access": "helm"},
	}
	id := svc.Name
	if value == "" {
		svc = nil
	}
	g.edit(func(table *access.Table) { table.SetService(id, svc, access.NobodyAffected) })
}

// take returns the lines that were written since the last call.
func (g *gateway) take() (lines []format.Line) {
	g.t.Helper()
	synctest.Wait()
	g.mu.Lock()
	defer g.mu.Unlock()
	for text := range strings.Lines(g.written.String()) {
		var line format.Line
		if err := json.Unmarshal([]byte(text), &line); err != nil || len(text) > 16<<10 {
			g.t.Fatalf("a line of %d bytes: %v", len(text), err)
		}
		lines = append(lines, line)
	}
	g.written.Reset()
	return lines
}

// expect compares the new lines with a summary of each.
func (g *gateway) expect(want ...string) {
	g.t.Helper()
	var got []string
	for _, line := range g.take() {
		got = append(got, summary(line))
	}
	if !slices.Equal(got, want) {
		g.t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func summary(line format.Line) string {
	words := []string{line.Event, line.ConfigMap, line.Service, line.Record, line.Author, line.Reason}
	if line.Deleted {
		words = append(words, "deleted")
	}
	for _, list := range []struct {
		sign  string
		items []format.Item
	}{{"=", line.Items}, {"-", line.Lost}, {"+", line.Gained}} {
		for _, i := range list.items {
			words = append(words, list.sign+string(i.Kind), i.User, i.Group, i.Target, i.When,
				strings.Join(slices.Concat(i.Groups, i.Approvers), ","))
			if i.Ports != nil {
				words = append(words, fmt.Sprint(i.Service, i.Ports))
			}
			if i.Needs != nil {
				words = append(words, fmt.Sprint(*i.Needs))
			}
		}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// replay follows a whole log, and checks that each baseline after the first lists what the changes before it lead to.
func replay(t *testing.T, lines []format.Line) (items map[string]bool, baselines int) {
	t.Helper()
	var listed map[string]bool
	var at time.Time
	for i, line := range lines {
		if line.Seq != uint64(i+1) || !line.At.IsZero() && line.At.Before(at) {
			t.Fatalf("line %d is out of order: %+v", i+1, line)
		}
		if !line.At.IsZero() {
			at = line.At
		}
		if line.Event == format.BaselineBegin {
			listed = map[string]bool{}
		}
		for _, item := range line.Items {
			listed[item.Identity()] = true
		}
		if line.Event == format.BaselineEnd {
			if len(listed) != line.Count || items != nil && !maps.Equal(items, listed) {
				t.Fatalf("line %d counts %d items\nlisted: %v\nchanged to: %v", line.Seq, line.Count, listed, items)
			}
			items = listed
			baselines++
		}
		for _, item := range line.Lost {
			if !items[item.Identity()] {
				t.Fatalf("line %d loses what was not held: %s", line.Seq, item.Identity())
			}
			delete(items, item.Identity())
		}
		for _, item := range line.Gained {
			if items[item.Identity()] {
				t.Fatalf("line %d gains what was held: %s", line.Seq, item.Identity())
			}
			items[item.Identity()] = true
		}
	}
	return items, baselines
}
