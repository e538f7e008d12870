package service

import (
	"cmp"
	"slices"
	"strings"
)

// AnyNamespace stands for all in a list of namespaces.
const AnyNamespace = "*"

// DefaultDomain is the cluster's domain if neither a flag nor the search list gives one.
const DefaultDomain = "cluster.local"

// A Scope is the part of a gateway's settings that is about Services. With the zero Scope, no name is a Service's.
// Replicas report it, so fields may be added but never changed.
type Scope struct {
	Domain string `json:"domain"`
	// Search is the search list of the gateway's resolver.
	Search []string `json:"search,omitempty"`
	// Own is the gateway's namespace, whose Services it follows if it has the rights. It is empty without a cluster.
	Own string `json:"own,omitempty"`
	// Required are the namespaces of --service-namespaces. Denials there fail closed while they cannot be read.
	Required []string `json:"required,omitempty"`
}

// NewScope returns the Scope of a resolver with that search list. An empty domain is taken from the list.
func NewScope(domain string, search []string) Scope {
	scope := Scope{Domain: canonical(domain)}
	for _, suffix := range search {
		scope.Search = append(scope.Search, canonical(suffix))
	}
	scope.Domain = cmp.Or(scope.Domain, domainOf(scope.Search), DefaultDomain)
	return scope
}

func canonical(domain string) string { return strings.Trim(strings.ToLower(domain), ".") }

// domainOf finds the pair NAMESPACE.svc.DOMAIN and svc.DOMAIN, with which the kubelet starts a pod's search list.
func domainOf(search []string) string {
	for i := 1; i < len(search); i++ {
		_, parent, _ := strings.Cut(search[i-1], ".")
		if domain, found := strings.CutPrefix(search[i], "svc."); found && parent == search[i] {
			return domain
		}
	}
	return ""
}

// PodSearchList returns the search list that the kubelet gives to a pod in a namespace.
func PodSearchList(namespace, domain string) []string {
	domain = cmp.Or(canonical(domain), DefaultDomain)
	return []string{namespace + ".svc." + domain, "svc." + domain, domain}
}

// ParseSearchList returns the search list of a resolv.conf. As in resolvers, the last line that gives one counts.
func ParseSearchList(resolvConf string) (search []string) {
	for line := range strings.Lines(resolvConf) {
		if words := strings.Fields(line); len(words) > 1 && (words[0] == "search" || words[0] == "domain") {
			search = words[1:]
		}
	}
	return search
}

// Followed returns the namespaces that the gateway watches, sorted, or only AnyNamespace.
func (s Scope) Followed() []string {
	if slices.Contains(s.Required, AnyNamespace) {
		return []string{AnyNamespace}
	}
	all := slices.Clone(s.Required)
	if s.Own != "" {
		all = append(all, s.Own)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Follows reports whether the gateway watches the Services of a namespace.
func (s Scope) Follows(namespace string) bool {
	return namespace == s.Own || slices.Contains(s.Required, namespace) || slices.Contains(s.Required, AnyNamespace)
}

// An Unreadable is a followed namespace in which the gateway may not list or watch a resource.
// Replicas report it, so fields may be added but never changed.
type Unreadable struct {
	Namespace string `json:"namespace"` // or AnyNamespace
	Resource  string `json:"resource"`
	Cause     string `json:"cause"`
}

// Covers reports whether a namespace is the unreadable one.
func (u Unreadable) Covers(namespace string) bool {
	return u.Namespace == namespace || u.Namespace == AnyNamespace
}
