package haproxy

import (
	"bufio"
	"io"
	"regexp"
	"strings"

	"github.com/postern-dev/postern/internal/printable"
)

// routine matches HAProxy's messages about successful starts, reloads and stops, and about the servers that postern changes. The
// wording differs between versions.
var routine = regexp.MustCompile(`^\[[A-Z]+\] +\(\d+\) : (` + strings.Join([]string{
	`CLI : `,
	`Server deleted\.`,
	`('server \S+' : )?New server registered`,
	`Server \S+ is (UP/READY|going DOWN for maintenance)`,
	`backend '?slot\d+'? has no server available`,
	`Proxy \S+ stopped `,
	`(Initializing new|New) worker `,
	`Loading success`,
	`Reloading HAProxy|Reexecuting Master process`,
	`haproxy version is |path to executable is `,
	`Exiting Master process`,
	`(Current|Former) worker .* exited with code 0 `,
	// The master passes a signal to every worker, and so to one that was exiting already.
	`Former worker .* exited with code \d+ \(User defined signal 1\)`,
	`All workers exited\. Exiting\.\.\. \(0\)`,
}, "|") + `)`)

func (p *Proxy) relayLog(output io.ReadCloser) {
	defer func() { _ = output.Close() }()
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if !routine.Match(lines.Bytes()) {
			p.conf.Log.WithName("haproxy").Info(printable.String(lines.Text()))
		}
	}
}
