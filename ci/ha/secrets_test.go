//go:build integration

package ha

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
)

const secrets = "/api/v1/namespaces/default/secrets"

// plant makes a Secret and changes it, so that etcd has an earlier version too. Both have the text that it returns.
func (s *site) plant(t *testing.T, name string) (text string) {
	t.Helper()
	text = "planted-" + rand.Text()
	secret := corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"password": text}}
	need.Eventually(t, timeout, "the Secret "+name, func() error {
		_ = s.api.Create(secrets, secret) // An earlier try may have made it.
		return s.api.Patch(secrets+"/"+name, `{"stringData":{"other":"x"}}`)
	})
	return text
}

func wantSecret(t *testing.T, api *kube.Client, name, text string) {
	t.Helper()
	var secret corev1.Secret
	need.Eventually(t, timeout, "the Secret "+name, func() error { return api.Get(secrets+"/"+name, &secret) })
	if string(secret.Data["password"]) != text {
		t.Errorf("the Secret %s has another value", name)
	}
}

// snapshot takes one, and reports whether it has any of the texts.
func (s *site) snapshot(t *testing.T, texts ...string) (file string, found bool) {
	t.Helper()
	file = filepath.Join(s.owner.TempDir(), "snapshot")
	s.run(t, "cluster", "snapshot", "-o", file)
	data, err := os.ReadFile(file)
	must(t, err)
	return file, slices.ContainsFunc(texts, func(text string) bool { return bytes.Contains(data, []byte(text)) })
}

func (s *site) wantHidden(t *testing.T, texts ...string) (file string) {
	t.Helper()
	file, found := s.snapshot(t, texts...)
	if found {
		t.Error("a snapshot has a planted Secret")
	}
	return file
}

func (s story) testSecretsAreEncrypted(t *testing.T) {
	text := s.plant(t, "new")
	s.wantHidden(t, text)
	for _, name := range three {
		wantSecret(t, s.apiAt(t, s.lan, addressOf(name)), "new", text)
	}
	if plan := s.run(t, "cluster", "apply", "--dry-run"); !strings.Contains(plan, "Nothing to change") {
		t.Errorf("a new cluster has the plan %s", plan)
	}
}
