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

// A lineWriter passes each whole line to use, without its end.
type lineWriter struct {
	use     func(line []byte)
	partial []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		w.partial = append(w.partial, part...)
		if line, whole := bytes.CutSuffix(w.partial, []byte("\n")); whole {
			w.use(line)
			w.partial = nil
		}
	}
	return len(p), nil
}
