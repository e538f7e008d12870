package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/cli/lint"
	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/printable"
)

// A Check validates manifests, with no cluster.
type Check struct {
	Assumptions
	Settings configmap.Settings
	// Namespace is the gateway's. It defaults to that of the ConfigMaps.
	Namespace string
	// ClusterDomain and ServiceNamespaces are the gateway's settings. With no ServiceNamespaces, all are taken as followed.
	ClusterDomain     string
	ServiceNamespaces []string
	Assertions        []string // files
	// ImportPorts are those that the gateway chooses from.
	ImportPorts imports.PortRange
	// Strict fails on warnings too.
	Strict bool
	Output Format
}

// Run checks files, folders and, for "-", standard input. It returns ErrNo if it has printed an error.
func (o Check) Run(con Console, paths []string) error {
	reader := manifest.Reader{LabelKey: o.Settings.LabelKey, Types: []manifest.Type{manifest.Service, manifest.EndpointSlice}, Lenient: true}
	files, err := reader.Read(paths, con.In)
	if err != nil {
		return err
	}
	o.Settings.Services = o.scope(files)
	result, c := check(files, o.Settings)
	if skipped := addServices(c, files); c.SelectedNamespaces() != nil {
		result.add(skipped...)
	}
	if err := o.applyFacts(con, c); err != nil {
		return err
	}
	result.add(lint.Across(c, o.At)...)
	result.add(lint.InImportPorts(c, cmp.Or(o.ImportPorts, imports.DefaultPorts))...)
	for _, path := range o.Assertions {
		text, err := manifest.ReadText(path, con.In)
		if err != nil {
			return fmt.Errorf("--assert: %w", err)
		}
		count, failures := lint.Assert(c, path, text, catalog.Question{At: o.At, Source: o.From})
		result.Assertions += count
		result.add(failures...)
	}
	return o.print(con, result)
}

type checkResult struct {
	ConfigMaps int             `json:"configMaps"`
	Assertions int             `json:"assertions"`
	Problems   []problemInFile `json:"problems"`

	fileOf map[string]string // by ConfigMap
}

type problemInFile struct {
	configmap.Problem
	File string `json:"file,omitempty"`
}

func (p problemInFile) String() string {
	if p.File == "" || p.File == manifest.StandardInput || strings.Contains(p.Cause, p.File) {
		return p.Problem.String()
	}
	return fmt.Sprintf("%s [%s]", p.Problem, printable.String(p.File))
}

func (r *checkResult) add(problems ...configmap.Problem) {
	for _, problem := range problems {
		r.Problems = append(r.Problems, problemInFile{problem, r.fileOf[problem.ConfigMap]})
	}
}

func check(files []manifest.File, settings configmap.Settings) (checkResult, *catalog.Catalog) {
	result := checkResult{Problems: []problemInFile{}, fileOf: map[string]string{}}
	for i, file := range files {
		if file.Err != nil {
			result.add(configmap.Problem{ConfigMap: file.Name, Cause: file.Err.Error()})
			files[i].ConfigMaps = nil
		}
		for _, warning := range file.Warnings {
			result.Problems = append(result.Problems, problemInFile{warning, file.Name})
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

func (o Check) print(con Console, r checkResult) error {
	if o.Output == "" {
		for _, problem := range r.Problems {
			say(con.Out, "%s", problem)
		}
	} else if err := printData(con.Out, o.Output, r); err != nil {
		return err
	}
	switch {
	case slices.ContainsFunc(r.Problems, func(p problemInFile) bool { return !p.Warning }):
		return ErrNo
	case r.ConfigMaps == 0:
		return fmt.Errorf("found no ConfigMap with the label %s", o.Settings.LabelKey)
	case o.Strict && len(r.Problems) > 0:
		return fmt.Errorf("--strict allows no warnings, and there are %d", len(r.Problems))
	}
	summary := fmt.Sprintf("ok: %d checked", r.ConfigMaps)
	if r.Assertions > 0 {
		summary += fmt.Sprintf("; assertions that hold: %d", r.Assertions)
	}
	if len(r.Problems) > 0 {
		summary += fmt.Sprintf("; warnings: %d (--strict fails on them)", len(r.Problems))
	}
	say(con.Err, "%s", summary)
	return nil
}
