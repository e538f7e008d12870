package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// formatFlags are the gateway's settings that affect how ConfigMaps are parsed.
type formatFlags struct {
	rules         rule.Options
	textLimits    configmap.Limits
	ferryCompat   bool
	factsLifetime time.Duration
}

func (f *formatFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.rules.SocketDir, "socket-dir", configmap.DefaultSocketDir, "the `folder` for the unix sockets in grants and rules")
	flags.StringArrayVar(&f.rules.IdentityFiles, "identity", nil,
		"the gateway's private key `file`, instead of the Secret; run creates a missing one; repeatable")
	f.rules.HubPins = map[string][]string{}
	flags.Func("host-key", "`HUB=SHA256:...` pins the host key of hops with that target_hub; repeatable", f.addHubPins)
	flags.BoolVar(&f.rules.AcceptAnyHostKey, "insecure-accept-any-host-key", false, "let hops that pin no host key accept any host key")
	flags.DurationVar(&f.factsLifetime, "max-facts-lifetime", access.DefaultFactsLifetime, "how far ahead the valid_until of facts may be")
	f.textLimits = f.textLimits.OrDefaults()
	flags.Var((*count)(&f.textLimits.Values), "max-yaml-values", "the most values in one key of a ConfigMap, with aliases expanded")
	flags.Var((*count)(&f.textLimits.Depth), "max-yaml-depth", "how deeply YAML values may be nested")
	flags.Var((*count)(&f.textLimits.Hops), "max-hops", "the most hops at one end of a rule")
	flags.BoolVar(&f.ferryCompat, "ferry-compat", false, "act as a replacement for ferry's tunnel")
}

// complete gives ferry's defaults to the flags that were not set.
func (f *formatFlags) complete(flags *pflag.FlagSet, key *labelKey) (err error) {
	if f.ferryCompat && !flags.Changed("label-key") {
		*key = "tunnel.ferryproxy.io/config"
	}
	if f.ferryCompat && !flags.Changed("socket-dir") {
		f.rules.SocketDir = "/dev/shm"
	}
	f.rules.SocketDir, err = filepath.Abs(f.rules.SocketDir)
	return err
}

func (f *formatFlags) settings(key labelKey, namespace string, importNamespaces []string) configmap.Settings {
	return configmap.Settings{
		LabelKey: string(key), SocketDir: f.rules.SocketDir, IdentityFiles: f.rules.IdentityFiles, HubPins: f.rules.HubPins,
		AcceptAnyHostKey: f.rules.AcceptAnyHostKey, FactsLifetime: f.factsLifetime, Limits: f.textLimits,
		Namespace: namespace, ImportNamespaces: importNamespaces,
	}
}

func (f *formatFlags) addHubPins(list string) error {
	for _, text := range splitList(list) {
		hub, fingerprint, found := strings.Cut(text, "=")
		if !found || hub == "" {
			return fmt.Errorf("%q is not HUB=SHA256:FINGERPRINT", text)
		}
		pin, err := rule.ParsePin(fingerprint)
		if err != nil {
			return err
		}
		f.rules.HubPins[hub] = append(f.rules.HubPins[hub], pin)
	}
	return nil
}
