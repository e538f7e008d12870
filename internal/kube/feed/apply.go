package feed

import (
	"time"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// parsePatience is how long a change waits for other ConfigMaps to be parsed, so that a grant
// which moves from one to another cuts nothing. After that it is applied ahead of them, and
// until they have followed it can only narrow access.
const parsePatience = 200 * time.Millisecond

// apply commits what has been parsed, and returns the function that completes the change.
// With atOnce it does not wait for ConfigMaps that are still being parsed.
func (f *Follower) apply(atOnce bool) (finish func()) {
	finish = func() {}
	together(f, func(group []*Follower) {
		for _, member := range group {
			member.applying.Lock()
			defer member.applying.Unlock()
		}
		batches := takeBatches(group, atOnce)
		if batches == nil {
			return
		}
		updates := make([]*enforce.Update, len(batches))
		for i, batch := range batches {
			updates[i] = group[i].prepare(batch)
		}
		closeLosers := f.conf.State.Commit(updates...)
		for i, batch := range batches {
			group[i].logProblems(batch.items, updates[i].Problems)
		}
		finish = func() {
			closeLosers()
			for i, batch := range batches {
				if len(batch.items) > 0 && !batch.first {
					metrics.EnforceSeconds.WithLabelValues(string(group[i].conf.Kind)).Observe(time.Since(batch.since).Seconds())
				}
			}
		}
	})
	return finish
}

// together calls apply with the followers whose changes must be committed as one with those of f.
func together(f *Follower, apply func(group []*Follower)) {
	if directory, ok := f.conf.Source.(*Directory); ok && f.conf.Kind.DecidesAccess() {
		directory.together(f, apply)
	} else {
		apply([]*Follower{f})
	}
}

// A takenBatch is what one follower contributes to a change.
type takenBatch struct {
	items    Batch
	progress enforce.Progress
	since    time.Time // when its oldest change arrived
	first    bool
}

// takeBatches empties the followers' backlogs of what is parsed. It returns nil if that has to wait.
func takeBatches(group []*Follower, atOnce bool) []takenBatch {
	var parsing, starting bool
	var waited time.Duration
	for _, f := range group {
		f.mu.Lock()
		defer f.mu.Unlock()
		if !f.listed {
			return nil
		}
		parsing = parsing || len(f.backlog.unparsed) > 0
		starting = starting || !f.started
		if len(f.backlog.parsed) > 0 {
			waited = max(waited, time.Since(f.backlog.since), time.Nanosecond)
		}
	}
	// An import that moves must not lose its Service in between, and it gives no access.
	mustWait := starting || waited == 0 || group[0].conf.Kind == configmap.Service && !atOnce
	if parsing && mustWait {
		return nil
	}
	if parsing && !atOnce && waited < parsePatience {
		time.AfterFunc(parsePatience-waited, group[0].loop.Kick)
		return nil
	}

	batches := make([]takenBatch, len(group))
	for i, f := range group {
		batches[i] = takenBatch{items: f.backlog.parsed, progress: enforce.Progress{OutOfOrder: true}, since: f.backlog.since, first: !f.started}
		f.backlog.parsed, f.started = Batch{}, true
		if !parsing {
			batches[i].progress, f.progress = f.progress, enforce.Progress{}
		}
	}
	return batches
}

func (f *Follower) prepare(batch takenBatch) *enforce.Update {
	update := f.feed.Begin(batch.progress)
	update.Problems = make(Problems, len(batch.items))
	for name, item := range batch.items {
		update.Problems[name] = item.Problems
	}
	if f.conf.Enforce != nil && (len(batch.items) > 0 || batch.first) {
		for name, further := range f.conf.Enforce(batch.items) {
			update.Problems[name] = append(update.Problems[name], further...)
		}
	}
	update.Edit = func(table *access.Table, blame func(string) access.Touched) {
		for name, item := range batch.items {
			item.PutInto(table, blame(name))
		}
	}
	return update
}

func (f *Follower) logProblems(batch Batch, found Problems) {
	const mostLines = 20
	for name, problems := range found {
		for _, problem := range problems[:min(len(problems), mostLines)] {
			if problem.Warning {
				f.conf.Log.Info(problem.String())
			} else {
				f.conf.Log.Error(nil, problem.String())
			}
		}
		if len(problems) > mostLines {
			f.conf.Log.Info("further problems are not logged; postern check lists them all", "configMap", name, "more", len(problems)-mostLines)
		}
		if configmap.Invalid(problems) {
			f.invalid[name] = true
			continue
		}
		if f.invalid[name] && !batch[name].Gone {
			f.conf.Log.Info("the ConfigMap is valid again", "configMap", name)
		}
		delete(f.invalid, name)
	}
}
