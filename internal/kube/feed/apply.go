package feed

import (
	"time"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// maxParseWait is how long a change waits for other ConfigMaps to be parsed, so that moving a grant from one ConfigMap to another
// closes no connection. After that the change is applied first, and can only narrow access until the others are applied.
const maxParseWait = 200 * time.Millisecond

// apply commits what has been parsed, and returns a function that closes the connections that lost access. With atOnce, it does
// not wait for ConfigMaps that are still being parsed.
func (f *Follower) apply(atOnce bool) (finish func()) {
	finish = func() {}
	withCommitGroup(f, func(group []*Follower) {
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
		closeRevoked := f.conf.State.Commit(updates...)
		for i, batch := range batches {
			group[i].logProblems(batch.items, updates[i].Problems)
		}
		finish = func() {
			closeRevoked()
			for i, batch := range batches {
				if len(batch.items) > 0 && !batch.first {
					metrics.EnforceSeconds.WithLabelValues(string(group[i].conf.Kind)).Observe(time.Since(batch.since).Seconds())
				}
			}
		}
	})
	return finish
}

// withCommitGroup calls apply with the followers whose changes must be committed atomically with those of f.
func withCommitGroup(f *Follower, apply func(group []*Follower)) {
	if directory, ok := f.conf.Source.(*Directory); ok && f.conf.Kind.DecidesAccess() {
		directory.withCommitGroup(f, apply)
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

// takeBatches removes the parsed changes from the followers' backlogs. It returns nil if they must wait for further changes.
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
	// Imports always wait: one that moves between ConfigMaps must not lose its Service meanwhile, and imports grant no access.
	mustWait := starting || waited == 0 || group[0].conf.Kind == configmap.Service && !atOnce
	if parsing && mustWait {
		return nil
	}
	if parsing && !atOnce && waited < maxParseWait {
		time.AfterFunc(maxParseWait-waited, group[0].loop.Kick)
		return nil
	}

	batches := make([]takenBatch, len(group))
	for i, f := range group {
		progress := enforce.Progress{OutOfOrder: true}
		if !parsing {
			progress, f.progress = f.progress, enforce.Progress{}
		}
		batches[i] = takenBatch{items: f.backlog.parsed, progress: progress, since: f.backlog.since, first: !f.started}
		f.backlog.parsed, f.started = Batch{}, true
	}
	return batches
}

func (f *Follower) prepare(batch takenBatch) *enforce.Update {
	update := f.feed.Begin(batch.progress)
	update.Problems = make(Problems, len(batch.items))
	for name, item := range batch.items {
		update.Problems[name] = item.Problems
	}
	if kind := f.conf.Kind; kind.DecidesAccess() && kind != configmap.Facts {
		update.Documents = make(map[string]*configmap.Document, len(batch.items))
		for name, item := range batch.items {
			update.Documents[name] = item.Document
		}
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
	const maxLines = 20
	for name, problems := range found {
		for _, problem := range problems[:min(len(problems), maxLines)] {
			if problem.Warning {
				f.conf.Log.Info(problem.String())
			} else {
				f.conf.Log.Error(nil, problem.String())
			}
		}
		if len(problems) > maxLines {
			f.conf.Log.Info("further problems are not logged; postern check lists them all", "configMap", name, "more", len(problems)-maxLines)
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
