package connect

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"runtime"

	"golang.org/x/term"
)

var errNoTerminal = errors.New("there is no terminal")

// terminalFiles name the process's terminal, even if standard input is something else.
func terminalFiles() (keyboard, display string) {
	if runtime.GOOS == "windows" {
		return "CONIN$", "CONOUT$"
	}
	return "/dev/tty", "/dev/tty"
}

func hasTerminal() bool {
	name, _ := terminalFiles()
	keyboard, err := os.Open(name)
	return err == nil && keyboard.Close() == nil
}

// prompt reads a line from the terminal.
func prompt(ctx context.Context, question string, secret bool) (string, error) {
	keyboardName, displayName := terminalFiles()
	keyboard, err := os.OpenFile(keyboardName, os.O_RDWR, 0)
	if err != nil {
		return "", errNoTerminal
	}
	defer keyboard.Close()
	display, err := os.OpenFile(displayName, os.O_WRONLY, 0)
	if err != nil {
		return "", errNoTerminal
	}
	defer display.Close()
	descriptor := int(keyboard.Fd())
	state, err := term.GetState(descriptor)
	if err != nil {
		return "", errNoTerminal
	}
	_, _ = io.WriteString(display, printableLines(question))
	answer := make(chan []byte, 1)
	go func() { // nothing can interrupt the read, so after an interrupt it ends with the process
		var line []byte
		if secret {
			line, _ = term.ReadPassword(descriptor)
			_, _ = io.WriteString(display, "\n")
		} else {
			line, _, _ = bufio.NewReader(keyboard).ReadLine()
		}
		answer <- line
	}()
	select {
	case line := <-answer:
		return string(line), nil
	case <-ctx.Done():
		return "", errors.Join(context.Cause(ctx), term.Restore(descriptor, state))
	}
}
