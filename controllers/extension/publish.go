package extension

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// ownerLabel names the extension that writes a facts ConfigMap. It is stored.
const ownerLabel = "postern.dev/facts-of"

// An outcome is the result of a run, to be written to the facts ConfigMap.
type outcome struct {
	Result
	facts   string // "" for none
	cleared bool
	gone    bool // the policy was deleted
	err     error
}

// encode rejects facts that the API server or the gateway would reject, so that the policy's conditions can report the cause.
func encode(facts map[string]json.RawMessage) (string, error) {
	const maxBytes = 1_000_000 // a ConfigMap holds 1 MiB
	text, err := json.MarshalIndent(facts, "", " ")
	if len(text) > maxBytes {
		text, err = json.Marshal(facts)
	}
	if err != nil {
		return "", err
	} else if len(text) > maxBytes {
		return "", fmt.Errorf("the facts are too large: %d bytes, of at most %d", len(text), maxBytes)
	}
	var r configmap.Report
	if access.ParseFactsText(&r, string(text), configmap.Limits{}); r.Errors() > 0 {
		return "", errors.New(r.Problems[0].Detail())
	}
	return string(text), nil
}

// publish never deletes the ConfigMap, because it may be unable to create it again: a Role cannot restrict create to one name.
func (c *Controller) publish(ctx context.Context, policy string, o *outcome) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	client, name := c.builder.conf.Clientset.CoreV1().ConfigMaps(c.builder.conf.Namespace), configmap.FactsPrefix+policy
	initial := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, verb, err := apply.Upsert(ctx, client, initial, func(cm *corev1.ConfigMap, _ bool) error {
		if owner := cm.Labels[ownerLabel]; owner != c.builder.name && (o.gone || owner != "" || len(cm.Data)+len(cm.BinaryData) > 0) {
			return fmt.Errorf("the ConfigMap %s holds facts that are not this extension's, so it is left alone", name)
		}
		metav1.SetMetaDataLabel(&cm.ObjectMeta, c.builder.conf.LabelKey, string(configmap.Facts))
		metav1.SetMetaDataLabel(&cm.ObjectMeta, ownerLabel, c.builder.name)
		return o.applyTo(cm)
	})
	switch {
	case verb != "":
		return listwatch.Explain(verb, "the ConfigMap "+name, err)
	case o.gone: // there is nothing of this extension's to clear
		return nil
	}
	return err
}

func (o *outcome) applyTo(cm *corev1.ConfigMap) error {
	if o.err == nil || o.cleared || isInvalid(o.err) {
		cm.Data = nil
	}
	if o.gone {
		delete(cm.Annotations, configmap.ConditionsAnnotation)
		return nil
	}
	if o.err == nil && o.facts != "" {
		cm.Data = map[string]string{access.FactsKey: o.facts, access.ValidUntilKey: time.Now().Add(o.ValidFor).UTC().Format(time.RFC3339)}
	}

	var conditions []metav1.Condition
	_ = json.Unmarshal([]byte(cm.Annotations[configmap.ConditionsAnnotation]), &conditions) // only their times are kept
	accepted := metav1.Condition{Type: configmap.Accepted, Status: metav1.ConditionTrue, Reason: "Valid"}
	enforced := metav1.Condition{Type: configmap.Enforced, Status: metav1.ConditionTrue, Reason: "Published"}
	switch {
	case isInvalid(o.err):
		accepted.Status, accepted.Reason, accepted.Message = metav1.ConditionFalse, "Invalid", fmt.Sprintf("%.1000s", o.err)
		enforced.Status, enforced.Reason = metav1.ConditionFalse, "NotAccepted"
	case o.err != nil:
		enforced.Status, enforced.Reason, enforced.Message = metav1.ConditionFalse, "Failing", fmt.Sprintf("%.1000s", o.err)
	case o.facts == "":
		enforced.Status, enforced.Reason, enforced.Message = metav1.ConditionFalse, "NoFacts", "the extension publishes no facts for this policy"
	}
	meta.SetStatusCondition(&conditions, accepted)
	meta.SetStatusCondition(&conditions, enforced)
	encoded, err := json.Marshal(conditions)
	metav1.SetMetaDataAnnotation(&cm.ObjectMeta, configmap.ConditionsAnnotation, string(encoded))
	return err
}
