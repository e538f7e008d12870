package portal

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/postern-dev/postern/internal/dataplane/sshserver"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/printable"
)

const help = `The commands of this gateway, as in: ssh %s whoami

  whoami    show who this key is, and its groups
  login     sign this key in with a job's token from standard input, or show how a person signs in
  logout    end this key's sign-in, and close its connections
  help      show this text

Each takes -o json. Log in without a command to see what you may reach.
`

// The exit statuses of a command.
const (
	succeeded = 0
	failed    = 1
)

// An identity is the JSON that whoami, login and logout print.
type identity struct {
	User          string    `json:"user,omitempty"`
	Key           string    `json:"key"`
	SignedIn      bool      `json:"signedIn"`
	Issuer        string    `json:"issuer,omitempty"`
	Subject       string    `json:"subject,omitempty"`
	Groups        []string  `json:"groups,omitempty"`
	IgnoredGroups []string  `json:"ignoredGroups,omitempty"`
	Until         time.Time `json:"until,omitzero"`
	Error         string    `json:"error,omitempty"`
}

func identityOf(s access.SignedIn) identity {
	return identity{
		User: s.User, Key: s.Key, SignedIn: true, Issuer: s.Issuer, Subject: s.Subject, Groups: s.Groups, IgnoredGroups: s.Ignored,
		Until: s.Until.Truncate(time.Second),
	}
}

func (id identity) String() string {
	var text strings.Builder
	line := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&text, "%-9s%s\n", label+":", printable.String(value))
		}
	}
	line("user", id.User)
	line("groups", cmp.Or(strings.Join(id.Groups, ", "), "none"))
	if id.IgnoredGroups != nil {
		line("ignored", fmt.Sprintf("%q, which cannot be written in allows", id.IgnoredGroups))
	}
	line("key", id.Key)
	line("issuer", id.Issuer)
	line("subject", id.Subject)
	if id.SignedIn {
		line("until", id.Until.Format(time.RFC3339))
	}
	return text.String()
}

// parseCommand splits a command line into the command's name, and whether it asks for JSON.
func parseCommand(line string) (name string, asJSON bool, err error) {
	words := strings.Fields(strings.ToLower(line))
	if len(words) == 0 {
		return "", false, nil
	}
	switch options := strings.Join(words[1:], " "); options {
	case "", "-o text":
		return words[0], false, nil
	case "-o json", "-ojson", "-o=json", "--output json", "--output=json":
		return words[0], true, nil
	}
	// The text is not quoted, because it may be a token.
	return words[0], false, errors.New("the only option is -o json (a token goes on standard input)")
}

// Run implements sshserver.Visit.
func (v *visit) Run(ctx context.Context, command sshserver.Command) (result sshserver.Result, known bool) {
	name, asJSON, err := parseCommand(command.Line)
	if !slices.Contains([]string{"help", "whoami", "login", "logout"}, name) {
		return result, false
	}
	var id identity
	var text string
	_, isGuest := v.Principal()
	switch {
	case err != nil:
	case name == "help":
		return v.help(asJSON), true
	case name == "login":
		id, err = v.login(ctx, command)
		text = fmt.Sprintf("Signed in as %s until %s. Log in with: ssh %s\n", id.User, id.Until.Format(time.RFC3339), v.Destination(id.User))
	case isGuest:
		err = errors.New(v.Refusal() + "\nThe key that ssh offered first is " + v.holder().Fingerprint + ".")
	case name == "whoami":
		id = v.whoami()
		text = id.String()
	default:
		id.Key = v.holder().Fingerprint
		id.User, err = v.signIns.LogOut(context.WithoutCancel(ctx), id.Key) // it ends this very connection
		text = "Logged " + id.User + " out.\n"
	}
	if err != nil {
		result = sshserver.Result{Status: failed, Stderr: "postern: " + printableLines(err.Error()) + "\n"}
		if asJSON {
			id = v.whoami()
			id.Error, _, _ = strings.Cut(err.Error(), "\n")
			result.Stdout = encode(id)
		}
		return result, true
	}
	if asJSON {
		text = encode(id)
	}
	return sshserver.Result{Status: succeeded, Stdout: text}, true
}

func (v *visit) help(asJSON bool) sshserver.Result {
	text := fmt.Sprintf(help, v.Destination(v.holder().User))
	if asJSON {
		text = encode(struct {
			Help string `json:"help"`
		}{text})
	}
	return sshserver.Result{Stdout: text}
}

// encode escapes the characters that control a terminal, which JSON leaves as they are.
func encode[T any](value T) string {
	encoded, _ := json.Marshal(value) // the values hold only strings, booleans and times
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

func (v *visit) whoami() identity {
	who, table := v.holder(), v.signIns.Table()
	if _, isGuest := v.Principal(); isGuest {
		return identity{Key: who.Fingerprint}
	}
	if signedIn, err := table.SignInOf(who.Fingerprint, time.Now()); err == nil && signedIn.User == who.User {
		return identityOf(signedIn)
	}
	return identity{User: who.User, Key: who.Fingerprint, Groups: table.GroupsOf(who.Login, time.Now())}
}

func (v *visit) login(ctx context.Context, command sshserver.Command) (identity, error) {
	token, reason := "", "this gateway has no issuer that takes a token"
	// An invalid issuer may be the one that a job wants, and the job must not be told that it gave no token.
	mayTakeTokens := func(i *issuer.Issuer) bool { return i.Invalid || i.ForJobs() }
	if slices.ContainsFunc(v.signIns.Table().Issuers(), mayTakeTokens) {
		reason = "no token was given"
		if !command.Terminal {
			token = strings.TrimSpace(strings.TrimPrefix(command.Input(), "\ufeff"))
		}
	}
	if token == "" {
		return identity{}, errors.New(reason + ".\n\n" + strings.TrimSuffix(v.instructions(), "\n"))
	}
	signedIn, err := v.signIns.LogIn(ctx, v.holder(), token)
	if err != nil {
		return identity{}, errors.New(printable.String(err.Error()))
	}
	v.SignedIn()
	return identityOf(signedIn), nil
}
