package cli

import (
	"fmt"
	"strconv"

	"github.com/postern-dev/postern/test/testbed"
)

func init() { register("free-range NAME COUNT", (*script).freeRange) }

// freeRange puts FIRST-LAST in $NAME, for ports on which nothing listens, and FIRST in $NAME_first.
func (s *script) freeRange(args []string) {
	count, err := strconv.Atoi(args[1])
	s.Check(err)
	var first, last int
	for last == 0 || last-first+1 < count {
		port, err := strconv.Atoi(testbed.Port(testbed.FreeAddr(s.t)))
		s.Check(err)
		if port != last+1 {
			first = port
		}
		last = port
	}
	s.Setenv(args[0], fmt.Sprint(first, "-", last))
	s.Setenv(args[0]+"_first", strconv.Itoa(first))
}
