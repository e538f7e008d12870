package cli

import (
	"github.com/postern-dev/postern/test/testbed"
)

func init() {
	register("replica NAME [FLAG...]", (*script).replica)
	register("key NAME...", (*script).key)
	register("backend NAME...", (*script).backend)
	register("[!] login REPLICA USER KEY", (*script).login)
	register("[!] reach REPLICA USER KEY TARGET", (*script).reach)
	register("hold STREAM REPLICA USER KEY TARGET", (*script).hold)
	register("alive STREAM", func(s *script, args []string) { named(s, s.streams, args[0]).AssertAlive() })
	register("cut STREAM", func(s *script, args []string) { named(s, s.streams, args[0]).WaitClosed() })
}

// installed applies the shipped manifests on first use.
func (s *script) installed() *testbed.Installation {
	if s.installation == nil {
		s.installation = s.namespace.Install(s.t)
	}
	return s.installation
}

// replica starts a pod, waits until it is ready, and puts the pod's name in $NAME.
func (s *script) replica(args []string) {
	pod := s.installed().NewPod(s.t)
	s.replicas[args[0]] = s.installed().Start(s.t, pod, args[1:]...)
	s.Setenv(args[0], pod.Name)
}

// key writes the files NAME and NAME.pub, and sets $NAME_pub and $NAME_fingerprint.
func (s *script) key(names []string) {
	for _, name := range names {
		key := testbed.NewKey(s.t)
		s.keys[name] = key
		s.write(name, testbed.ReadFile(s.t, key.Path))
		s.write(name+".pub", key.Line+"\n")
		s.Setenv(name+"_pub", key.Line)
		s.Setenv(name+"_fingerprint", key.Fingerprint)
	}
}

// backend starts an echo server, and puts its address in $NAME.
func (s *script) backend(names []string) {
	for _, name := range names {
		s.Setenv(name, testbed.StartBackend(s.t).Addr)
	}
}

// login and reach try only once, so that they test the guarantee of --wait.
func (s *script) login(args []string) {
	gateway, user, key := named(s, s.replicas, args[0]), args[1], named(s, s.keys, args[2])
	if s.negated {
		gateway.AssertNoLogin(user, key)
		return
	}
	client, err := gateway.TryLogin(user, key)
	s.Check(err)
	s.Check(client.Close())
}

// reach, if negated, expects the login to succeed and the target to be refused.
func (s *script) reach(args []string) {
	client, err := named(s, s.replicas, args[0]).TryLogin(args[1], named(s, s.keys, args[2]))
	s.Check(err)
	defer client.Close()
	if s.negated {
		client.AssertRefused(args[3])
		return
	}
	stream, err := client.TryOpen(args[3])
	s.Check(err)
	stream.AssertAlive()
}

// hold waits until it can open a stream, and keeps it for alive and cut.
func (s *script) hold(args []string) {
	stream := named(s, s.replicas, args[1]).Login(args[2], named(s, s.keys, args[3])).Open(args[4])
	stream.AssertAlive()
	s.streams[args[0]] = stream
}
