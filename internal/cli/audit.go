package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/postern-dev/postern/internal/audit/history"
	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
)

// Audit holds the options of audit.
type Audit struct {
	// At most one question is set. With none, it is Granted if At is set, and otherwise Reached.
	Granted, Reached, Streams, Changes, Unused bool

	Target string
	Listen bool
	User   string

	At, Since, Until time.Time
	Output           Format // json or csv, or empty for a table
}

// Run answers the question from the files. "-" is standard input, and so is no file at all.
func (o Audit) Run(ctx context.Context, con Console, files []string) error {
	o.Granted = o.Granted || !o.At.IsZero() && !o.Reached && !o.Streams && !o.Changes && !o.Unused
	q, err := o.query()
	if err != nil {
		return err
	}
	inputs, err := auditInputs(con, files)
	if err != nil {
		return err
	}
	r := auditRun{ctx: ctx, con: con, inputs: inputs, query: q, output: o.Output}
	switch {
	case o.Granted:
		return grantedReport.answer(r)
	case o.Streams:
		return streamsReport.answer(r)
	case o.Changes:
		return changesReport.answer(r)
	case o.Unused:
		return unusedReport.answer(r)
	}
	return reachedReport.answer(r)
}

func (o Audit) query() (q history.Query, err error) {
	hasPeriod := !o.Since.IsZero() || !o.Until.IsZero()
	q = history.Query{User: o.User, Period: history.Period{Since: cmp.Or(o.At, o.Since), Until: cmp.Or(o.At, o.Until)}}
	switch {
	case o.Granted && hasPeriod:
		return q, errors.New("--granted and --at are about one time, so they cannot go with --since or --until")
	case !o.At.IsZero() && (hasPeriod || o.Changes || o.Unused):
		return q, errors.New("--at is one time (for a period, give only --since and --until)")
	case !o.Until.IsZero() && o.Until.Before(o.Since):
		return q, fmt.Errorf("--until %s is before --since %s", timeText(o.Until), timeText(o.Since))
	case o.Listen && o.Target == "":
		return q, errors.New("--listen needs --target")
	case o.User != "" && access.CheckName(o.User) != nil:
		return q, fmt.Errorf("--user: %w", access.CheckName(o.User))
	case o.Target == "":
		return q, nil
	}
	if q.Target, err = history.ParseTarget(o.Target, o.Listen); err != nil {
		return q, fmt.Errorf("--target: %w", err)
	}
	return q, nil
}

// auditInputs fails at once for a file that does not exist, since reading the ones before it may take minutes.
func auditInputs(con Console, files []string) (inputs []history.Input, err error) {
	if len(files) == 0 {
		if isTerminal(con.In) {
			return nil, errors.New("name the files of the log, or pipe it in, as from kubectl logs")
		}
		files = []string{"-"}
	}
	for _, path := range files {
		if path == "-" {
			open := func() (io.ReadCloser, error) { return io.NopCloser(con.In), nil }
			inputs = append(inputs, history.Input{Name: manifest.StandardInput, Open: open})
			continue
		}
		if info, err := os.Stat(path); err != nil {
			return nil, err
		} else if info.IsDir() {
			return nil, fmt.Errorf("%s is a folder (name the files in it)", path)
		}
		inputs = append(inputs, history.Input{Name: path, Open: func() (io.ReadCloser, error) { return os.Open(path) }})
	}
	return inputs, nil
}

func isTerminal(in io.Reader) bool {
	file, isFile := in.(*os.File)
	if !isFile {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// warnOfThePast keeps an answer from today's ConfigMaps from being taken for history.
func (a Assumptions) warnOfThePast(con Console, q catalog.Question) {
	target := q.Target.String()
	if q.Action == access.Listen {
		target += " --listen"
	}
	if a.AtGiven && a.At.Before(time.Now()) {
		con.warn("%s is in the past, but this answer is from today's ConfigMaps; "+
			"to see who was granted the target then, run postern audit FILE... --at %[1]s --target %s", timeText(a.At), target)
	}
}
