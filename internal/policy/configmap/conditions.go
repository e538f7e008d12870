package configmap

// The types of a ConfigMap's conditions.
const (
	Accepted = "Accepted" // it parses
	Enforced = "Enforced" // every replica runs it
)

// ConditionsAnnotation holds, on a facts ConfigMap, those of the policy behind it, as JSON.
const ConditionsAnnotation = "postern.dev/conditions"
