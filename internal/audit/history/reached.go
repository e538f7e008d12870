package history

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/sessions"
)

// A Route is who reached what, and by which grant. The streams of a rule have the Action "rule" and no User.
type Route struct {
	User      string `json:"user,omitempty"`
	Action    string `json:"action"`
	Target    string `json:"target"`
	Service   string `json:"service,omitempty"`
	ConfigMap string `json:"configMap,omitempty"`
	Grantee   string `json:"grantee,omitempty"`
	Grant     string `json:"grant,omitempty"`
	Approval  string `json:"approval,omitempty"`
}

func (r Route) grantID() grantID { return grantID{r.ConfigMap, r.Grantee, r.Action, r.Grant} }

func compareRoutes(a, b Route) int {
	return slices.Compare(
		[]string{a.User, a.Target, a.Action, a.Service, a.ConfigMap, a.Grantee, a.Grant, a.Approval},
		[]string{b.User, b.Target, b.Action, b.Service, b.ConfigMap, b.Grantee, b.Grant, b.Approval})
}

// Why says who allowed some access, as far as the log tells.
type Why struct {
	GrantedBy []Edit   `json:"grantedBy,omitempty"`
	Approvers []string `json:"approvers,omitempty"`
	// RequestReason is what the user gave when asking for approval.
	RequestReason string `json:"requestReason,omitempty"`
}

// A Reach sums up the streams of a Route that were open in a period.
type Reach struct {
	Route
	Streams int       `json:"streams"`
	First   time.Time `json:"firstStart"`
	Last    time.Time `json:"lastEnd,omitzero"` // zero if a stream has no end in the log
	// Seconds adds up the streams that have an end, which may overlap. SecondsInPeriod leaves out what lies outside the period.
	Seconds         float64 `json:"seconds"`
	SecondsInPeriod float64 `json:"secondsInPeriod"`
	BeganBefore     int     `json:"beganBefore"`
	NoEnd           int     `json:"noEnd"`
	Cut             int     `json:"cut"`
	sessions.Traffic
	Why
}

// A Stream is one that was open in a period. End, Seconds and Traffic are set only if the log has its end.
type Stream struct {
	Route
	Start   time.Time `json:"start"`
	End     time.Time `json:"end,omitzero"`
	Seconds *float64  `json:"seconds,omitempty"`
	*sessions.Traffic
	BeganBefore bool   `json:"beganBefore,omitempty"`
	Cut         bool   `json:"cut,omitempty"`
	EndReason   string `json:"endReason,omitempty"`
	Key         string `json:"key,omitempty"`
	CertID      string `json:"certID,omitempty"`
	Source      string `json:"source,omitempty"`
	Replica     string `json:"replica,omitempty"`
	Why
}

// reachFinder collects the streams by Route. Which Routes lead to the target is decided at the end, when the gateway's names are known.
type reachFinder struct {
	query     Query
	each      bool
	totals    map[routeKey]*total
	streams   []*streamRecord
	origins   *origins
	approvals map[string]Why
}

type routeKey struct {
	Route
	dialledTarget bool // the target is the address that the gateway dialled
	numbered      bool
}

type total struct {
	Reach
	lastStart              time.Time
	micros, microsInPeriod int64 // whole numbers, so that a sum does not depend on the order
	wanted                 bool
}

// A streamRecord is small, because there may be millions.
type streamRecord struct {
	total      *total
	start, end int64 // in Unix nanoseconds; end is 0 if the log has none
	traffic    sessions.Traffic
	source     string
	details    unique.Handle[streamDetails]
}

type streamDetails struct {
	key, certID, replica, reason string
	cut                          bool
}

// Reached says who had streams to the target in the period, and for how long.
func Reached(ctx context.Context, inputs []Input, q Query) (Answer[Reach], error) {
	f := &reachFinder{query: q}
	l, gaps, err := f.read(ctx, inputs)
	if err != nil {
		return Answer[Reach]{}, err
	}
	byRoute := map[Route]*total{}
	for _, t := range f.totals {
		if same := byRoute[t.Route]; t.wanted && same != nil {
			same.add(t)
		} else if t.wanted {
			byRoute[t.Route] = t
		}
	}
	totals := slices.SortedFunc(maps.Values(byRoute), func(a, b *total) int { return compareRoutes(a.Route, b.Route) })
	return answer(l, l.bound(q.Period), func(yield func(Reach) bool) {
		for _, t := range totals {
			reach := t.Reach
			reach.Seconds, reach.SecondsInPeriod = float64(t.micros)/1e6, float64(t.microsInPeriod)/1e6
			reach.Why = f.why(t.Route, t.First, t.lastStart)
			if reach.NoEnd > 0 {
				reach.Last = time.Time{}
			}
			if !yield(reach) {
				return
			}
		}
	}, gaps), nil
}

// Streams lists each of the streams that Reached sums up, oldest first.
func Streams(ctx context.Context, inputs []Input, q Query) (Answer[Stream], error) {
	f := &reachFinder{query: q, each: true}
	l, gaps, err := f.read(ctx, inputs)
	if err != nil {
		return Answer[Stream]{}, err
	}
	records := slices.DeleteFunc(f.streams, func(r *streamRecord) bool { return !r.total.wanted })
	slices.SortFunc(records, func(a, b *streamRecord) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return cmp.Or(compareRoutes(a.total.Route, b.total.Route), cmp.Compare(a.source, b.source), cmp.Compare(a.end, b.end))
	})
	return answer(l, l.bound(q.Period), func(yield func(Stream) bool) {
		for _, record := range records {
			if !yield(f.stream(record)) {
				return
			}
		}
	}, gaps), nil
}

func (f *reachFinder) stream(r *streamRecord) Stream {
	d := r.details.Value()
	s := Stream{Route: r.total.Route, Start: time.Unix(0, r.start).UTC(),
		Cut: d.cut, EndReason: d.reason, Key: d.key, CertID: d.certID, Source: r.source, Replica: d.replica}
	s.BeganBefore, s.Why = f.query.Period.startsAfter(s.Start), f.why(s.Route, s.Start, s.Start)
	if r.end != 0 {
		s.End, s.Seconds, s.Traffic = time.Unix(0, r.end).UTC(), new(float64(r.end-r.start)/1e9), &r.traffic
	}
	return s
}

func (f *reachFinder) why(r Route, from, to time.Time) Why {
	why := f.approvals[r.Approval]
	why.GrantedBy = f.origins.during(r.grantID(), from, to)
	return why
}

func (f *reachFinder) read(ctx context.Context, inputs []Input) (*log, []Gap, error) {
	q := f.query
	// A stream that began before the period was admitted by an edit from before it.
	f.origins = newOrigins(Query{Target: q.Target, Period: Period{Until: q.Period.Until}})
	f.totals, f.approvals = map[routeKey]*total{}, map[string]Why{}
	pairs := newPairing(q.Period, f.mayWant, f.add)
	l, err := read(ctx, inputs, func(p *process, line *format.Line) {
		pairs.observe(p, line)
		f.origins.observe(line)
		eachItem(line, f.noteApproval)
	})
	if err != nil {
		return nil, nil, err
	}
	pairs.finish(l)
	return l, append(l.gaps(l.bound(q.Period), needSessions), f.choose(l.names())...), nil
}

func (f *reachFinder) noteApproval(item *format.Item, _ bool) {
	if item.Kind == format.Approval && f.query.asksAbout(item.User) && f.query.Period.meets(item) {
		f.approvals[item.Approval] = Why{Approvers: item.Approvers, RequestReason: item.Reason}
	}
}

// mayWant is true for a stream to the target, whatever the gateway's names are.
func (f *reachFinder) mayWant(s *sessions.Subject, isStream bool) bool {
	target := f.query.Target
	if !isStream || !f.query.asksAbout(s.User) || !target.IsSet() {
		return isStream && f.query.asksAbout(s.User)
	}
	asked := target.address
	if (s.Action == string(access.Listen)) != (target.action == access.Listen) {
		return false
	}
	label, _, _ := strings.Cut(asked.Host, ".")
	return strings.Contains(s.Target, label) || strings.HasSuffix(s.Service, "/"+label) || s.Address == target.String()
}

func (f *reachFinder) add(s *session) {
	period := f.query.Period
	route := Route{s.User, s.Action, s.Target, s.Service, s.ConfigMap, s.Grantee, s.Grant, s.Approval}
	one := total{Reach: Reach{Route: route, Streams: 1, First: s.start, Last: s.end, Traffic: s.traffic}, lastStart: s.start}
	if s.end.IsZero() {
		one.NoEnd = 1
	} else {
		one.micros = s.end.Sub(s.start).Microseconds()
		one.microsInPeriod = earlier(s.end, period.Until).Sub(later(s.start, period.Since)).Microseconds()
	}
	if period.startsAfter(s.start) {
		one.BeganBefore = 1
	}
	if s.cut {
		one.Cut = 1
	}
	key := routeKey{route, f.query.Target.IsSet() && s.Address == f.query.Target.String(), s.process.isNumbered()}
	if f.totals[key] == nil {
		f.totals[key] = &total{Reach: Reach{Route: route}}
	}
	f.totals[key].add(&one)
	if !f.each {
		return
	}
	record := &streamRecord{total: f.totals[key], start: s.start.UnixNano(), traffic: s.traffic, source: s.Source,
		details: unique.Make(streamDetails{s.Key, s.CertID, s.process.replica, s.reason, s.cut})}
	if !s.end.IsZero() {
		record.end = s.end.UnixNano()
	}
	f.streams = append(f.streams, record)
}

func (t *total) add(o *total) {
	t.First, t.Last, t.lastStart = earlier(t.First, o.First), later(t.Last, o.Last), later(t.lastStart, o.lastStart)
	t.Streams, t.BeganBefore, t.NoEnd, t.Cut = t.Streams+o.Streams, t.BeganBefore+o.BeganBefore, t.NoEnd+o.NoEnd, t.Cut+o.Cut
	t.micros, t.microsInPeriod = t.micros+o.micros, t.microsInPeriod+o.microsInPeriod
	t.Sent, t.Received = t.Sent+o.Sent, t.Received+o.Received
}

// choose marks the Routes that lead to the target. It returns a Gap for those of which that cannot be told.
func (f *reachFinder) choose(all []service.Names) []Gap {
	var similar []string
	target := f.query.Target
	for key, t := range f.totals {
		unsure := false
		for _, names := range all {
			same, known := key.leadsTo(target, names)
			t.wanted, unsure = t.wanted || same, unsure || !known
		}
		if unsure && !t.wanted {
			similar = append(similar, key.Target)
		}
	}
	if similar == nil {
		return nil
	}
	return []Gap{{Kind: Ambiguous, Message: fmt.Sprintf("streams to %s are left out: the log does not say whether that is %s",
		strings.Join(sortedSet(similar), ", "), target)}}
}

func (k routeKey) leadsTo(target Target, names service.Names) (same, known bool) {
	if !target.IsSet() || k.dialledTarget {
		return true, true
	}
	asked := target.address
	typed, err := address.Parse(k.Target)
	if err != nil || typed.Port != asked.Port || typed.Path != asked.Path {
		return false, true
	}
	if typed.Host == asked.Host {
		return true, true
	}
	askedRef, typedRef := target.ref(names), Target{access.Dial, typed}.ref(names)
	samePod := askedRef.Pod == "" || askedRef.Pod == typedRef.Pod
	switch {
	case askedRef.IsValid() && k.Service != "":
		return k.Service == askedRef.Service.String() && samePod, true
	case k.numbered && k.User != "" && askedRef.IsValid(): // the line would have named the Service
		return false, true
	case askedRef.IsValid() && typedRef.IsValid():
		return askedRef.Service == typedRef.Service && samePod, true
	}
	// Without a baseline, the gateway's namespace and domain are not known.
	completes := func(short, long string) bool { return strings.HasPrefix(long, short+".") }
	return false, names.Local() != "" || !completes(asked.Host, typed.Host) && !completes(typed.Host, asked.Host)
}
