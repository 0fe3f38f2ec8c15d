package roles

import (
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestEditorsStayOutWhereTheyWouldGainMore(t *testing.T) {
	var namespaces []*corev1.Namespace
	for name, level := range map[string]string{"kube-system": "", "default": "", "shop": "restricted", "drivers": "privileged"} {
		namespaces = append(namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{enforceLabel: level}}})
	}
	account := func(namespace string) []rbacv1.Subject {
		return []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: "a"}}
	}
	binding := func(in, from string) *rbacv1.RoleBinding {
		return &rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: in}, Subjects: account(from)}
	}
	closed := closedNamespaces(namespaces,
		[]*rbacv1.RoleBinding{binding("backup", "chained"), binding("kube-system", "backup"), binding("shop", "default")},
		[]*rbacv1.ClusterRoleBinding{{Subjects: account("argocd")}, {Subjects: []rbacv1.Subject{
			{Kind: rbacv1.GroupKind, Name: "system:serviceaccounts:ci"}, {Kind: rbacv1.GroupKind, Name: "system:serviceaccounts"},
		}}})
	if got := strings.Join(slices.Sorted(maps.Keys(closed)), " "); got != "argocd backup chained ci drivers imgbuild-system kube-system" {
		t.Errorf("editors stay out of %s", got)
	}
}
