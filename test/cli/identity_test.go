package cli

import (
	"strings"

	"github.com/postern-dev/postern/test/testbed"
)

func init() {
	register("capture NAME", func(s *script, args []string) { s.Setenv(args[0], strings.TrimSpace(s.ReadFile("stdout"))) })
	register("[!] stock-ssh [ARG...]", func(s *script, args []string) { s.run(testbed.Program(s.t, "ssh"), args) })
}
