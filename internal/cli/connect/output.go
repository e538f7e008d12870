package connect

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/printable"
)

// A program that retries a refused connection would otherwise fill the terminal.
const repeatInterval = 5 * time.Second

// output is what the user sees. Much of it quotes the gateway, so all of it is escaped.
type output struct {
	table, messages io.Writer

	mu     sync.Mutex
	last   string
	lastAt time.Time
}

// say prints a message, unless it has just printed the same.
func (o *output) say(format string, args ...any) {
	o.mu.Lock()
	defer o.mu.Unlock()
	message := fmt.Sprintf(format, args...)
	if message == o.last && time.Since(o.lastAt) < repeatInterval {
		return
	}
	o.last, o.lastAt = message, time.Now()
	_, _ = fmt.Fprintln(o.messages, "postern: "+printableLines(message))
}

func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable.String(line)
	}
	return strings.Join(lines, "\n")
}

// A boundedBuffer keeps the start of what the gateway sends. The longest listing fits several times.
type boundedBuffer []byte

const maxOutput = 8 << 20

func (b *boundedBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), maxOutput-len(*b))]...)
	return len(p), nil
}

// A lineWriter passes each whole line to use, without its end.
type lineWriter struct {
	use     func(line []byte)
	partial boundedBuffer
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		text, whole := bytes.CutSuffix(part, []byte("\n"))
		_, _ = w.partial.Write(text) // it cannot fail
		if whole {
			w.use(w.partial)
			w.partial = nil
		}
	}
	return len(p), nil
}
