package service

import (
	"iter"
	"slices"
	"strings"
)

// Names converts between host names and Services, as the gateway's resolver would. The zero Names knows no Service.
type Names struct {
	suffix string // ".svc.DOMAIN"
	// These say which short forms the search list completes.
	local       string   // the namespace of a bare NAME, or ""
	further     []string // the namespaces that are searched after it
	viaServices bool     // NAME.NAMESPACE
	viaDomain   bool     // NAME.NAMESPACE.svc
}

// Names returns those of the Scope's resolver.
func (s Scope) Names() Names {
	if s.Domain == "" {
		return Names{}
	}
	n := Names{suffix: ".svc." + s.Domain}
	n.viaServices, n.viaDomain = slices.Contains(s.Search, n.suffix[1:]), slices.Contains(s.Search, s.Domain)
	for _, entry := range s.Search {
		switch namespace, found := strings.CutSuffix(entry, n.suffix); {
		case !found || strings.Contains(namespace, "."):
		case n.local == "":
			n.local = namespace
		default:
			n.further = append(n.further, namespace)
		}
	}
	return n
}

// Local returns the namespace in which a bare name is looked up, or "".
func (n Names) Local() string { return n.local }

// A Ref is a Service, or one of its pods, that a host name may lead to.
type Ref struct {
	Service Name
	Pod     string // the pod's host name, or ""
	// Full is the absolute name, with its trailing dot.
	Full string
	// Short means that the host name lacks .svc. It leads to the Service if that exists, and otherwise may lead out of the cluster.
	Short bool
}

// IsValid reports whether r is not the zero Ref.
func (r Ref) IsValid() bool { return r.Full != "" }

// Ref returns the Ref of a Service, or of its pod if one is given.
func (n Names) Ref(service Name, pod string) Ref {
	ref := Ref{Service: service, Pod: pod}
	if pod != "" {
		pod += "."
	}
	ref.Full = pod + service.Name + "." + service.Namespace + n.suffix + "."
	return ref
}

// Parse returns what a canonical host name may lead to, or the zero Ref. An absolute name is not completed by the search list.
// It reads a name with two labels as NAME.NAMESPACE, although a pod of a local Service would take precedence in DNS.
func (n Names) Parse(host string, absolute bool) Ref {
	if n.suffix == "" {
		return Ref{}
	}
	if labels, found := strings.CutSuffix(host, n.suffix); found {
		return n.parseLabels(labels)
	}
	if absolute || host == "localhost" { // the hosts file answers for localhost
		return Ref{}
	}
	if labels, found := strings.CutSuffix(host, ".svc"); found && n.viaDomain && strings.Contains(labels, ".") {
		return n.parseLabels(labels)
	}
	var ref Ref
	if !strings.Contains(host, ".") && n.local != "" {
		ref = n.Ref(Name{n.local, host}, "")
	} else if n.viaServices {
		ref = n.parseLabels(host)
	}
	ref.Short = ref.IsValid()
	return ref
}

// OtherRefs returns what else than Parse's result the search list may complete a short name to.
func (n Names) OtherRefs(host string) (refs []Ref) {
	pod, name, isPair := strings.Cut(host, ".")
	namespaces := n.further
	switch {
	case n.local == "" || strings.Contains(name, "."):
		return nil
	case isPair:
		namespaces = append([]string{n.local}, n.further...)
	default:
		pod, name = "", host
	}
	for _, namespace := range namespaces {
		refs = append(refs, n.Ref(Name{namespace, name}, pod))
	}
	return refs
}

// parseLabels reads NAME.NAMESPACE or POD.NAME.NAMESPACE.
func (n Names) parseLabels(labels string) Ref {
	var pod string
	if strings.Count(labels, ".") == 2 {
		pod, labels, _ = strings.Cut(labels, ".")
	}
	name, namespace, found := strings.Cut(labels, ".")
	if !found || strings.Contains(namespace, ".") {
		return Ref{}
	}
	return n.Ref(Name{namespace, name}, pod)
}

// Spellings yields the host names that the resolver completes to a Ref, shortest first. The last is its full name.
func (n Names) Spellings(r Ref) iter.Seq[string] {
	return func(yield func(string) bool) {
		full := r.Full[:len(r.Full)-1]
		withNamespace := full[:len(full)-len(n.suffix)]
		bare := withNamespace[:len(withNamespace)-len(r.Service.Namespace)-1]
		spellings := [...]struct {
			host      string
			completed bool
		}{
			{bare, r.Service.Namespace == n.local && bare != "localhost"},
			{withNamespace, n.viaServices},
			{full[:len(withNamespace)+len(".svc")], n.viaDomain},
			{full, true},
		}
		for _, spelling := range spellings {
			if spelling.completed && !yield(spelling.host) {
				return
			}
		}
	}
}

// WithAllSpellings returns the Names of a resolver that completes every usual spelling. A denial is matched against those, so that it
// does not depend on the search list.
func (n Names) WithAllSpellings() Names {
	n.viaServices, n.viaDomain = true, true
	return n
}

// Usual returns the spelling to show to people: NAME.NAMESPACE.svc if the resolver completes it, and otherwise the full name.
func (n Names) Usual(r Ref) string {
	full := r.Full[:len(r.Full)-1]
	if n.viaDomain {
		return full[:len(full)-len(n.suffix)+len(".svc")]
	}
	return full
}

// NamespaceIn returns the namespace that a name, which may contain *, spells out before .svc or .svc.DOMAIN. Otherwise it returns "".
func (n Names) NamespaceIn(pattern string) string {
	labels, found := strings.CutSuffix(pattern, n.suffix)
	if !found {
		labels, found = strings.CutSuffix(pattern, ".svc")
	}
	dot := strings.LastIndexByte(labels, '.')
	if n.suffix == "" || !found || dot < 0 || strings.Contains(labels[dot:], "*") {
		return ""
	}
	return labels[dot+1:]
}

// MayNameServiceIn reports whether a name, which may contain *, could match a Service or a pod in a namespace, or in any if that is
// AnyNamespace. It errs towards true.
func (n Names) MayNameServiceIn(pattern, namespace string) bool {
	n = n.WithAllSpellings()
	star := strings.LastIndexByte(pattern, '*')
	if star < 0 {
		ref := n.Parse(pattern, false)
		localPod := namespace == n.local && strings.Count(pattern, ".") == 1
		return ref.IsValid() && (namespace == AnyNamespace || namespace == ref.Service.Namespace || localPod)
	}
	tail := pattern[star+1:]
	if namespace == AnyNamespace || namespace == n.local && !strings.Contains(tail, ".") {
		return true
	}
	return slices.ContainsFunc([]string{"", ".svc", n.suffix}, func(suffix string) bool {
		end := "." + namespace + suffix
		return strings.HasSuffix(end, tail) || strings.HasSuffix(tail, end)
	})
}
