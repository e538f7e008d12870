package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var updateReference = flag.Bool("update", false, "rewrite docs/commands.md")

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/commands.md"
	want := commandReference(newRootCommand().Commands())
	if *updateReference {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("docs/commands.md differs from the commands: run make docs (read error: %v)", err)
	}
}

// commandReference describes a flag once if several commands have it alike.
func commandReference(commands []*cobra.Command) string {
	const header, sharedFrom = "\n| Flag | Meaning |\n|---|---|\n", 3
	uses := map[string]int{}
	for _, cmd := range commands {
		cmd.Flags().VisitAll(func(f *pflag.Flag) { uses[flagRow(f)]++ })
	}
	var page, shared strings.Builder
	page.WriteString("# Commands\n\n`make docs` generates this page from the commands. [Operating](operating.md) shows them at work.\n")
	for _, cmd := range commands {
		text := cmd.Long
		if text == "" {
			text = cmd.Short + "."
		}
		fmt.Fprintf(&page, "\n## %s\n\n`postern %s`\n\n%s\n", cmd.Name(), cmd.Use, strings.ReplaceAll(text, "*", `\*`))
		if cmd.Example != "" {
			fmt.Fprintf(&page, "\n```sh%s\n```\n", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n"))
		}
		var own, also []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			switch row := flagRow(f); {
			case f.Hidden:
			case uses[row] < sharedFrom:
				own = append(own, row)
			default:
				also = append(also, "`--"+f.Name+"`")
				if !strings.Contains(shared.String(), row) {
					shared.WriteString(row)
				}
			}
		})
		if own != nil {
			page.WriteString(header + strings.Join(own, ""))
		}
		if also != nil {
			fmt.Fprintf(&page, "\n[Shared flags](#shared-flags): %s.\n", strings.Join(also, ", "))
		}
	}
	return page.String() + "\n## Shared flags\n" + header + shared.String()
}

func flagRow(f *pflag.Flag) string {
	value, usage := pflag.UnquoteUsage(f)
	name := strings.TrimSpace("--" + f.Name + " " + value)
	if f.Shorthand != "" {
		name = "-" + f.Shorthand + ", " + name
	}
	switch f.DefValue {
	case "", "false", "0", "0s", "[]":
	default:
		usage += " (default `" + f.DefValue + "`)"
	}
	return fmt.Sprintf("| `%s` | %s |\n", name, strings.ReplaceAll(usage, "|", `\|`))
}
