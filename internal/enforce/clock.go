package enforce

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// clockBudget is how much of each second may go to conditions that read the clock.
	clockBudget = 200 * time.Millisecond
	// clockTurn is how long one condition's admissions are decided before another's.
	clockTurn = time.Millisecond
)

// clockRechecks decides again, at each full second, the admissions whose condition reads the
// clock. Work that exceeds the budget continues in the next second. The conditions take turns,
// so a costly one delays only its own rechecks. Expiries have timers of their own.
type clockRechecks struct {
	mu          sync.Mutex
	byCondition map[string]*clockGroup
	scheduled   bool
}

// A clockGroup is the admissions that one condition allows.
type clockGroup struct {
	members map[*Admission]struct{}
	due     []*Admission // what is left of the current round; only tick uses it
}

// move puts an admission under another condition. "" stands for none.
func (c *clockRechecks) move(a *Admission, from, to string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if from != "" {
		delete(c.byCondition[from].members, a)
		if len(c.byCondition[from].members) == 0 {
			delete(c.byCondition, from)
		}
	}
	if to == "" {
		return
	}
	if c.byCondition == nil {
		c.byCondition = map[string]*clockGroup{}
	}
	if c.byCondition[to] == nil {
		c.byCondition[to] = &clockGroup{members: map[*Admission]struct{}{}}
	}
	c.byCondition[to].members[a] = struct{}{}
	if !c.scheduled {
		c.schedule()
	}
}

// schedule sets the timer for the next tick, if there is work for one. The caller holds c.mu.
func (c *clockRechecks) schedule() {
	c.scheduled = len(c.byCondition) > 0
	if c.scheduled {
		time.AfterFunc(time.Until(time.Now().Truncate(time.Second).Add(time.Second)), c.tick)
	}
}

func (c *clockRechecks) tick() {
	var groups []*clockGroup
	c.mu.Lock()
	for _, group := range c.byCondition {
		if len(group.due) == 0 {
			group.due = slices.Collect(maps.Keys(group.members))
		}
		groups = append(groups, group)
	}
	c.mu.Unlock()

	for began := time.Now(); len(groups) > 0 && time.Since(began) < clockBudget; groups = groups[1:] {
		group := groups[0]
		for turn := time.Now(); len(group.due) > 0 && time.Since(turn) < clockTurn; group.due = group.due[1:] {
			group.due[0].recheck(CauseExpiry)
		}
		if len(group.due) > 0 {
			groups = append(groups, group)
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.schedule()
}
