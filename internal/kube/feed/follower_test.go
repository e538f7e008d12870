package feed

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A rig is a Follower whose parsers the test runs by hand.
type rig struct {
	*Follower
	applied []string // the names in each batch
}

func newRig() *rig {
	r := &rig{}
	r.Follower = New(Config{Kind: configmap.Allows, State: enforce.New(""), Log: logr.Discard(), Enforce: func(batch Batch) Problems {
		r.applied = append(r.applied, strings.Join(slices.Sorted(maps.Keys(batch)), "+"))
		return nil
	}})
	(*handler)(r.Follower).Replace(nil, "1")
	r.apply(false)()
	r.applied = nil
	return r
}

func (r *rig) update(name, version string, size int) {
	doc := configmap.Document{Name: name, Values: []configmap.Value{{Key: "allows", Text: "#" + version + strings.Repeat("-", size)}}}
	(*handler)(r.Follower).Update(doc, version)
}

// parse completes the next edit in a lane, and applies what can be.
func (r *rig) parse(lane int) {
	e, _ := r.backlog.lanes[lane].Get()
	r.backlog.complete(e, new(r.conf.Parser.Parse(configmap.Allows, e.doc)))
	r.apply(false)()
}

func (r *rig) expect(t *testing.T, version string, batches ...string) {
	t.Helper()
	if got := r.conf.State.Status()[0].Version; got != version || !slices.Equal(r.applied, batches) {
		t.Errorf("got version %s after %q, want %s after %q", got, r.applied, version, batches)
	}
}

const small, large = 0, 2 // lanes

func TestChangesThatAreParsedInTimeApplyAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.update("large", "2", 1<<20)
		r.update("small", "3", 0)
		r.parse(small)
		r.expect(t, "1")
		r.parse(large)
		r.expect(t, "3", "large+small")
	})
}

func TestASmallChangeGoesAheadOfOneThatTakesLongToParse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.update("large", "2", 1<<20)
		r.update("small", "3", 0)
		r.parse(small)
		<-time.After(maxParseWait)
		r.apply(false)()
		r.expect(t, "1", "small")
		r.parse(large)
		r.expect(t, "3", "small", "large")
	})
}

func TestASlowParseNeverOverwritesALaterEdit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.update("grant", "2", 1<<20)
		(*handler)(r.Follower).Delete(configmap.Document{Name: "grant"}, "3")
		r.apply(false)()
		r.parse(large)
		r.expect(t, "3", "grant")
	})
}
