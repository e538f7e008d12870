package cli

import (
	"fmt"
	"syscall"
	"time"
)

func init() {
	register("now NAME", func(s *script, args []string) { s.Setenv(args[0], time.Now().Format(time.RFC3339Nano)) })
	register("run-as REPLICA USER COMMAND", (*script).runAs)
	register("stop-and-save REPLICA FILE", (*script).stopAndSave)
}

// runAs runs a built-in command with the key that has the user's name.
func (s *script) runAs(args []string) {
	client := named(s, s.replicas, args[0]).Login(args[1], named(s, s.keys, args[1]))
	defer client.Close()
	fmt.Fprint(s.Stdout(), client.MustRun(args[2], ""))
}

// stopAndSave writes both of a replica's logs to a file, with the prefix of kubectl logs.
func (s *script) stopAndSave(args []string) {
	gateway := named(s, s.replicas, args[0])
	gateway.Signal(syscall.SIGTERM)
	gateway.Wait()
	text := ""
	for _, line := range append(gateway.Stderr.Lines(), gateway.Stdout.Lines()...) {
		text += fmt.Sprintf("[pod/%s/postern] %s\n", s.Getenv(args[0]), line)
	}
	s.write(args[1], text)
}
