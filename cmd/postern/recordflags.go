package main

import (
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/postern-dev/postern/internal/signin"
)

// recordFlags are the settings of sign-ins and approvals that a ConfigMap must not control.
type recordFlags struct {
	stateDir, clientSecrets    string
	approvalWebhookFile        string
	signInRefresh, signInGrace time.Duration
	maxSignIns                 int
}

func (f *recordFlags) register(flags *pflag.FlagSet) {
	f.maxSignIns = signin.DefaultMaxPerUser
	flags.DurationVar(&f.signInRefresh, "sign-in-refresh", signin.DefaultRefresh, "how often each sign-in is confirmed with its provider")
	flags.DurationVar(&f.signInGrace, "sign-in-grace", signin.DefaultGrace, "how long a sign-in lasts after its provider last confirmed it")
	flags.Var((*count)(&f.maxSignIns), "max-sign-ins-per-user", "keys that may be signed in as one user")
	flags.StringVar(&f.clientSecrets, "client-secrets", "",
		"a `folder` with NAME.client_secret, NAME.url and NAME.ca for issuers that need one")
	flags.StringVar(&f.approvalWebhookFile, "approval-webhook-file", "",
		"a `file` with the URL to post each request for approval to, such as a Slack incoming webhook")
	flags.StringVar(&f.stateDir, "state-dir", "",
		"with --dir, the `folder` that holds the sign-ins and requests (default: the identity file's name with .state)")
}

func (f *recordFlags) checkSignIns(withDir bool) error {
	switch {
	case f.signInRefresh < time.Second:
		return errors.New("--sign-in-refresh must be at least 1s")
	case f.signInGrace < 2*f.signInRefresh:
		return errors.New("--sign-in-grace must be at least twice --sign-in-refresh")
	case f.stateDir != "" && !withDir:
		return errors.New("--state-dir is only for --dir (in a cluster, sign-ins and requests are Leases)")
	}
	return nil
}
