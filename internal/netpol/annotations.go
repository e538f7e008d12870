package netpol

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/json"

	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// The annotations of a Service.
const (
	enableAnnotation     = "postern.dev/network-policy"
	namespacesAnnotation = "postern.dev/client-namespaces"
	aliasAnnotation      = "postern.dev/alias"
	worldAnnotation      = "postern.dev/world-ports"
)

// defaultDenyAnnotation, on a Namespace, says that its pods' egress is denied by default.
const defaultDenyAnnotation = "postern.dev/default-deny"

// settings are the parsed annotations of a Service. Policies store them, so that they survive a malformed edit. Fields may be added,
// but never changed.
type settings struct {
	Enabled    *bool                  `json:"enabled,omitempty"`
	Namespaces []metav1.LabelSelector `json:"namespaces,omitempty"`
	Alias      string                 `json:"alias,omitempty"`
	WorldPorts []string               `json:"worldPorts,omitempty"` // of the Service, by name or number
}

// asksForClients reports whether any setting other than Enabled is present.
func (s settings) asksForClients() bool {
	return s.Alias != "" || len(s.Namespaces) > 0 || len(s.WorldPorts) > 0
}

// readSettings returns the valid settings, and the first error.
func readSettings(service *corev1.Service) (s settings, first error) {
	for _, key := range slices.Sorted(maps.Keys(service.Annotations)) {
		if err := s.read(key, strings.TrimSpace(service.Annotations[key]), service); err != nil && first == nil {
			first = fmt.Errorf("%s: %w", key, err)
		}
	}
	if _, labelled := service.Labels[enableAnnotation]; labelled && s.Enabled == nil && first == nil {
		first = fmt.Errorf("%s is a label here (make it an annotation)", enableAnnotation)
	}
	return s, first
}

func (s *settings) read(key, text string, service *corev1.Service) (err error) {
	switch key {
	case enableAnnotation:
		var enabled bool
		if enabled, err = readBool(text); err == nil {
			s.Enabled = &enabled
		}
	case namespacesAnnotation:
		s.Namespaces, err = readSelectors(text)
	case aliasAnnotation:
		if text != "" && validation.IsDNS1123Label(text) != nil {
			return fmt.Errorf("%.80q is not a name of lower-case letters, digits and dashes", text)
		}
		s.Alias = text
	case worldAnnotation:
		s.WorldPorts, err = readPorts(text, service)
	default:
		singular := strings.Replace(key, "policies", "policy", 1) // the flag has the plural
		if meant := spelling.Nearest(singular, []string{enableAnnotation, namespacesAnnotation, aliasAnnotation, worldAnnotation}); meant != "" {
			return fmt.Errorf("unknown annotation (did you mean %s?)", meant)
		}
	}
	return err
}

func readBool(text string) (bool, error) {
	value, ok := (&yamltree.Node{Kind: yamltree.Scalar, Text: strings.TrimSpace(text)}).Bool()
	if !ok {
		return false, fmt.Errorf("%.40q is neither true nor false", text)
	}
	return value, nil
}

// readSelectors reads one selector or a list. Each has the syntax of kubectl's -l, or that of a manifest.
func readSelectors(text string) (selectors []metav1.LabelSelector, err error) {
	if text == "" { // a template may leave the annotation empty
		return nil, nil
	}
	documents, syntaxErr := yamltree.Parse(text)
	if syntaxErr != nil {
		return nil, syntaxErr
	} else if len(documents) != 1 {
		return nil, errors.New(`expected label selectors, such as ["team=shop"]`)
	} else if _, cause := documents[0].FirstError(); cause != "" {
		return nil, errors.New(cause)
	}
	for i, item := range documents[0].Elements() {
		selector, err := readSelector(item)
		if err != nil {
			return nil, fmt.Errorf("[%d]: %w", i, err)
		}
		selectors = append(selectors, *selector)
	}
	return selectors, nil
}

func readSelector(item *yamltree.Node) (*metav1.LabelSelector, error) {
	if item.Kind != yamltree.Map {
		text, err := item.Word(`a label selector such as "team=shop"`)
		if err != nil {
			return nil, err
		}
		// As a selector, a namespace's name would be valid and match nothing.
		if name, _, _ := strings.Cut(text, ","); !strings.ContainsAny(text, "=!(") && validation.IsDNS1123Label(name) == nil {
			return nil, fmt.Errorf("%.80q has no value (for the namespace of that name, write %s=%s)", text, corev1.LabelMetadataName, name)
		}
		return ParseSelector(text)
	}
	for node := range item.All() { // label values are text, also true and 1
		node.Quoted = true
	}
	var selector metav1.LabelSelector
	strict, err := json.UnmarshalStrict(item.JSON(), &selector)
	if err = errors.Join(append(strict, err)...); err == nil {
		_, err = metav1.LabelSelectorAsSelector(&selector)
	}
	if err == nil && len(item.Fields) > 0 && len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		err = errors.New("lists no labels (for every namespace, write {})")
	}
	return &selector, err
}

// ParseSelector reads a selector as kubectl's -l does. An empty one, which would
// match everything, is refused.
func ParseSelector(text string) (*metav1.LabelSelector, error) {
	requirements, err := labels.ParseToRequirements(text)
	if err != nil || len(requirements) == 0 {
		return nil, fmt.Errorf("%.80q is not a label selector such as team=shop", text)
	}
	selector := &metav1.LabelSelector{}
	for _, r := range requirements {
		operator, ok := map[selection.Operator]metav1.LabelSelectorOperator{
			selection.Equals: metav1.LabelSelectorOpIn, selection.DoubleEquals: metav1.LabelSelectorOpIn, selection.In: metav1.LabelSelectorOpIn,
			selection.NotEquals: metav1.LabelSelectorOpNotIn, selection.NotIn: metav1.LabelSelectorOpNotIn,
			selection.Exists: metav1.LabelSelectorOpExists, selection.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
		}[r.Operator()]
		if !ok {
			return nil, fmt.Errorf("%.80q: a NetworkPolicy cannot compare numbers", text)
		}
		selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{
			Key: r.Key(), Operator: operator, Values: r.Values().List(),
		})
	}
	return selector, nil
}

func readPorts(text string, service *corev1.Service) ([]string, error) {
	ports := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(", \t\r\n[]\"'", r) })
	ports = slices.DeleteFunc(ports, func(word string) bool { return word == "-" }) // of a YAML list
	for _, port := range ports {
		if !slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return isNamed(p, port) }) {
			return nil, fmt.Errorf("%.40q is neither the name nor the number of one of the Service's ports", port)
		}
	}
	return ports, nil
}

func isNamed(port corev1.ServicePort, nameOrNumber string) bool {
	return nameOrNumber == port.Name || nameOrNumber == strconv.Itoa(int(port.Port))
}
