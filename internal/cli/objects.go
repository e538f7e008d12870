package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// objects are those in some manifests that NetworkPolicies depend on.
type objects struct {
	services   map[types.NamespacedName]*corev1.Service
	ingresses  []*networkingv1.Ingress
	namespaces []*corev1.Namespace
	configMaps []*corev1.ConfigMap
}

// readObjects puts those that name no namespace into the given one.
func readObjects(paths []string, stdin io.Reader, namespace string) (objects, error) {
	all := objects{services: map[types.NamespacedName]*corev1.Service{}}
	err := eachFile(paths, stdin, func(name string, content []byte) error {
		text, err := io.ReadAll(withoutBOM(bytes.NewReader(content)))
		if err == nil {
			err = yamltree.CheckAliases(string(text))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
		for number := 1; ; number++ {
			var document json.RawMessage
			err := decoder.Decode(&document)
			if errors.Is(err, io.EOF) {
				return nil
			} else if err == nil && len(document) > 0 {
				err = all.add(document, namespace)
			}
			if err != nil {
				return fmt.Errorf("%s: document %d: %w", name, number, err)
			}
		}
	})
	return all, err
}

func (o *objects) add(document json.RawMessage, namespace string) (err error) {
	var head struct {
		metav1.TypeMeta
		Items []json.RawMessage `json:"items"`
	}
	if err := json.Unmarshal(document, &head); err != nil {
		return errors.New("is not a Kubernetes object")
	}
	switch head.APIVersion + " " + head.Kind {
	case "v1 List":
		for _, item := range head.Items {
			err = errors.Join(err, o.add(item, namespace))
		}
	case "v1 Service":
		service := &corev1.Service{}
		err = decode(document, service, namespace)
		o.services[listwatch.NameOf(service)] = service
	case "v1 ConfigMap":
		o.configMaps = append(o.configMaps, &corev1.ConfigMap{})
		err = decode(document, o.configMaps[len(o.configMaps)-1], namespace)
	case "v1 Namespace":
		o.namespaces = append(o.namespaces, &corev1.Namespace{})
		err = decode(document, o.namespaces[len(o.namespaces)-1], "")
	case "networking.k8s.io/v1 Ingress":
		o.ingresses = append(o.ingresses, &networkingv1.Ingress{})
		err = decode(document, o.ingresses[len(o.ingresses)-1], namespace)
	default:
		// Such a slip would pass for an object of no concern.
		meant := spelling.Nearest(head.Kind, []string{"Service", "ConfigMap", "Namespace"})
		if meant != "" && !strings.Contains(head.APIVersion, "/") {
			err = fmt.Errorf("%.40q %.40q is no known type (did you mean v1 %s?)", head.APIVersion, head.Kind, meant)
		}
	}
	return err
}

// decode is as strict as kubectl apply, so that a slip cannot pass for an unguarded Service.
func decode(document json.RawMessage, into metav1.Object, namespace string) error {
	strict, err := strictjson.UnmarshalStrict(document, into)
	if err == nil && into.GetName()+into.GetGenerateName() == "" {
		err = errors.New("metadata.name is missing")
	}
	into.SetNamespace(cmp.Or(into.GetNamespace(), namespace))
	return errors.Join(append(strict, err)...)
}
