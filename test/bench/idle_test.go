package bench

import (
	"flag"
	"os"
	"syscall"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

var idleStreams = flag.Int("idle-streams", 10_000, "how many streams BenchmarkIdleStreams holds open")

// idleBatch is how many of the clients' descriptors this process holds at once.
const idleBatch = 500

// BenchmarkIdleStreams measures how much each gateway of a link grows for an idle stream.
func BenchmarkIdleStreams(b *testing.B) {
	for _, link := range []contender{fastLink, plainLink} {
		runOnce(b, link.name, func(b *testing.B) figures { return measureIdle(b, link) })
	}
}

func measureIdle(b *testing.B, link contender) figures {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		b.Fatal(err)
	}
	if need := uint64(*idleStreams + 3*idleBatch); limit.Cur < need {
		testbed.Skip(b, "needs %d descriptors and may have %d (raise ulimit -n, or lower -idle-streams)", need, limit.Cur)
	}
	s := site{b: b, backend: startBackend(b)}
	route := link.start(s)
	s.waitServing(route)
	west, east := route.processes[0], route.processes[1]
	westBefore, eastBefore := residentMiB(b, west, residentNow), residentMiB(b, east, residentNow)
	for left := *idleStreams; left > 0; left -= idleBatch {
		parkStreams(b, route.addr, min(left, idleBatch))
	}
	kibEach := 1024 / float64(*idleStreams)
	return figures{
		"dialling-KiB/stream": (residentMiB(b, west, residentNow) - westBefore) * kibEach,
		"dialled-KiB/stream":  (residentMiB(b, east, residentNow) - eastBefore) * kibEach,
	}
}

// parkStreams opens streams, echoes 1 KiB on each, and leaves them with a sleeping child. Both ends
// in this process would take twice the descriptors that a gateway needs.
func parkStreams(b *testing.B, addr string, count int) {
	holder := testbed.Command(testbed.Program(b, "sleep"), "3600")
	message := make([]byte, 1<<10)
	for range count {
		conn, err := open(addr, askEcho)
		if err != nil {
			b.Fatal(err)
		}
		var file *os.File
		if _, err = ping(conn, message); err == nil {
			file, err = conn.File()
		}
		conn.Close()
		if err != nil {
			b.Fatal(err)
		}
		defer file.Close()
		holder.ExtraFiles = append(holder.ExtraFiles, file)
	}
	testbed.Start(b, holder)
}
