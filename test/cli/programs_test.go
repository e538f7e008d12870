package cli

import (
	"errors"
	"os"
	"os/exec"
	"strconv"

	"github.com/postern-dev/postern/test/testbed"
)

func init() {
	register("[!] postern [ARG...]", func(s *script, args []string) { s.run("postern", args) })
	register("[!] kubectl [ARG...]", func(s *script, args []string) { s.run("kubectl", args) })
	register("exits STATUS PROGRAM [ARG...]", (*script).exits)
	register("expand FILE...", (*script).expand)
	register("apply FILE...", (*script).apply)
	register("account NAME [VERB...]", (*script).account)
}

// run expects status 0 or, if negated, 1, so that a crash does not count as a refusal.
func (s *script) run(program string, args []string) {
	want := "0"
	if s.negated {
		want = "1"
	}
	s.exits(append([]string{want, program}, args...))
}

func (s *script) exits(args []string) {
	if status := s.status(args[1], args[2:]...); strconv.Itoa(status) != args[0] {
		s.Fatalf("%s exited with %d, want %s", args[1], status, args[0])
	}
}

// status runs a program, and leaves its output for stdout and stderr to match.
func (s *script) status(program string, args ...string) int {
	err := s.Exec(program, args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	s.Check(err)
	return 0
}

// expand replaces the variables in files.
func (s *script) expand(files []string) {
	for _, file := range files {
		s.write(file, os.Expand(s.ReadFile(file), s.Getenv))
	}
}

func (s *script) write(file, text string) { s.Check(os.WriteFile(s.MkAbs(file), []byte(text), 0o600)) }

// apply expands manifests and applies them.
func (s *script) apply(files []string) {
	s.expand(files)
	for _, file := range files {
		s.run("kubectl", []string{"apply", "--validate=false", "--filename", file})
	}
}

// account writes NAME.kubeconfig, for a ServiceAccount that may use only the verbs, on ConfigMaps.
func (s *script) account(args []string) {
	name, verbs := args[0], args[1:]
	account := s.namespace.ServiceAccount(s.t, name)
	if len(verbs) > 0 {
		s.namespace.Permit(s.t, name, verbs...)
	}
	s.write(name+".kubeconfig", testbed.ReadFile(s.t, account.Kubeconfig(s.t)))
}
