package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/postern-dev/postern/internal/policy/spelling"
)

const variablePrefix = "POSTERN_"

// readEnvironment sets the flags that were not given. It refuses a variable that looks like a misspelt setting, but ignores other
// unknown ones, because Kubernetes sets some for a Service named postern.
func readEnvironment(flags *pflag.FlagSet) (err error) {
	var known []string
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := variablePrefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		known = append(known, variable)
		if value := os.Getenv(variable); value != "" && !flag.Changed {
			if setErr := flags.Set(flag.Name, value); setErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", variable, setErr))
			}
		}
	})
	for _, assignment := range os.Environ() {
		variable, _, _ := strings.Cut(assignment, "=")
		if meant := spelling.Nearest(variable, known); meant != "" && !slices.Contains(known, variable) {
			err = errors.Join(err, fmt.Errorf("%s is not a setting (did you mean %s?)", variable, meant))
		}
	}
	return err
}
