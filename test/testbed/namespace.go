package testbed

import (
	"fmt"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Namespace is one test's part of a Cluster. Its methods act as the admin.
type Namespace struct {
	Name    string
	Cluster *Cluster
}

// NewNamespace creates a namespace with a fresh name. It lasts as long as the cluster.
func (c *Cluster) NewNamespace(t testing.TB) *Namespace {
	t.Helper()
	created, err := c.Client.CoreV1().Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	if err != nil {
		t.Fatalf("create a namespace: %v", err)
	}
	return &Namespace{Name: created.Name, Cluster: c}
}

// ConfigMaps is the client behind Apply, Edit and Delete, for callers that handle errors themselves.
func (n *Namespace) ConfigMaps() typedcorev1.ConfigMapInterface {
	return n.Cluster.Client.CoreV1().ConfigMaps(n.Name)
}

// Apply creates each ConfigMap, or replaces the one of that name, in order.
func (n *Namespace) Apply(t testing.TB, configMaps ...*corev1.ConfigMap) {
	t.Helper()
	for _, cm := range configMaps {
		_, err := n.ConfigMaps().Create(t.Context(), cm, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			_, err = n.ConfigMaps().Update(t.Context(), cm, metav1.UpdateOptions{})
		}
		if err != nil {
			t.Fatalf("apply ConfigMap %s: %v", cm.Name, err)
		}
	}
}

// Edit changes an existing ConfigMap.
func (n *Namespace) Edit(t testing.TB, name string, change func(*corev1.ConfigMap)) {
	t.Helper()
	cm, err := n.ConfigMaps().Get(t.Context(), name, metav1.GetOptions{})
	if err == nil {
		change(cm)
		_, err = n.ConfigMaps().Update(t.Context(), cm, metav1.UpdateOptions{})
	}
	if err != nil {
		t.Fatalf("edit ConfigMap %s: %v", name, err)
	}
}

// Delete deletes a ConfigMap.
func (n *Namespace) Delete(t testing.TB, name string) {
	t.Helper()
	if err := n.ConfigMaps().Delete(t.Context(), name, metav1.DeleteOptions{}); err != nil {
		t.Fatalf("delete ConfigMap %s: %v", name, err)
	}
}

// ServiceAccount returns an Account with a new token of the named ServiceAccount, which it creates
// if need be. A new one has no rights: see Permit.
func (n *Namespace) ServiceAccount(t testing.TB, name string) Account {
	t.Helper()
	accounts := n.Cluster.Client.CoreV1().ServiceAccounts(n.Name)
	_, err := accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		t.Fatalf("create ServiceAccount %s: %v", name, err)
	}
	request, err := accounts.CreateToken(t.Context(), name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		t.Fatalf("get a token for ServiceAccount %s: %v", name, err)
	}
	account := n.Cluster.Admin
	account.Namespace, account.token = n.Name, request.Status.Token
	return account
}

// Permit lets a ServiceAccount use verbs on the namespace's ConfigMaps, and waits until that holds.
func (n *Namespace) Permit(t testing.TB, serviceAccount string, verbs ...string) {
	t.Helper()
	rbac := n.Cluster.Client.RbacV1()
	role, err := rbac.Roles(n.Name).Create(t.Context(), &rbacv1.Role{
		ObjectMeta: metav1.ObjectMeta{GenerateName: serviceAccount + "-"},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: verbs}},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatalf("create a Role: %v", err)
	}
	_, err = rbac.RoleBindings(n.Name).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: n.Name, Name: serviceAccount}},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role.Name},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatalf("create a RoleBinding: %v", err)
	}

	// The authorizer reads Roles from a cache of its own.
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               fmt.Sprintf("system:serviceaccount:%s:%s", n.Name, serviceAccount),
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: n.Name, Resource: "configmaps", Verb: verbs[0]},
	}}
	Eventually(t, "the Role has taken effect", func() bool {
		verdict, err := n.Cluster.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{})
		return err == nil && verdict.Status.Allowed
	})
}
