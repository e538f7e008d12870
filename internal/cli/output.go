// Package cli holds the workflows of the client commands. Each is a struct of options with a Run
// method, which prints to a Console. It may not import cobra or pflag: cmd/postern fills the options in.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"sigs.k8s.io/yaml"

	"github.com/postern-dev/postern/internal/printable"
)

// A Console is where a command reads and prints. Results go to Out, and warnings to Err.
type Console struct {
	In       io.Reader
	Out, Err io.Writer
}

// A Format is json or yaml. It is empty for text.
type Format string

// ErrNo ends a command with status 1 after it has printed its answer.
var ErrNo = errors.New("no")

func printData[T any](w io.Writer, format Format, value T) error {
	if format == "json" {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	text, err := yaml.Marshal(value)
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}

// printTable keeps the text in cells from steering the terminal.
func printTable(w io.Writer, rows [][]string) {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			_, _ = fmt.Fprint(table, printable.String(cell), "\t")
		}
		_, _ = fmt.Fprintln(table)
	}
	_ = table.Flush()
	for line := range strings.Lines(aligned.String()) {
		_, _ = fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}

// say prints one line, which stays text.
func say(w io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(w, printable.String(fmt.Sprintf(format, args...)))
}

func (con Console) warn(format string, args ...any) {
	say(con.Err, "warning: "+format, args...)
}
