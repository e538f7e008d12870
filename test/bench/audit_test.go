package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// BenchmarkAudit pipes a generated log into each question, and into a loop that only decodes each line. Generating the log takes part of
// the machine in both cases.
func BenchmarkAudit(b *testing.B) {
	const million = 1_000_000
	type question struct {
		name    string
		args    []string
		wrapped bool
	}
	questions := []question{
		{name: "granted", args: []string{"--granted", "--target", "db-7.prod:5432"}},
		{name: "reached"},
		{name: "changes", args: []string{"--changes", "--user", "user-7"}},
		{name: "unused", args: []string{"--unused"}},
	}
	large := []question{{name: "streams", args: []string{"--streams"}}, {name: "wrapped", wrapped: true}}
	for _, size := range []struct {
		name      string
		lines     int
		questions []question
	}{{"1M", million / *shrink, append(large, questions...)}, {"10M", 10 * million / *shrink, questions}} {
		var decoding time.Duration
		for _, q := range size.questions {
			runOnce(b, size.name+"/"+q.name, func(b *testing.B) figures {
				if decoding == 0 {
					decoding = timeDecoding(b, auditLog(b, size.lines, false))
				}
				took, peak := timeAudit(b, auditLog(b, size.lines, q.wrapped), q.args)
				seconds, peer := took.Seconds(), decoding.Seconds()
				return figures{"s": seconds, "peak-MiB": peak, "unmarshal-s": peer, "s/unmarshal": seconds / peer}
			})
		}
	}
}

func timeDecoding(b *testing.B, log io.Reader) time.Duration {
	start, lines := time.Now(), bufio.NewScanner(log)
	lines.Buffer(make([]byte, 1<<20), 1<<20)
	for lines.Scan() {
		var line struct {
			Time                                                                          time.Time
			Event, User, Key, Source, Action, Target, ConfigMap, Service, Address, Reason string
			Grant, Grantee, Replica, Instance                                             string
			ID, Seq, BytesSent, BytesReceived                                             uint64
			Seconds                                                                       float64
		}
		if err := json.Unmarshal(lines.Bytes(), &line); err != nil {
			b.Fatal(err)
		}
	}
	return time.Since(start)
}

// timeAudit fails unless the answer has rows and no gap. Off Linux, the peak is 0.
func timeAudit(b *testing.B, log io.Reader, args []string) (took time.Duration, peakMiB float64) {
	var answer headWriter
	cmd := testbed.Postern(b, append([]string{"audit", "-o", "json"}, args...)...)
	cmd.Stdin, cmd.Stdout = log, &answer
	start := time.Now()
	process := testbed.Start(b, cmd)
	for ; process.Running(); time.Sleep(10 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.PID())) // it may have just ended
		_, rest, _ := strings.Cut(string(status), residentPeak)
		var kib float64
		if _, err := fmt.Sscan(rest, &kib); err == nil {
			peakMiB = kib / 1024
		}
	}
	took = time.Since(start)
	if process.Wait() != 0 || !bytes.Contains(answer, []byte(`"complete": true`)) || !bytes.Contains(answer, []byte("\"rows\": [\n    {")) {
		b.Fatalf("the answer begins:\n%s", answer)
	}
	return took, peakMiB
}

// A headWriter keeps the start of what is written.
type headWriter []byte

func (w *headWriter) Write(p []byte) (int, error) {
	const kept = 4096
	*w = append(*w, p[:min(len(p), kept-len(*w))]...)
	return len(p), nil
}

// auditLog streams the log of two replicas for 1,000 users. It has a baseline every 100,000 lines, and one line in fifty is a change.
func auditLog(b *testing.B, lines int, wrapped bool) io.Reader {
	reader, writer := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		g := logGenerator{out: bufio.NewWriterSize(writer, 64<<10), wrapped: wrapped, now: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)}
		g.run(lines)
		writer.CloseWithError(g.out.Flush())
	}()
	b.Cleanup(func() {
		reader.Close()
		<-done
	})
	return reader
}

const logUsers = 1000

type logGenerator struct {
	out     *bufio.Writer
	wrapped bool
	now     time.Time
	seq     [2]int
	line    []byte
}

func (g *logGenerator) written() int { return g.seq[0] + g.seq[1] }

func (g *logGenerator) write(replica int, fields ...string) {
	g.seq[replica]++
	line := g.now.AppendFormat(append(g.line[:0], `{"time":"`...), time.RFC3339Nano)
	line = append(line, `",`...)
	for _, field := range fields {
		line = append(line, field...)
	}
	line = append(line, [...]string{`,"replica":"postern-a","instance":"5f0c1d2e3a4b","seq":`,
		`,"replica":"postern-b","instance":"9e8d7c6b5a40","seq":`}[replica]...)
	g.line = append(strconv.AppendInt(line, int64(g.seq[replica]), 10), '}')
	if g.wrapped {
		fmt.Fprintf(g.out, `{"log":"%s\n","stream":"stdout"}`+"\n", bytes.ReplaceAll(g.line, []byte(`"`), []byte(`\"`)))
	} else {
		_, _ = g.out.Write(append(g.line, '\n')) // Flush returns the error
	}
}

func (g *logGenerator) writeBoth(fields ...string) {
	g.write(0, fields...)
	g.write(1, fields...)
}

func (g *logGenerator) at() string { return `,"at":"` + g.now.Format(time.RFC3339Nano) + `"` }

func (g *logGenerator) run(lines int) {
	var subjects [logUsers]string
	for i := range subjects {
		subjects[i] = fmt.Sprintf(`,"user":"user-%d","key":"SHA256:%043d","source":"192.0.2.7:50000","action":"dial",`+
			`"target":"db-%d.prod:5432","configMap":"user-%[1]d","service":"prod/db-%[3]d","address":"10.96.0.1:5432",`+
			`"grant":"db-%[3]d.prod.svc:5432","grantee":"user-%[1]d"`, i, i, i%50)
	}
	g.writeBoth(`"event":"start"`)
	for n, nextBaseline := 0, 0; g.written() < lines; n++ {
		if g.written() >= nextBaseline {
			g.baseline()
			nextBaseline += 100_000
		}
		id := strconv.Itoa(n/2 + 1)
		g.write(n%2, `"event":"open","id":`, id, subjects[n%logUsers])
		g.now = g.now.Add(1500 * time.Millisecond)
		g.write(n%2, `"event":"close","id":`, id, subjects[n%logUsers], `,"bytesSent":1234,"bytesReceived":56789,"seconds":1.5`)
		if n%100 == 0 {
			user := n / 100 % logUsers
			grant := fmt.Sprintf(`[{"kind":"grant","configMap":"user-%d","user":"user-%[1]d","action":"dial","target":"cache.prod.svc:6379",`+
				`"expires":%q}]`, user, g.now.Add(2*time.Hour).Format(time.RFC3339))
			g.writeBoth(`"event":"change"`, g.at(), `,"author":"admin","authorFrom":"caller","reason":"a ticket","gained":`, grant)
			g.now = g.now.Add(time.Second)
			g.writeBoth(`"event":"change"`, g.at(), `,"lost":`, grant)
		}
	}
	g.writeBoth(`"event":"stop"`)
}

func (g *logGenerator) baseline() {
	g.writeBoth(`"event":"baseline-begin"`, g.at(),
		`,"scope":{"domain":"cluster.local","search":["gate.svc.cluster.local","svc.cluster.local","cluster.local"],"own":"gate"}`)
	for i := range logUsers {
		g.writeBoth(`"event":"baseline"`, g.at(), fmt.Sprintf(`,"author":"helm","authorFrom":"field-manager","items":[`+
			`{"kind":"key","configMap":"user-%d","user":"user-%[1]d","key":"SHA256:%043[1]d"},`+
			`{"kind":"grant","configMap":"user-%[1]d","user":"user-%[1]d","action":"dial","target":"db-%[2]d.prod.svc:5432"}]`, i, i%50))
	}
	g.writeBoth(`"event":"baseline-end"`, g.at())
}
