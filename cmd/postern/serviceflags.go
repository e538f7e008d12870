package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/policy/service"
)

// serviceFlags say which Services a gateway knows.
type serviceFlags struct {
	clusterDomain     domainName
	serviceNamespaces []string
}

func (f *serviceFlags) register(flags *pflag.FlagSet) {
	flags.Var(&f.clusterDomain, "cluster-domain", "the cluster's DNS `domain` (default: from the resolver's search list, or cluster.local)")
	flags.Var(&listFlag[string]{&f.serviceNamespaces, parseNamespace}, "service-namespaces",
		"further `namespaces` whose Services grants and denials know by address and label, or *")
}

// registerAssumed is for a command that takes these settings where no gateway reports them.
func (f *serviceFlags) registerAssumed(flags *pflag.FlagSet, defaultNamespaces string) {
	f.registerAssumedDomain(flags)
	flags.Var(&listFlag[string]{&f.serviceNamespaces, parseNamespace}, "service-namespaces",
		"the further `namespaces` that the gateway follows, unless it reports them "+defaultNamespaces)
}

func (f *serviceFlags) registerAssumedDomain(flags *pflag.FlagSet) {
	flags.Var(&f.clusterDomain, "cluster-domain", "the cluster's DNS `domain`, unless a gateway reports it (default: cluster.local)")
}

// registerSelection adds the flags that pick Services by label. An empty value is refused, because it would widen the command.
func registerSelection(flags *pflag.FlagSet, s *edit.Selection, verb string) {
	nonEmpty := func(name, usage string, set func(text string)) {
		flags.Func(name, usage, func(text string) error {
			if len(splitList(text)) == 0 {
				return errors.New("it is empty")
			}
			set(strings.TrimSpace(text))
			return nil
		})
	}
	nonEmpty("selector", verb+" the Services that this label `selector` picks, or * for all", func(text string) {
		s.Selector = strings.TrimPrefix(s.Selector+","+text, ",") // each of several must match
	})
	nonEmpty("service-namespace", "the `namespace` of --selector (default: the gateway's)", func(text string) { s.Namespace = text })
	nonEmpty("ports", "limit --selector to these `ports`: names, numbers or ranges", func(text string) {
		s.Ports = append(s.Ports, splitList(text)...)
	})
}

// localSearchList returns the search list of this machine's resolver, which has none if its file cannot be read.
func localSearchList() []string {
	text, _ := os.ReadFile("/etc/resolv.conf")
	return service.ParseSearchList(string(text))
}

// A domainName is a flag that holds a DNS domain.
type domainName string

func (d *domainName) String() string { return string(*d) }
func (d *domainName) Type() string   { return "domain" }

func (d *domainName) Set(text string) error {
	*d = domainName(strings.Trim(strings.ToLower(text), ". "))
	if *d != "" && validation.IsDNS1123Subdomain(string(*d)) != nil {
		return fmt.Errorf("%q is not a domain such as cluster.local", text)
	}
	return nil
}
