package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/postern-dev/postern/internal/audit/history"
	"github.com/postern-dev/postern/internal/printable"
)

// This file prints the answers of audit. They may have millions of rows, so it formats one row at a time.

type auditRun struct {
	ctx    context.Context
	con    Console
	inputs []history.Input
	query  history.Query
	output Format
}

// An auditReport is a question and the form of its answer.
type auditReport[Row any] struct {
	name string
	ask  func(context.Context, []history.Input, history.Query) (history.Answer[Row], error)
	// nothing is the answer if there are no rows.
	nothing string
	columns []column[Row]
}

// A column has a title if the table shows it, and a field if CSV does. The table leaves it out if it is empty.
type column[Row any] struct {
	title, field string
	cell         func(*Row) string
}

func (r auditReport[Row]) answer(run auditRun) error {
	answer, err := r.ask(run.ctx, run.inputs, run.query)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(run.con.Out) // it keeps the first error
	switch run.output {
	case "json":
		err = r.printJSON(out, answer)
	case "csv":
		r.printCSV(out, answer)
	default:
		r.printTable(out, answer, run.query)
	}
	if run.output != "" && len(answer.Gaps) > 0 {
		run.con.warn("the answer may be incomplete; it lists the gaps in the log (%d)", len(answer.Gaps))
	}
	return cmp.Or(err, out.Flush())
}

func (r auditReport[Row]) printTable(out io.Writer, answer history.Answer[Row], q history.Query) {
	// A longer cell shifts the rest of its row, instead of widening all rows.
	const widest, between = 60, 3
	columns := slices.DeleteFunc(slices.Clone(r.columns), func(c column[Row]) bool { return c.title == "" })
	widths, empty := make([]int, len(columns)), true
	for row := range answer.Rows {
		empty = false
		for i, c := range columns {
			if cell := printable.String(c.cell(&row)); cell != "" {
				widths[i] = max(widths[i], len(c.title), min(utf8.RuneCountInString(cell), widest))
			}
		}
	}
	printRow := func(cell func(column[Row]) string) {
		var line strings.Builder
		for i, c := range columns {
			if widths[i] > 0 {
				text := cmp.Or(printable.String(cell(c)), "-")
				line.WriteString(text + strings.Repeat(" ", max(0, widths[i]-utf8.RuneCountInString(text))+between))
			}
		}
		_, _ = fmt.Fprintln(out, strings.TrimRight(line.String(), " "))
	}
	switch {
	case !empty:
		printRow(func(c column[Row]) string { return c.title })
		for row := range answer.Rows {
			printRow(func(c column[Row]) string { return c.cell(&row) })
		}
		say(out, "")
	case len(answer.Gaps) > 0:
		say(out, "Not known: the log shows nothing%s, but it has gaps.", about(q))
	default:
		say(out, "%s%s.", r.nothing, about(q))
	}
	printExtent(out, answer.Period, answer.Replicas, answer.Gaps)
}

// about repeats what narrowed the question.
func about(q history.Query) string {
	var parts []string
	if q.User != "" {
		parts = append(parts, "user "+q.User)
	}
	if q.Target.IsSet() {
		parts = append(parts, "target "+q.Target.String())
	}
	if parts == nil {
		return ""
	}
	return " (" + strings.Join(parts, ", ") + ")"
}

// printExtent says what the answer rests on.
func printExtent(out io.Writer, period history.Period, replicas []string, gaps []history.Gap) {
	const shown = 10
	when := fmt.Sprintf("From %s to %s", timeText(period.Since), timeText(period.Until))
	if period.Since.Equal(period.Until) {
		when = "At " + timeText(period.Until)
	}
	if len(replicas) > shown {
		when += fmt.Sprintf(", by the logs of %d replicas", len(replicas))
	} else if len(replicas) > 0 {
		when += ", by the log of " + strings.Join(replicas, ", ")
	}
	if len(gaps) == 0 {
		say(out, "%s, with no gap.", when)
		return
	}
	say(out, "%s. The answer may be incomplete:", when)
	for _, gap := range gaps[:min(len(gaps), shown)] {
		say(out, "  gap: %s", gap.Message)
	}
	if len(gaps) > shown {
		say(out, "  and %d more, which -o json and -o csv list", len(gaps)-shown)
	}
}

func (r auditReport[Row]) printJSON(out io.Writer, answer history.Answer[Row]) error {
	head, err := printableJSON(struct {
		Question string        `json:"question"`
		Since    time.Time     `json:"since"`
		Until    time.Time     `json:"until"`
		Replicas []string      `json:"replicas"`
		Complete bool          `json:"complete"`
		Gaps     []history.Gap `json:"gaps"`
	}{r.name, answer.Period.Since, answer.Period.Until, append([]string{}, answer.Replicas...), len(answer.Gaps) == 0,
		append([]history.Gap{}, answer.Gaps...)}, "  ")
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(out, "%s,\n  \"rows\": [", strings.TrimSuffix(head, "\n}"))
	separator := ""
	for row := range answer.Rows {
		text, err := printableJSON(row, "")
		if err != nil {
			return err
		}
		_, _ = fmt.Fprintf(out, "%s\n    %s", separator, text)
		separator = ","
	}
	_, err = fmt.Fprint(out, "\n  ]\n}\n")
	return err
}

// printableJSON also escapes the characters that JSON allows in a string and that control a terminal.
func printableJSON[T any](value T, indent string) (string, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	err := encoder.Encode(value)
	var text strings.Builder
	text.Grow(encoded.Len())
	for _, r := range strings.TrimSpace(encoded.String()) {
		if r == '\n' || strconv.IsPrint(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String(), err
}

// printCSV prints the gaps as rows too, so that they stay with the answer when it is passed on.
func (r auditReport[Row]) printCSV(out io.Writer, answer history.Answer[Row]) {
	columns := slices.DeleteFunc(slices.Clone(r.columns), func(c column[Row]) bool { return c.field == "" })
	writer := csv.NewWriter(out)
	defer writer.Flush()
	write := func(kind, gap string, cell func(column[Row]) string) {
		cells := append(make([]string, 0, len(columns)+2), kind)
		for _, c := range columns {
			cells = append(cells, cell(c))
		}
		_ = writer.Write(append(cells, spreadsheetText(gap))) // out keeps the error
	}
	write("row", "gap", func(c column[Row]) string { return c.field })
	for row := range answer.Rows {
		write(r.name, "", func(c column[Row]) string {
			if slices.Contains(numericFields, c.field) {
				return c.cell(&row)
			}
			return spreadsheetText(c.cell(&row))
		})
	}
	for _, gap := range answer.Gaps {
		write("gap", gap.Message, func(column[Row]) string { return "" })
	}
}

const formulaSigns = "=+-@＝＋－＠"

var (
	// Where the list separator is a semicolon, a spreadsheet also starts a cell after each of those.
	formulaAfterSemicolon = regexp.MustCompile(`;([ "]*[=+\-@＝＋－＠])`)
	numberLike            = regexp.MustCompile(`^[0-9.]+([eE][-+]?[0-9]+)?$`)
)

// spreadsheetText puts an apostrophe before whatever a spreadsheet would run as a formula, or turn into a number.
func spreadsheetText(text string) string {
	text = printable.String(text)
	if strings.Contains(text, ";") {
		text = formulaAfterSemicolon.ReplaceAllString(text, ";'$1")
	}
	first, _ := utf8.DecodeRuneInString(strings.TrimLeft(text, ` "`))
	if strings.ContainsRune(formulaSigns, first) || numberLike.MatchString(text) {
		return "'" + text
	}
	return text
}
