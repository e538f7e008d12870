package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	strictjson "sigs.k8s.io/json"

	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// A Type is a kind of Kubernetes object that a Reader can decode.
type Type struct {
	apiVersion, kind string
	newObject        func() metav1.Object
}

// The Types that a Reader can be given.
var (
	Service   = Type{"v1", "Service", func() metav1.Object { return &corev1.Service{} }}
	Namespace = Type{"v1", "Namespace", func() metav1.Object { return &corev1.Namespace{} }}
	Ingress   = Type{"networking.k8s.io/v1", "Ingress", func() metav1.Object { return &networkingv1.Ingress{} }}

	EndpointSlice = Type{"discovery.k8s.io/v1", "EndpointSlice", func() metav1.Object { return &discoveryv1.EndpointSlice{} }}
)

// Objects returns the objects of one Go type in the files, in order.
func Objects[T metav1.Object](files []File) (found []T) {
	for _, file := range files {
		for _, object := range file.Objects {
			if typed, ok := object.(T); ok {
				found = append(found, typed)
			}
		}
	}
	return found
}

// addObject is as strict as kubectl apply, so that a typo cannot make an object look unguarded or unrelated.
func (p *parser) addObject(node *yamltree.Node) error {
	if node.Kind != yamltree.Map {
		return errors.New("is not a Kubernetes object")
	}
	applyYAML11(node)
	apiVersion, kind := node.Get("apiVersion").Text, node.Get("kind").Text
	for _, t := range p.Types {
		if t.apiVersion == apiVersion && t.kind == kind {
			return p.decode(node, t)
		}
		if t.apiVersion == "v1" && !strings.Contains(apiVersion, "/") && spelling.Nearest(kind, []string{t.kind}) != "" {
			return fmt.Errorf("%.40q %.40q is not a known type (did you mean v1 %s?)", apiVersion, kind, t.kind)
		}
	}
	return nil
}

// addOrSkip ignores documents that are no objects at all, such as the values of a Helm chart.
func (p *parser) addOrSkip(node *yamltree.Node) {
	if node.Kind != yamltree.Map {
		return
	}
	before := len(p.Objects)
	if err := p.addObject(node); err != nil {
		p.Objects, p.Skipped = p.Objects[:before], append(p.Skipped, fmt.Errorf("line %d: %w", node.Line, err))
	}
}

func (p *parser) decode(node *yamltree.Node, t Type) error {
	object := t.newObject()
	strictErrs, err := strictjson.UnmarshalStrict(node.JSON(), object)
	if err == nil && object.GetName()+object.GetGenerateName() == "" {
		err = errors.New("metadata.name is missing")
	}
	if t.kind != Namespace.kind {
		object.SetNamespace(cmp.Or(object.GetNamespace(), p.Namespace))
	}
	p.Objects = append(p.Objects, object)
	return errors.Join(append(strictErrs, err)...)
}

// applyYAML11 gives merge keys, and words such as yes and off, the meaning that they have for kubectl.
func applyYAML11(root *yamltree.Node) {
	for _, node := range slices.Backward(slices.Collect(root.All())) { // children before their parents
		if value, ok := node.Bool(); ok && !node.Quoted {
			node.Text = strconv.FormatBool(value)
		}
		for _, merged := range node.Get("<<").Elements() {
			for _, field := range merged.Fields {
				if !slices.ContainsFunc(node.Fields, func(own yamltree.Field) bool { return own.Key == field.Key }) {
					node.Fields = append(node.Fields, field)
				}
			}
		}
		node.Fields = slices.DeleteFunc(node.Fields, func(f yamltree.Field) bool { return f.Key == "<<" && f.Value.Kind != yamltree.Scalar })
	}
}
