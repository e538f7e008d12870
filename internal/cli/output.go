// Package cli holds the workflows of the client commands. Each is a method of a struct of options, and prints to a Console. It must
// not import cobra or pflag: cmd/postern fills in the options.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// printTable aligns the columns, and escapes control characters in the cells.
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

// say prints one line, with control characters escaped.
func say(w io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(w, printable.String(fmt.Sprintf(format, args...)))
}

func (con Console) warn(format string, args ...any) {
	say(con.Err, "warning: "+format, args...)
}

// warnOf prints err as a warning, unless it is nil.
func (con Console) warnOf(err error) {
	if err != nil {
		con.warn("%v", err)
	}
}

// printManifests prints one List in JSON, or one document for each object in YAML. A comment that is not empty heads each document.
func printManifests[T any](w io.Writer, format Format, objects []T, comment string) error {
	if format == "json" {
		return printData(w, format, struct {
			metav1.TypeMeta
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []T             `json:"items"`
		}{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, Items: append([]T{}, objects...)})
	}
	for _, object := range objects {
		say(w, "---")
		if comment != "" {
			say(w, "# %s", comment)
		}
		if err := printData(w, format, object); err != nil {
			return err
		}
	}
	return nil
}
