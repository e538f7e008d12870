package portal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"github.com/postern-dev/postern/internal/approval"
	"github.com/postern-dev/postern/internal/dataplane/sshserver"
	"github.com/postern-dev/postern/internal/printable"
)

// The exit statuses of a command. The last three are those of request --wait.
const (
	succeeded = 0
	failed    = 1
	rejected  = 2
	lapsed    = 3
	ended     = 4
)

// A builtIn is a command.
type builtIn struct {
	name, summary string
	// argument names the one word that it takes, in brackets if that is optional. options are those that it takes besides -o.
	argument  string
	options   []option
	forGuests bool
	run       func(*visit, context.Context, call) (reply, error)
}

// A reply is the result of a command that has not failed.
type reply struct {
	text, json string // on standard output
	note       string // on standard error
	status     uint32
}

func builtIns() []builtIn {
	remark := []option{reasonOption}
	return []builtIn{
		{name: "ls", summary: "list what you may reach, until when, and what you may ask for",
			options: []option{watchOption}, run: (*visit).runLs},
		{name: "ssh-config", summary: "print a block for ~/.ssh/config that forwards all of that",
			argument: "[NAME]", options: []option{knownHostsOption}, run: (*visit).runSSHConfig},
		{name: "whoami", summary: "show who this key is, and its groups", run: (*visit).runWhoami},
		{name: "login", summary: "sign this key in with a job's token from standard input, or show how a person signs in",
			forGuests: true, run: (*visit).runLogin},
		{name: "logout", summary: "end this key's sign-in, and close its connections", run: (*visit).runLogout},
		{name: "request", summary: "ask for a target that needs approval, and print the request's ID",
			argument: "TARGET", options: []option{reasonOption, forOption, waitOption}, run: (*visit).runRequest},
		{name: "requests", summary: "list your requests, and those that you may answer", run: (*visit).runRequests},
		{name: "approve", summary: "approve somebody's request", argument: "ID", options: remark, run: runAnswer((*approval.Service).Approve)},
		{name: "reject", summary: "reject somebody's request", argument: "ID", options: remark, run: runAnswer((*approval.Service).Reject)},
		{name: "withdraw", summary: "end a request or an approval",
			argument: "ID", options: remark, run: runAnswer((*approval.Service).Withdraw)},
		{name: "help", summary: "show this text", forGuests: true, run: (*visit).runHelp},
	}
}

// Run implements sshserver.Visit.
func (v *visit) Run(ctx context.Context, command sshserver.Command) (result sshserver.Result, known bool) {
	words, all := strings.Fields(command.Line), builtIns()
	i := slices.IndexFunc(all, func(b builtIn) bool { return len(words) > 0 && strings.EqualFold(words[0], b.name) })
	if i < 0 {
		return result, false
	}
	c, err := all[i].parse(words[1:])
	c.Command = command
	var answer reply
	switch _, isGuest := v.Principal(); {
	case c.wantsHelp:
		answer, err = v.runHelp(ctx, c)
	case err != nil:
	case isGuest && !all[i].forGuests:
		err = errors.New(v.Refusal() + "\nThe key that ssh offered first is " + v.holder().Fingerprint + ".")
	default:
		answer, err = all[i].run(v, ctx, c)
	}
	if err != nil {
		id := v.whoami()
		id.Error, _, _ = strings.Cut(err.Error(), "\n")
		answer = reply{json: encode(id), note: "postern: " + printableLines(err.Error()) + "\n", status: failed}
	}
	result = sshserver.Result{Status: answer.status, Stdout: answer.text, Stderr: answer.note}
	if c.asJSON && (!c.watch || v.Admitted() == nil) { // what ls --watch prints is only listings
		result.Stdout = answer.json
	}
	return result, true
}

const helpFooter = `
Each takes -o json. ls --watch keeps printing the changes, and why a connection was closed.

request needs --reason TEXT. It takes --for, such as 90m or 2h, and --wait, with which it exits with
0 once the access works, 2 if the request is rejected, 3 if it lapses, and 4 if it is ended otherwise.
approve, reject and withdraw take a --reason too.
`

func (v *visit) runHelp(context.Context, call) (reply, error) {
	var text strings.Builder
	fmt.Fprintf(&text, "The commands of this gateway, as in: ssh %s whoami\n\n", v.Destination(v.holder().User))
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, b := range builtIns() {
		_, _ = fmt.Fprintf(table, "  %s %s\t%s\n", b.name, b.argument, b.summary)
	}
	_ = table.Flush()
	text.WriteString(helpFooter)
	if admitted := v.Admitted(); admitted != nil && admitted.HasPortal() {
		port := v.pagePorts()[0]
		fmt.Fprintf(&text, "\nFor the same in a browser, run this and open http://localhost:%d\n\n  %s\n", port,
			v.browserCommand(port, admitted.User()))
	}
	return reply{text: text.String(), json: encode(struct {
		Help string `json:"help"`
	}{text.String()})}, nil
}

// encode escapes the characters that control a terminal, which JSON leaves as they are.
func encode[T any](value T) string {
	encoded, _ := json.Marshal(value) // the values hold only strings, numbers, booleans and times
	var text strings.Builder
	for _, r := range string(encoded) {
		if unicode.IsPrint(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String() + "\n"
}

func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable.String(line)
	}
	return strings.Join(lines, "\n")
}
