package haproxy

import (
	"fmt"
	"testing"
)

// BenchmarkUpdateRoutes changes one of 3,000 routes with a header filter. It leaves HAProxy out.
func BenchmarkUpdateRoutes(b *testing.B) {
	match := func(path int, note string) *Match {
		return &Match{Path: fmt.Sprint("/", path), Action: &Action{Edits: Edits{Request: []Edit{{Set, Pair{"x-note", note}}}}}}
	}
	for _, count := range []int{1, 3000} {
		b.Run(fmt.Sprint("hosts=", count), func(b *testing.B) {
			hosts := make([]Host, count)
			for i := range 3000 {
				hosts[i%count] = Host{fmt.Sprint(i%count, ".test"), append(hosts[i%count].Matches, match(i, ""))}
			}
			r, mute, m := newRoutes(nil), &runtimeAPI{err: errNeedsReload}, &Model{Frontends: []Frontend{{Hosts: hosts}}}
			r.update(mute, m)
			for i := 0; b.Loop(); i++ {
				hosts[0].Matches = append([]*Match{match(0, fmt.Sprint(i))}, hosts[0].Matches[1:]...)
				r.update(mute, m)
			}
		})
	}
}
