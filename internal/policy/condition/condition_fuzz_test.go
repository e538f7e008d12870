package condition

import (
	"testing"
	"time"
)

func FuzzAConditionNeverOutlastsItsFacts(f *testing.F) {
	for _, seed := range []string{
		`user in facts.x.users`, `!has(facts.x.frozen) || true`, `facts["x"].?n.orValue(0) < target.port`, `[1].all(facts, .facts.x.n == facts)`,
		`cidr("192.0.2.0/24").containsIP(source.ip) && now.getHours("Asia/Tokyo") > 9`, `groups.exists(g, g.matches("^d"))`, `size(facts) > 0`,
		`1 +`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Compile(text)
		if err != nil {
			return
		}
		in := withFacts(t, "{users: [alice], n: 1}")
		again, err := c.Holds(in)
		if _, repeated := c.Holds(in); (err == nil) != (repeated == nil) {
			t.Fatalf("it says %v, and then %v", err, repeated)
		}
		if err == nil && c.Facts != nil && (again.IsZero() || again.After(noon.Add(time.Hour))) {
			t.Fatalf("it is not asked again until %s, when its facts are stale", again)
		}
		in.Facts = new(Facts)
		if _, without := c.Holds(in); c.Facts != nil && without == nil {
			t.Fatal("it holds without its facts")
		} else if c.Facts == nil && (err == nil) != (without == nil) {
			t.Fatal("it depends on a fact that it does not name")
		}
	})
}
