package main

import (
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/postern-dev/postern/internal/signin"
)

// signInFlags are the settings of sign-ins that an issuer's ConfigMap must not control.
type signInFlags struct {
	stateDir, clientSecrets    string
	signInRefresh, signInGrace time.Duration
	maxSignIns                 int
}

func (f *signInFlags) register(flags *pflag.FlagSet) {
	f.maxSignIns = signin.DefaultMaxPerUser
	flags.DurationVar(&f.signInRefresh, "sign-in-refresh", signin.DefaultRefresh, "how often each sign-in is confirmed with its provider")
	flags.DurationVar(&f.signInGrace, "sign-in-grace", signin.DefaultGrace, "how long a sign-in lasts after its provider last confirmed it")
	flags.Var((*count)(&f.maxSignIns), "max-sign-ins-per-user", "keys that may be signed in as one user")
	flags.StringVar(&f.clientSecrets, "client-secrets", "",
		"a `folder` with NAME.client_secret, NAME.url and NAME.ca for issuers that need one")
	flags.StringVar(&f.stateDir, "state-dir", "",
		"with --dir, the `folder` that holds the sign-ins (default: the identity file's name with .state)")
}

func (f *signInFlags) checkSignIns(withDir bool) error {
	switch {
	case f.signInRefresh < time.Second:
		return errors.New("--sign-in-refresh must be at least 1s")
	case f.signInGrace < 2*f.signInRefresh:
		return errors.New("--sign-in-grace must be at least twice --sign-in-refresh")
	case f.stateDir != "" && !withDir:
		return errors.New("--state-dir is only for --dir (in a cluster, sign-ins are Leases)")
	}
	return nil
}
