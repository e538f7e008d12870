package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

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
