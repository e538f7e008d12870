package portal

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/sshserver"
	"github.com/postern-dev/postern/internal/policy/access"
)

// An option is one that a built-in command may take.
type option string

const (
	outputOption     option = "--output"
	helpOption       option = "--help"
	reasonOption     option = "--reason"
	forOption        option = "--for"
	waitOption       option = "--wait"
	watchOption      option = "--watch"
	knownHostsOption option = "--known-hosts"
)

// A call is a command line that has been read.
type call struct {
	sshserver.Command
	argument, reason        string
	period                  time.Duration
	wait, watch, knownHosts bool
	asJSON, wantsHelp       bool
}

// optionIn returns the option that a word starts, or "", and the value that is joined to it.
func optionIn(word string) (found option, value string) {
	name, value, _ := strings.Cut(word, "=")
	switch found = option(strings.ToLower(name)); found {
	case "-o":
		return outputOption, value
	case "-ojson":
		return outputOption, "json"
	case "-h":
		return helpOption, ""
	case outputOption, helpOption, reasonOption, forOption, waitOption, watchOption, knownHostsOption:
		return found, value
	}
	return "", ""
}

// parse reads the words after a command's name. Its errors quote no word, because one may be a token. It reads on after an error, so
// that the error can be given as JSON.
func (b builtIn) parse(words []string) (c call, err error) {
	for len(words) > 0 {
		word := words[0]
		found, value := optionIn(word)
		if words = words[1:]; value != "" {
			words = slices.Insert(words, 0, value)
		}
		var wordErr error
		switch {
		case found == "" && b.argument != "" && c.argument == "" && !strings.HasPrefix(word, "-"):
			c.argument = strings.Trim(word, `"'`)
		case found == outputOption || found == helpOption || slices.Contains(b.options, found):
			words, wordErr = c.set(found, words)
		default:
			wordErr = b.usage()
		}
		err = cmp.Or(err, wordErr)
	}
	if c.argument == "" && b.argument != "" && !strings.HasPrefix(b.argument, "[") {
		err = cmp.Or(err, b.usage())
	}
	return c, err
}

// set takes the value of an option from words, and returns the rest.
func (c *call) set(found option, words []string) (rest []string, err error) {
	switch found {
	case helpOption:
		c.wantsHelp = true
	case waitOption:
		c.wait = true
	case watchOption:
		c.watch = true
	case knownHostsOption:
		c.knownHosts = true
	case reasonOption:
		c.reason, words = takeText(words)
	case forOption:
		if c.period, err = access.ParsePeriod(first(words)); err != nil {
			return words, fmt.Errorf("--for: %w", err)
		}
		words = words[1:]
	default:
		format := strings.ToLower(first(words))
		if c.asJSON = format == "json"; !c.asJSON && format != "text" {
			return words, errors.New("-o takes json or text")
		}
		words = words[1:]
	}
	return words, nil
}

func first(words []string) string {
	if len(words) == 0 {
		return ""
	}
	return words[0]
}

// takeText returns the words up to the next option. ssh joins its arguments with spaces, so the quotes that the user typed are usually
// gone. Where they have arrived, they decide where the text ends.
func takeText(words []string) (text string, rest []string) {
	for _, quote := range []string{`"`, "'"} {
		if !strings.HasPrefix(first(words), quote) {
			continue
		}
		for end := range words {
			if !strings.HasSuffix(words[end], quote) || end == 0 && words[0] == quote {
				continue
			}
			if next, _ := optionIn(first(words[end+1:])); next != "" || end == len(words)-1 {
				quoted := strings.Join(words[:end+1], " ")
				return quoted[1 : len(quoted)-1], words[end+1:]
			}
		}
	}
	end := slices.IndexFunc(words, func(word string) bool {
		found, _ := optionIn(word)
		return slices.Contains([]option{outputOption, reasonOption, forOption, waitOption}, found)
	})
	if end < 0 {
		end = len(words)
	}
	return strings.Join(words[:end], " "), words[end:]
}

func (b builtIn) usage() error {
	if b.options == nil {
		return errors.New("the only option is -o json (a token goes on standard input)")
	}
	words := strings.Fields(b.name + " " + b.argument)
	for _, o := range b.options {
		switch o {
		case reasonOption:
			words = append(words, "[--reason TEXT]")
		case forOption:
			words = append(words, "[--for 2h]")
		default:
			words = append(words, "["+string(o)+"]")
		}
	}
	return fmt.Errorf("write it as: %s [-o json]", strings.Join(words, " "))
}
