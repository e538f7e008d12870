package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/imports"
	"github.com/postern-dev/postern/internal/lint"
	"github.com/postern-dev/postern/internal/manifest"
)

func newCheckCommand() *cobra.Command {
	var key labelKey
	var f formatFlags
	cmd := &cobra.Command{
		Use:   "check PATH...",
		Short: "Validate ConfigMap manifests, with no cluster",
		Long:  "Validate the ConfigMaps in files, in folders, or on standard input (-). Exits with 1 if any is invalid.",
		Example: `  postern check ./config
  kustomize build . | postern check -`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := f.complete(cmd.Flags(), &key); err != nil {
				return err
			}
			options := lint.Options{LabelKey: string(key), Rules: f.rules, Imports: imports.Options{Namespaces: []string{imports.AnyNamespace}}}
			files, err := readManifests(paths, cmd.InOrStdin(), options.LabelKey)
			if err != nil {
				return err
			}
			return check(cmd, files, options)
		},
	}
	key.register(cmd.Flags())
	f.register(cmd.Flags())
	return cmd
}

func check(cmd *cobra.Command, files []manifest.File, options lint.Options) error {
	var problems []config.Problem
	for i, file := range files {
		if file.Err != nil {
			problems = append(problems, config.Problem{ConfigMap: file.Name, Cause: file.Err.Error()})
			files[i].ConfigMaps = nil
		}
	}
	docs := manifest.Combine(files)
	problems = append(problems, lint.Check(docs, options)...)
	for _, problem := range problems {
		_, _ = fmt.Fprintln(cmd.OutOrStdout(), problem)
	}
	switch {
	case config.Invalid(problems):
		return errNo
	case len(docs) == 0:
		return fmt.Errorf("found no ConfigMap with the label %s", options.LabelKey)
	}
	cmd.PrintErrf("ok: %d checked\n", len(docs))
	return nil
}

// readManifests reads files, folders and, for "-", standard input.
func readManifests(paths []string, stdin io.Reader, labelKey string) ([]manifest.File, error) {
	var files []manifest.File
	for _, path := range paths {
		if path == "-" {
			content, err := io.ReadAll(stdin)
			if err != nil {
				return nil, err
			}
			files = append(files, manifest.Parse("standard input", content, labelKey))
			continue
		}
		listing := manifest.Listing{Files: []manifest.Entry{{Path: path}}}
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			if listing, err = manifest.List(path); err != nil {
				return nil, err
			}
		}
		for _, entry := range listing.Files {
			content, err := os.ReadFile(entry.Path)
			if err != nil {
				return nil, err
			}
			files = append(files, manifest.Parse(entry.Path, content, labelKey))
		}
	}
	return files, nil
}
