package portal

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestARequestIsReadWithOrWithoutItsQuotes(t *testing.T) {
	all := builtIns()
	request := all[slices.IndexFunc(all, func(b builtIn) bool { return b.name == "request" })]
	for line, want := range map[string]string{
		`db:1 --reason fix it --for 2h`:         `db:1 "fix it" 2h0m0s false false <nil>`,
		`--FOR=2H --wait db:1 --reason=fix it`:  `db:1 "fix it" 2h0m0s true false <nil>`,
		`db:1 --reason "a --wait b" -o json`:    `db:1 "a --wait b" 0s false true <nil>`,
		`'db:1' --reason='it is "slow"' --wait`: `db:1 "it is \"slow\"" 0s true false <nil>`,
		`db:1 --reason "orders" is slow, df -h`: `db:1 "\"orders\" is slow, df -h" 0s false false <nil>`,
		`db:1 --reason "`:                       `db:1 "\"" 0s false false <nil>`,
		`db:1 --reason --wait`:                  `db:1 "" 0s true false <nil>`,
		`--reason fix db:1 -ojson`:              `write it as: request TARGET`,
		`db:1 db:2 --reason x`:                  `write it as: request TARGET`,
		`db:1 --why x -o json`:                  `true write it as: request TARGET`,
		`db:1 --reason x --for`:                 `--for: expected a time`,
		`db:1 --reason x -o yaml`:               `-o takes json or text`,
	} {
		c, err := request.parse(strings.Fields(line))
		if got := fmt.Sprintf("%s %q %s %t %t %v", c.argument, c.reason, c.period, c.wait, c.asJSON, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}
