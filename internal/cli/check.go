package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/catalog"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/imports"
	"github.com/postern-dev/postern/internal/lint"
	"github.com/postern-dev/postern/internal/manifest"
)

func newCheckCommand() *cobra.Command {
	var key labelKey
	var f formatFlags
	var assertions []string
	var at, from string
	var strict bool
	var facts factFiles
	var output outputFormat
	cmd := &cobra.Command{
		Use:   "check PATH...",
		Short: "Validate ConfigMap manifests, with no cluster",
		Long: `Validate the ConfigMaps in files, in folders, or on standard input (-): each by itself, then against each
other, then against a file of assertions. A folder is read as it stands, so pipe in what kustomize builds.
Exits with 1 if it finds an error or, with --strict, a warning.`,
		Example: `  postern check ./config
  kustomize build . | postern check - --assert access.yaml`,
		Args: takes(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, paths []string) error {
			defaults, err := questionAt(at, from)
			if err != nil {
				return err
			}
			if err := f.complete(cmd.Flags(), &key); err != nil {
				return err
			}
			files, err := readManifests(paths, cmd.InOrStdin(), string(key))
			if err != nil {
				return err
			}
			result, c := check(files, f.settings(key, "", []string{imports.AnyNamespace}))
			if err := facts.suppose(cmd, c); err != nil {
				return err
			}
			result.add(lint.Across(c, defaults.At)...)
			for _, path := range assertions {
				text, err := readText(cmd, path)
				if err != nil {
					return fmt.Errorf("--assert: %w", err)
				}
				count, failures := lint.Assert(c, path, text, defaults)
				result.Assertions += count
				result.add(failures...)
			}
			return result.print(cmd, output, key, strict)
		},
	}
	cmd.Flags().StringArrayVar(&assertions, "assert", nil, "also check the allow and deny assertions in this `file`; repeatable")
	cmd.Flags().StringVar(&at, "at", "", "judge expiry and assertions at this `time`, such as 2027-01-31T18:00:00Z")
	cmd.Flags().StringVar(&from, "from", "", "the client's `address`, for assertions that give none")
	cmd.Flags().BoolVar(&strict, "strict", false, "also exit with 1 on a warning")
	facts.register(cmd)
	key.register(cmd.Flags())
	f.register(cmd.Flags())
	output.register(cmd)
	return cmd
}

type checkResult struct {
	ConfigMaps int            `json:"configMaps"`
	Assertions int            `json:"assertions"`
	Problems   []filedProblem `json:"problems"`

	fileOf map[string]string // by ConfigMap
}

type filedProblem struct {
	config.Problem
	File string `json:"file,omitempty"`
}

func (p filedProblem) String() string {
	if p.File == "" || p.File == standardInput || strings.Contains(p.Cause, p.File) {
		return p.Problem.String()
	}
	return fmt.Sprintf("%s [%s]", p.Problem, config.Printable(p.File))
}

func (r *checkResult) add(problems ...config.Problem) {
	for _, problem := range problems {
		r.Problems = append(r.Problems, filedProblem{problem, r.fileOf[problem.ConfigMap]})
	}
}

func check(files []manifest.File, settings config.Settings) (checkResult, *catalog.Catalog) {
	result := checkResult{Problems: []filedProblem{}, fileOf: map[string]string{}}
	for i, file := range files {
		if file.Err != nil {
			result.add(config.Problem{ConfigMap: file.Name, Cause: file.Err.Error()})
			files[i].ConfigMaps = nil
		}
		for _, warning := range file.Warnings {
			result.Problems = append(result.Problems, filedProblem{warning, file.Name})
		}
		for _, doc := range files[i].ConfigMaps {
			result.fileOf[doc.Name] = cmp.Or(result.fileOf[doc.Name], file.Name)
		}
	}
	docs := manifest.Combine(files)
	c := catalog.Read(docs, settings)
	for _, item := range c.Items {
		for _, problem := range item.Problems {
			if !manifest.RepeatsClash(problem) {
				result.add(problem)
			}
		}
	}
	result.ConfigMaps = len(docs)
	return result, c
}

func (r checkResult) print(cmd *cobra.Command, output outputFormat, key labelKey, strict bool) error {
	if output == "" {
		for _, problem := range r.Problems {
			say(cmd.OutOrStdout(), "%s", problem)
		}
	} else if err := printData(cmd.OutOrStdout(), output, r); err != nil {
		return err
	}
	switch {
	case slices.ContainsFunc(r.Problems, func(p filedProblem) bool { return !p.Warning }):
		return errNo
	case r.ConfigMaps == 0:
		return fmt.Errorf("found no ConfigMap with the label %s", key)
	case strict && len(r.Problems) > 0:
		return fmt.Errorf("--strict allows no warnings, and there are %d", len(r.Problems))
	}
	summary := fmt.Sprintf("ok: %d checked", r.ConfigMaps)
	if r.Assertions > 0 {
		summary += fmt.Sprintf("; assertions that hold: %d", r.Assertions)
	}
	if len(r.Problems) > 0 {
		summary += fmt.Sprintf("; warnings: %d (--strict fails on them)", len(r.Problems))
	}
	say(cmd.ErrOrStderr(), "%s", summary)
	return nil
}
