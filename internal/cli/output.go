package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/postern-dev/postern/internal/config"
)

// outputFormat is the value of -o. It is empty for text.
type outputFormat string

func (o *outputFormat) register(cmd *cobra.Command) {
	cmd.Flags().VarP(o, "output", "o", "json or yaml")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
}

func (o *outputFormat) String() string { return string(*o) }
func (o *outputFormat) Type() string   { return "format" }

func (o *outputFormat) Set(value string) error {
	if value != "json" && value != "yaml" {
		return errors.New("expected json or yaml")
	}
	*o = outputFormat(value)
	return nil
}

func printData[T any](w io.Writer, format outputFormat, value T) error {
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
			_, _ = fmt.Fprint(table, config.Printable(cell), "\t")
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
	_, _ = fmt.Fprintln(w, config.Printable(fmt.Sprintf(format, args...)))
}

func warn(cmd *cobra.Command, format string, args ...any) {
	say(cmd.ErrOrStderr(), "warning: "+format, args...)
}
