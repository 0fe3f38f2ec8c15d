//go:build integration && e2e

package ha

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
)

const (
	registryPassword = "password-of-the-registry"
	manifestPassword = "password-in-a-manifest"
	auditLog         = "/var/log/kube-apiserver/audit.log"
)

// user returns a client with a new credential.
func (s *site) user(t *testing.T, name, role string) *kube.Client {
	t.Helper()
	return kube.New(s.owner, s.lan, []byte(s.run(t, "cluster", "kubeconfig", "--user", name, "--role", role)))
}

// as runs imgbuild with only a person's kubeconfig, and expects a phrase.
func (s *site) as(t *testing.T, user *kube.Client, succeeds bool, line, phrase string) string {
	t.Helper()
	said, err := s.lan.Command(t.Context(), need.Imgbuild(t), append(strings.Fields(line), "--kubeconfig", user.Kubeconfig)...).CombinedOutput()
	if (err == nil) != succeeds || !strings.Contains(string(said), phrase) {
		t.Errorf("imgbuild %s gives %v, and should say %q:\n%s", line, err, phrase, said)
	}
	return string(said)
}

func wantRefusal(t *testing.T, what string, err error, phrase string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), phrase) {
		t.Errorf("%s gives %v, and should be refused with %q", what, err, phrase)
	}
}

// podWith returns a pod that mounts the CA key, if it is to reach into its node.
func podWith(hostAccess bool) corev1.Pod {
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "try-"}}
	pod.Spec.Containers = []corev1.Container{{Name: "pause", Image: "localhost/imgbuild/pause:3.10.1"}}
	if hostAccess {
		pod.Spec.Volumes = []corev1.Volume{{Name: "pki", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/etc/kubernetes/pki"}}}}
	}
	return pod
}

func podsIn(namespace string) string { return "/api/v1/namespaces/" + namespace + "/pods" }

func TestUsersAndTheirLimits(t *testing.T) {
	s := newSite(t, endpoint, rows("cp1"))
	settings, err := os.ReadFile(filepath.Join(s.dir, "cluster.toml"))
	must(t, err)
	s.write(t, "cluster.toml", string(settings)+"[[registries]]\nname = 'registry.test'\ncredentials = 'secrets/registry.txt'\n")
	s.write(t, "secrets/registry.txt", "shop:"+registryPassword)
	s.write(t, "manifests/secret.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: shop}, stringData: {password: "+manifestPassword+"}}")
	s.start("cp1", nsnode.Build(t, "controlplane", "--cluster", s.dir))
	s.waitMembers(t, "cp1")
	s.says(t, true, "cluster apply", "Nothing to change")
	need.Eventually(t, timeout, "a status without problems", func() error {
		if _, problems, found := strings.Cut(s.run(t, "cluster", "status"), "Problems"); found {
			return errors.New(problems)
		}
		return nil
	})

	t.Run("a viewer", s.checkViewer)
	t.Run("an editor", s.checkEditor)
	t.Run("an apply without secrets", s.checkApplyFromCI)
	t.Run("a revoked user", s.checkRevokedUser)
	t.Run("the audit log", func(t *testing.T) {
		log := string(s.nodes["cp1"].ReadFile(t, auditLog))
		for phrase, wanted := range map[string]bool{`"username":"vera"`: true, `"username":"eddie"`: true, manifestPassword: false, `"requestObject"`: false} {
			if strings.Contains(log, phrase) != wanted {
				t.Errorf("the log has %s: %v", phrase, !wanted)
			}
		}
	})
	t.Run("warnings only", func(t *testing.T) {
		text, err := os.ReadFile(filepath.Join(s.dir, "cluster.toml"))
		must(t, err)
		s.write(t, "cluster.toml", strings.NewReplacer(`pod_security = "baseline"`, "", "audit_log = true", "").Replace(string(text)))
		s.says(t, true, "cluster apply", "Pod Security: baseline -> warn", "Applied.")
		s.says(t, true, "cluster status", `set pod_security = "baseline"`)
		said := s.nodes["cp1"].Run(t, "bash", "-c", kube.Kubectl+`run host --image=pause --overrides='{"spec":{"hostPID":true}}' 2>&1`)
		if !strings.Contains(said, "Warning: would violate PodSecurity") || !strings.Contains(said, "created") {
			t.Errorf("a pod with host access gives %s", said)
		}
	})
}

func (s *site) checkViewer(t *testing.T) {
	viewer := s.user(t, "Vera", "view")
	for _, path := range []string{secrets + "/shop", "/api/v1/secrets", "/api/v1/namespaces/imgbuild-system/secrets/cluster", "/api/v1/nodes/cp1/proxy/pods"} {
		wantRefusal(t, path, viewer.Get(path, &struct{}{}), "403")
	}
	wantRefusal(t, "a new pod", viewer.Create(podsIn("default"), podWith(false)), "403")

	status := s.as(t, viewer, true, "cluster status", "leader")
	if strings.Contains(status, "Problems") || strings.Contains(status, "admin") || !strings.Contains(status, "vera") {
		t.Errorf("a viewer's status is\n%s", status)
	}
	s.as(t, viewer, true, "nodes list", "joined")
	s.as(t, viewer, true, "upgrade status", "cp1")
	s.as(t, viewer, true, "nodes gather --no-ssh -o "+filepath.Join(t.TempDir(), "logs.tar.gz"), "logs.tar.gz")
	for _, line := range []string{
		"cluster token", "nodes revoke --yes w1", "cluster revoke-user vera", "cluster kubeconfig --user vera --role admin",
		"cluster snapshot -o " + filepath.Join(t.TempDir(), "snapshot"), "cluster apply --cluster " + s.dir,
	} {
		s.as(t, viewer, false, line, "needs the role admin")
	}
}

func (s *site) checkEditor(t *testing.T) {
	editor := s.user(t, "eddie", "edit")
	wantSecret(t, editor, "shop", manifestPassword)
	must(t, editor.Create(podsIn("default"), podWith(false)))
	wantRefusal(t, "a pod with the CA key", editor.Create(podsIn("default"), podWith(true)), "violates PodSecurity")
	wantRefusal(t, "a pod in kube-system", editor.Create(podsIn("kube-system"), podWith(false)), "403")
	wantRefusal(t, "the settings", editor.Get("/api/v1/namespaces/imgbuild-system/secrets/cluster", &struct{}{}), "403")
	const privileged = `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"privileged"}}}`
	wantRefusal(t, "a namespace's label", editor.Patch("/api/v1/namespaces/default", privileged), "403")

	must(t, s.api.Create("/api/v1/namespaces", corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "later"}}))
	need.Eventually(t, timeout, "rights in a new namespace", func() error { return editor.Create(podsIn("later"), podWith(false)) })
	must(t, s.api.Patch("/api/v1/namespaces/later", privileged))
	waitGone(t, s.api, "/apis/rbac.authorization.k8s.io/v1/namespaces/later/rolebindings/imgbuild:edit")
	must(t, s.api.Create(podsIn("later"), podWith(true)))
	wantRefusal(t, "a pod in a privileged namespace", editor.Create(podsIn("later"), podWith(true)), "403")
}

func (s *site) checkApplyFromCI(t *testing.T) {
	ci, checkout := s.user(t, "ci", "admin"), filepath.Join(t.TempDir(), "checkout")
	must(t, os.CopyFS(checkout, os.DirFS(s.dir)))
	must(t, os.RemoveAll(filepath.Join(checkout, "secrets")))
	s.as(t, ci, true, "cluster apply --cluster "+checkout, "Nothing to change")

	const manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: from-ci}}"
	must(t, os.WriteFile(filepath.Join(checkout, "manifests/ci.yaml"), []byte(manifest), 0o644))
	apply := s.lan.Command(t.Context(), need.Imgbuild(t), "cluster", "apply", "--cluster", checkout)
	apply.Env = append(apply.Environ(), "KUBECONFIG="+ci.Kubeconfig)
	need.Output(t, apply)
	must(t, s.api.Get(configMaps+"/from-ci", &struct{}{}))
	if _, err := os.Stat(filepath.Join(checkout, "secrets")); err == nil {
		t.Error("the checkout has got a secrets/")
	}
	// The cluster still has the registry's credentials.
	s.write(t, "manifests/ci.yaml", manifest)
	s.says(t, true, "cluster apply", "Nothing to change")
	s.as(t, ci, false, "cluster apply --cluster "+need.Cluster(t, endpoint), "is for another cluster")
}

func (s *site) checkRevokedUser(t *testing.T) {
	first, second, other := s.user(t, "rob", "admin"), s.user(t, "rob", "view"), s.user(t, "robert", "view")
	snapshot, _ := s.snapshot(t)
	s.says(t, false, "cluster revoke-user bob", "bob has no valid credential")
	s.says(t, true, "cluster revoke-user Rob", "Revoked rob.")
	wantOut := func() {
		for _, client := range []*kube.Client{first, second} {
			// The first request may find that its connection has been closed.
			_ = client.Get(configMaps, &struct{}{})
			wantRefusal(t, "a revoked user's request", client.Get(configMaps, &struct{}{}), "credentials are revoked")
			s.as(t, client, false, "cluster status", "credentials are revoked")
		}
		s.as(t, first, false, "cluster snapshot -o "+filepath.Join(t.TempDir(), "snapshot"), "credentials are revoked")
		s.as(t, other, true, "nodes list", "cp1")
	}
	wantOut()
	s.says(t, true, "cluster revoke-user rob", "revoked already")
	must(t, s.user(t, "rob", "view").Get(configMaps, &struct{}{}))

	s.says(t, true, "cluster restore --yes "+snapshot)
	s.waitMembers(t, "cp1")
	wantOut()
}
