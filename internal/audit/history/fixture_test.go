package history

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/sessions"
)

// minute returns a time of the day on which the tests' logs are written.
func minute(n int) time.Time { return time.Date(2027, 1, 15, 0, n, 0, 0, time.UTC) }

func between(from, to int) Period { return Period{minute(from), minute(to)} }

func target(text string) Target {
	parsed, err := ParseTarget(text, false)
	if err != nil {
		panic(err)
	}
	return parsed
}

// A gateway writes the log of one process in the namespace gate. Without a name, it is of a release that numbered no lines.
type gateway struct {
	name, instance string
	seq, lastID    uint64
	lines          []string
}

// start writes the first line and a baseline at a minute.
func start(name string, at int, items ...format.Item) *gateway {
	g := &gateway{name: name, instance: fmt.Sprint(name, at)}
	return g.write(at, format.Line{Event: format.Start}).baseline(at, items...)
}

func (g *gateway) write(at int, line format.Line) *gateway {
	if line.Time = minute(at); g.name != "" {
		g.seq++
		line.Replica, line.Instance, line.Seq = g.name, g.instance, g.seq
	}
	text, _ := json.Marshal(line)
	g.lines = append(g.lines, string(text))
	return g
}

func (g *gateway) baseline(at int, items ...format.Item) *gateway {
	scope := service.NewScope("", service.PodSearchList("gate", ""))
	scope.Own = "gate"
	g.write(at, format.Line{Event: format.BaselineBegin, At: minute(at), Scope: &scope})
	g.write(at, format.Line{Event: format.Baseline, At: minute(at), Items: items, Author: "helm", AuthorFrom: format.FieldManager})
	return g.write(at, format.Line{Event: format.BaselineEnd, At: minute(at), Count: len(items)})
}

func (g *gateway) gain(at int, author, reason string, items ...format.Item) *gateway {
	return g.write(at, format.Line{Event: format.Change, At: minute(at), Author: author, Reason: reason, Gained: items})
}

func (g *gateway) lose(at int, items ...format.Item) *gateway {
	return g.write(at, format.Line{Event: format.Change, At: minute(at), Lost: items})
}

func (g *gateway) alive(at int) *gateway { return g.write(at, format.Line{Event: format.Alive}) }
func (g *gateway) stop(at int) *gateway  { return g.write(at, format.Line{Event: format.Stop}) }

// forget removes the last line from the log.
func (g *gateway) forget() *gateway {
	g.lines = g.lines[:len(g.lines)-1]
	return g
}

// open begins a stream, and returns the function that ends it.
func (g *gateway) open(at int, s sessions.Subject) (end func(at int)) {
	g.lastID++
	id := g.lastID
	g.write(at, format.Line{Event: format.Open, ID: id, Subject: s})
	return func(to int) {
		g.write(to, format.Line{Event: format.Close, ID: id, Subject: s, Traffic: &sessions.Traffic{Sent: 1}, Seconds: float64(60 * (to - at))})
	}
}

func dial(user, target string) sessions.Subject {
	return sessions.Subject{User: user, Key: "key-" + user, Action: "dial", Target: target, ConfigMap: "grants", Grantee: user, Grant: target}
}

func key(user string, groups ...string) format.Item {
	return format.Item{Kind: format.Key, ConfigMap: "keys", User: user, Key: "key-" + user, Groups: groups}
}

func item(kind format.Kind, subject, pattern string) format.Item {
	i := format.Item{Kind: kind, ConfigMap: "grants", User: subject, Target: pattern}
	if group, isGroup := strings.CutPrefix(subject, "group:"); isGroup {
		i.User, i.Group = "", group
	}
	return i
}

func grant(subject, pattern string) format.Item {
	return with(item(format.Grant, subject, pattern), func(i *format.Item) { i.Action = "dial" })
}

func offer(subject, pattern string) format.Item {
	return with(grant(subject, pattern), func(i *format.Item) { i.Needs = &format.Needs{By: []string{"bob"}, Count: 1, MaxSeconds: 3600} })
}

func approval(user, target string, from, to int) format.Item {
	return format.Item{Kind: format.Approval, Record: "r", Approval: "abcd", User: user, Target: target,
		NotBefore: minute(from), Expires: minute(to), Approvers: []string{"bob"}, Reason: "incident"}
}

func with(i format.Item, edit func(*format.Item)) format.Item {
	edit(&i)
	return i
}

func inputOf(lines []string) []Input {
	open := func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(strings.Join(lines, "\n"))), nil }
	return []Input{{Name: "log", Open: open}}
}

type question[Row any] func(context.Context, []Input, Query) (Answer[Row], error)

// ask also checks that the answer is the same for the lines newest first, and for each line twice in a random order.
func ask[Row any](t *testing.T, question question[Row], q Query, gateways ...*gateway) ([]Row, []Gap) {
	t.Helper()
	var lines []string
	for _, g := range gateways {
		lines = append(lines, g.lines...)
	}
	reversed, shuffled := slices.Clone(lines), slices.Concat(lines, lines)
	slices.Reverse(reversed)
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })

	var rows []Row
	var gaps []Gap
	var first string
	for i, order := range [][]string{lines, reversed, shuffled} {
		answer, err := question(t.Context(), inputOf(order), q)
		if err != nil {
			t.Fatal(err)
		}
		rows, gaps = slices.Collect(answer.Rows), answer.Gaps
		rowsText, _ := json.Marshal(rows)
		if text := fmt.Sprint(string(rowsText), gaps, answer.Period); i == 0 {
			first = text
		} else if text != first {
			t.Errorf("order %d gives\n%.2000s\ninstead of\n%.2000s", i, text, first)
		}
	}
	return rows, gaps
}

func expect[Row any](t *testing.T, rows []Row, describe func(Row) string, want ...string) {
	t.Helper()
	var got []string
	for _, row := range rows {
		got = append(got, strings.Join(strings.Fields(describe(row)), " "))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func expectGaps(t *testing.T, gaps []Gap, want ...GapKind) {
	t.Helper()
	if !slices.EqualFunc(gaps, want, func(g Gap, kind GapKind) bool { return g.Kind == kind }) {
		t.Errorf("got the gaps %v, want %v", gaps, want)
	}
}
