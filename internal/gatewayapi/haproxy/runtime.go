package haproxy

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"time"
)

// A runtimeAPI is one session with HAProxy's Runtime API. It connects at the first command, and sends nothing after an error.
type runtimeAPI struct {
	socket  string
	conn    net.Conn
	answers *bufio.Reader
	err     error
}

func (r *runtimeAPI) close() {
	if r.conn != nil {
		_ = r.conn.Close()
	}
}

func (r *runtimeAPI) ask(command string) string {
	const timeout, prompt = 10 * time.Second, "\n> "
	if r.conn == nil && r.err == nil {
		if r.conn, r.err = net.DialTimeout("unix", r.socket, timeout); r.err == nil { //nolint:noctx // bounded
			r.answers = bufio.NewReader(r.conn)
			r.ask("prompt")
		}
	}
	if r.err != nil {
		return ""
	}
	_ = r.conn.SetDeadline(time.Now().Add(timeout))
	_, r.err = fmt.Fprintln(r.conn, command)
	var answer strings.Builder
	for r.err == nil && !strings.HasSuffix(answer.String(), prompt) {
		var word string
		word, r.err = r.answers.ReadString(' ')
		answer.WriteString(word)
	}
	return strings.TrimSpace(strings.TrimSuffix(answer.String(), prompt))
}

// expect fails unless the answer holds want or, for "", is empty.
func (r *runtimeAPI) expect(want, command string) string {
	answer := r.ask(command)
	if r.err == nil && (!strings.Contains(answer, want) || want == "" && answer != "") {
		said, _, _ := strings.Cut(command, "\n") // a payload may be a private key
		r.err = fmt.Errorf("HAProxy answered %.200q to %.100q", answer, said)
	}
	return answer
}

// word escapes a text so that it stays one argument of one command.
var word = strings.NewReplacer(`\`, `\\`, " ", `\ `, ";", `\;`, "\t", "", "\n", "", "\r", "").Replace

// put tracks the map's entries in held, because "add" would duplicate an existing entry and "set" requires one.
func (r *runtimeAPI) put(file string, held map[string]string, key, value string) {
	verb := "set"
	if was, exists := held[key]; was == value {
		return
	} else if !exists {
		verb = "add"
	}
	held[key] = value
	r.expect("", verb+" map "+file+" "+word(key)+" "+word(value))
}

func (r *runtimeAPI) remove(file string, held map[string]string, key string) {
	delete(held, key)
	r.expect("", "del map "+file+" "+word(key))
}

// replace swaps all of a map in one step, and keeps the order.
func (r *runtimeAPI) replace(file string, entries []Pair) {
	const created = "New version created: "
	version := "@" + strings.TrimPrefix(r.expect(created, "prepare map "+file), created)
	for _, entry := range entries {
		r.expect("", "add map "+version+" "+file+" "+word(entry.Name)+" "+word(entry.Value))
	}
	r.expect("", "commit map "+version+" "+file)
}
