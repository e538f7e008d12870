package bench

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

var (
	turnTime = flag.Duration("turn", 300*time.Millisecond, "how long each contender is measured in a round; five times as long over distance")
	warmUp   = flag.Duration("warm-up", 50*time.Millisecond, "how long a load runs before it is measured, on top of 29 round trips")
	rounds   = flag.Int("rounds", 9, "how many turns each contender gets; a third as many over distance")
	entrants = flag.String("contenders", "", "run only the contenders that match this regular expression")
)

// figures are measurements, by unit.
type figures map[string]float64

// runOnce runs a sub-benchmark that keeps its own time. It measures in the call with b.N = 1, which
// begins each -count, and only repeats the figures in the calls that -benchtime adds.
func runOnce(b *testing.B, name string, measure func(*testing.B) figures) {
	var measured figures
	b.Run(name, func(b *testing.B) {
		if b.N == 1 {
			measured = measure(b)
		}
		b.ReportMetric(0, "ns/op")
		for unit, value := range measured {
			b.ReportMetric(value, unit)
		}
	})
}

// contest puts contenders under the same load in turns, so that changes in the machine's speed affect all of them equally.
type contest struct {
	contenders []contender
	network    testbed.Network // what lies between the two ends of a contender; if zero, loopback
	export     bool
}

func (c contest) run(b *testing.B, loads ...load) {
	picked, err := regexp.Compile(*entrants)
	if err != nil {
		b.Fatalf("-contenders: %v", err)
	}
	c.contenders = slices.DeleteFunc(slices.Clone(c.contenders), func(who contender) bool { return !picked.MatchString(who.name) })
	for _, load := range loads {
		runOnce(b, load.name, func(b *testing.B) figures { return c.summarize(c.measure(b, load)) })
	}
}

// measure returns each contender's figures, round by round.
func (c contest) measure(b *testing.B, load load) [][]figures {
	if c.network.RoundTrip > 0 {
		return c.measureOverDistance(b, load)
	}
	s := site{b: b, backend: startBackend(b), export: c.export}
	routes := make([]route, len(c.contenders))
	for i, who := range c.contenders {
		routes[i] = who.start(s)
	}
	turns := make([]turn, len(routes))
	for i, route := range routes {
		turns[i] = s.turnOf(route)
	}
	return c.takeTurns(b, *rounds, func(i int) (figures, error) { return load.run(turns[i]) })
}

// takeTurns calls play with the index of each contender, round by round.
func (c contest) takeTurns(b *testing.B, rounds int, play func(contender int) (figures, error)) [][]figures {
	results := make([][]figures, len(c.contenders))
	for round := range max(1, rounds) {
		for place := range c.contenders {
			i := (round + place) % len(c.contenders) // another goes first in each round
			result, err := play(i)
			if err != nil {
				b.Fatalf("%s: %v", c.contenders[i].name, err)
			}
			results[i] = append(results[i], result)
		}
	}
	return results
}

// turnOf waits until the route serves.
func (s site) turnOf(r route) turn {
	s.waitServing(r)
	t := turn{site: s, addr: r.addr, pids: withDescendants(r.processes), warmUp: *warmUp, length: *turnTime}
	if s.distance != nil {
		t.warmUp += slowStartRoundTrips * s.rtt
		t.length *= distantTurnFactor
	}
	return t
}

// summarize returns the medians as NAME-UNIT, and as NAME/PEER-UNIT the median of the
// ratios to each peer in the same round, which the machine's drift leaves alone.
func (c contest) summarize(results [][]figures) figures {
	samples := map[string][]float64{}
	var peers []int
	for i, who := range c.contenders {
		for round, result := range results[i] {
			for unit, value := range result {
				samples[who.name+"-"+unit] = append(samples[who.name+"-"+unit], value)
				for _, peer := range peers {
					if results[peer][round][unit] <= 0 {
						continue
					}
					ratio := who.name + "/" + c.contenders[peer].name + "-" + unit
					samples[ratio] = append(samples[ratio], value/results[peer][round][unit])
				}
			}
		}
		if who.peer {
			peers = append(peers, i)
		}
	}
	summary := figures{}
	for name, values := range samples {
		slices.Sort(values)
		summary[name] = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	return summary
}

func (s site) waitServing(r route) {
	testbed.Retry(s.b, r.addr+" leads to the backend", func() (time.Duration, error) { return s.request(r.addr) })
}

// Fields of /proc/PID/stat, counted from the one after the program's name.
const statParent, statUserTicks, statSystemTicks = 1, 11, 12

// readStat returns nil for a process that has ended, and off Linux.
func readStat(pid int) []int {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	var stat []int
	for _, field := range strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:])) {
		number, _ := strconv.Atoi(field) // the fields in use are all numbers
		stat = append(stat, number)
	}
	return stat
}

// withDescendants is needed for sshd, whose children do the work.
func withDescendants(processes []*testbed.Process) []int {
	children := map[int][]int{}
	dirs, _ := filepath.Glob("/proc/[0-9]*") // fails only on a bad pattern
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		if stat := readStat(pid); stat != nil {
			children[stat[statParent]] = append(children[stat[statParent]], pid)
		}
	}
	var pids []int
	for _, process := range processes {
		pids = append(pids, process.PID())
	}
	for i := 0; i < len(pids); i++ {
		pids = append(pids, children[pids[i]]...)
	}
	return pids
}

func cpuSeconds(pids []int) float64 {
	const ticksPerSecond = 100
	ticks := 0
	for _, pid := range pids {
		if stat := readStat(pid); stat != nil {
			ticks += stat[statUserTicks] + stat[statSystemTicks]
		}
	}
	return float64(ticks) / ticksPerSecond
}
