// Package configmap names what postern reads: the kinds of ConfigMap, the part of
// one that parsers see, and the problems they find. It imports no client.
package configmap

import (
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/spelling"
)

// DefaultLabelKey is the label whose value gives a ConfigMap its Kind.
const DefaultLabelKey = "postern.dev/config"

// DefaultServiceName names the gateway's own Service, and after it its Secret and Leases.
const DefaultServiceName = "postern"

// BackendsAnnotation lists, on the Service of a Gateway, the NAMESPACE/NAME:PORT that its
// routes lead to, separated by commas. NetworkPolicies admit its pods to them.
const BackendsAnnotation = "postern.dev/backends"

// LinkLabel marks the ConfigMaps of a link that is made of a rule and a fixed port, on both sides, with the link's ID.
const LinkLabel = "postern.dev/link"

// DefaultSocketDir is the folder that unix sockets must lie under.
const DefaultSocketDir = "/run/postern/sockets"

// A Kind is a value of the label.
type Kind string

// The kinds of ConfigMap.
const (
	Authorized Kind = "authorized"
	Allows     Kind = "allows"
	Rules      Kind = "rules"
	Service    Kind = "service"
	Facts      Kind = "facts"
	Issuer     Kind = "issuer"
	Peer       Kind = "peer"

	// Unknown stands for every other value of the label.
	Unknown Kind = "unknown"
)

// Kinds lists the label values that mean something.
var Kinds = []Kind{Authorized, Allows, Rules, Service, Facts, Issuer, Peer}

// DecidesAccess reports whether the kind is an input to decisions.
func (k Kind) DecidesAccess() bool {
	return k == Authorized || k == Allows || k == Facts || k == Issuer || k == Peer
}

// KindOf returns the kind that a label value names.
func KindOf(labelValue string) Kind {
	if kind := Kind(labelValue); slices.Contains(Kinds, kind) {
		return kind
	}
	return Unknown
}

// Selector returns the label selector for ConfigMaps of this kind.
func (k Kind) Selector(labelKey string) string {
	if k == Unknown {
		return labelKey + "," + labelKey + " notin (" + kindList(",") + ")"
	}
	return labelKey + "=" + string(k)
}

func kindList(separator string) string {
	names := make([]string, len(Kinds))
	for i, kind := range Kinds {
		names[i] = string(kind)
	}
	return strings.Join(names, separator)
}

// A Document is a ConfigMap as the parsers see it.
type Document struct {
	Name   string
	Labels map[string]string
	Values []Value // sorted by key
	Limits Limits  // to read them within

	// Claim and Writers say who edited it. They are for the audit log, and no decision reads them.
	Claim   Claim
	Writers []Writer

	// Fault, if set, says why the document as a whole cannot be trusted. It
	// counts as an invalid edit: it grants nothing and its restrictions hold.
	Fault string
	// StandIn marks what was salvaged of a file. Its Name is the file's.
	StandIn bool
}

// A Value is one key of a ConfigMap's data or binaryData.
type Value struct {
	Key    string
	Text   string
	Binary bool
}

// PairLabel marks the ConfigMaps of a link between two peers, on both sides, with the link's ID.
const PairLabel = "postern.dev/link-pair"

// Link returns the value of LinkLabel, or "".
func (d Document) Link() string { return d.Labels[LinkLabel] }

// Empty reports whether the document has no content, and so counts as deleted.
func (d Document) Empty() bool {
	return d.Fault == "" && !slices.ContainsFunc(d.Values, func(v Value) bool {
		return strings.TrimSpace(v.Text) != ""
	})
}

// FactsPrefix starts the name of each facts ConfigMap, and of no other.
const FactsPrefix = "facts-"

// IsFacts reports whether the name is reserved for facts. Such a ConfigMap is
// never read as another kind, so the right to write one grants no access.
func (d Document) IsFacts() bool { return !d.StandIn && strings.HasPrefix(d.Name, FactsPrefix) }

// Text returns the value of a data key, or "" if there is none.
func (d Document) Text(key string) string {
	for _, v := range d.Values {
		if v.Key == key && !v.Binary {
			return strings.TrimPrefix(v.Text, "\ufeff")
		}
	}
	return ""
}

// Word returns a value that is one word, without the spaces and quotes that people put around it.
func Word(text string) string { return strings.Trim(text, "\ufeff \t\r\n\"'") }

// Words reads a list of words that are separated by commas or white space, or written as a YAML list.
func Words(text string) []string {
	words := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(", \t\r\n[]\"'", r) })
	return slices.DeleteFunc(words, func(word string) bool { return word == "-" })
}

// Check reports the document's Fault and every key that is not one of the
// known data keys, and returns the values under such keys.
func (d Document) Check(r *Report, known ...string) (strays []Value) {
	if d.Fault != "" {
		r.Errorf(Place{}, "%s", d.Fault)
	}
	for _, v := range d.Values {
		switch {
		case v.Binary:
			r.Errorf(Place{Key: v.Key}, "is under binaryData (save the file as UTF-8 and put it under data)")
		case !slices.Contains(known, v.Key):
			r.Errorf(Place{Key: v.Key}, "unknown data key (%s)", spelling.Suggest(v.Key, known))
		default:
			continue
		}
		strays = append(strays, v)
	}
	return strays
}

// UnknownKind is the problem of a ConfigMap whose label names no kind.
func UnknownKind(name, labelKey, value string) Problem {
	r := Report{ConfigMap: name}
	r.Errorf(Place{}, "label %s has the unknown value %q, so the ConfigMap is ignored (%s)",
		labelKey, value, spelling.Suggest(value, strings.Split(kindList(","), ",")))
	return r.Problems[0]
}

// ReservedName is the problem of a ConfigMap for which IsFacts holds.
func ReservedName(name string) Problem {
	return Problem{ConfigMap: name, Cause: "names that start with facts- are reserved for facts, so the ConfigMap is ignored (rename it)"}
}
