package roles

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

const (
	editBinding  = "imgbuild:edit"
	enforceLabel = "pod-security.kubernetes.io/enforce"
)

// editors binds Kubernetes' role edit in each namespace. Bound for the whole cluster, it would read the
// Secrets of kube-system and run pods there, which is to be an admin.
type editors struct {
	clientset                             kubernetes.Interface
	namespaces, bindings, clusterBindings cache.SharedIndexInformer
}

func keepEditors(ctx context.Context, clientset kubernetes.Interface) {
	rbac := clientset.RbacV1()
	e := editors{
		clientset:       clientset,
		namespaces:      view.NewInformer(clientset.CoreV1().Namespaces(), &corev1.Namespace{}, "", nil),
		bindings:        view.NewInformer(rbac.RoleBindings(""), &rbacv1.RoleBinding{}, "", nil),
		clusterBindings: view.NewInformer(rbac.ClusterRoleBindings(), &rbacv1.ClusterRoleBinding{}, "", nil),
	}
	const key = "editors"
	loop := view.NewLoop("grant the rights", func(ctx context.Context, _ string) error { return e.bindAll(ctx) })
	for _, informer := range []cache.SharedIndexInformer{e.namespaces, e.bindings, e.clusterBindings} {
		view.OnChange(informer, func(view.Object) { loop.Add(key) })
		go informer.RunWithContext(ctx)
	}
	if cache.WaitForCacheSync(ctx.Done(), e.namespaces.HasSynced, e.bindings.HasSynced, e.clusterBindings.HasSynced) {
		loop.Run(ctx, 1)
	}
}

func (e editors) bindAll(ctx context.Context) error {
	namespaces := view.List[*corev1.Namespace](e.namespaces)
	closed := closedNamespaces(namespaces, view.List[*rbacv1.RoleBinding](e.bindings), view.List[*rbacv1.ClusterRoleBinding](e.clusterBindings))
	var failures []error
	for _, namespace := range namespaces {
		bindings := e.clientset.RbacV1().RoleBindings(namespace.Name)
		switch isBound := view.Get[*rbacv1.RoleBinding](e.bindings, namespace.Name+"/"+editBinding) != nil; {
		case isBound && closed[namespace.Name]:
			failures = append(failures, kubeclient.IgnoreNotFound(bindings.Delete(ctx, editBinding, metav1.DeleteOptions{})))
		case !isBound && !closed[namespace.Name] && namespace.DeletionTimestamp == nil:
			_, err := bindings.Create(ctx, &rbacv1.RoleBinding{
				ObjectMeta: metav1.ObjectMeta{Name: editBinding},
				RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "edit"},
				Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: clusterstate.Editors}},
			}, metav1.CreateOptions{})
			if !apierrors.IsAlreadyExists(err) {
				failures = append(failures, err)
			}
		}
	}
	return errors.Join(failures...)
}

// closedNamespaces returns those in which an editor would gain more: pods may mount the node's files, or a
// service account has rights in the whole cluster or in such a namespace.
func closedNamespaces(namespaces []*corev1.Namespace, bindings []*rbacv1.RoleBinding, clusterBindings []*rbacv1.ClusterRoleBinding) map[string]bool {
	closed := map[string]bool{clusterstate.Namespace: true}
	for _, namespace := range namespaces {
		if strings.HasPrefix(namespace.Name, "kube-") || namespace.Labels[enforceLabel] == "privileged" {
			closed[namespace.Name] = true
		}
	}
	closeFor := func(subjects []rbacv1.Subject) {
		for _, subject := range subjects {
			if name := namespaceOf(subject); name != "" {
				closed[name] = true
			}
		}
	}
	for _, binding := range clusterBindings {
		closeFor(binding.Subjects)
	}
	for before := 0; before < len(closed); {
		before = len(closed)
		for _, binding := range bindings {
			if closed[binding.Namespace] {
				closeFor(binding.Subjects)
			}
		}
	}
	return closed
}

// namespaceOf returns the namespace whose service accounts a subject names, or "".
func namespaceOf(subject rbacv1.Subject) string {
	if subject.Kind == rbacv1.ServiceAccountKind {
		return subject.Namespace
	}
	parts := strings.Split(subject.Name, ":")
	if len(parts) > 2 && parts[0] == "system" && slices.Contains([]string{"serviceaccount", "serviceaccounts"}, parts[1]) {
		return parts[2]
	}
	return ""
}
