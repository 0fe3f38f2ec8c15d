package admin

import (
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
)

func TestAUserCannotPassForAnotherKind(t *testing.T) {
	if name, err := ParseUser(" Ana.B+ci@Example.com "); name != "ana.b+ci@example.com" {
		t.Errorf("it gives %q, %v", name, err)
	}
	for _, text := range []string{"", "system:node:cp1", "Kubernetes-Admin", "imgbuild-controller", "kube-apiserver-kubelet-client", "a b", `a"]`, strings.Repeat("a", 65)} {
		if _, err := ParseUser(text); err == nil {
			t.Errorf("%q is taken", text)
		}
	}
}

func TestACheckoutWithoutSecretsKeepsTheCredentials(t *testing.T) {
	running := clusterspec.Spec{Registries: []clusterspec.Registry{{Name: "a", User: "u", Password: "p"}, {Name: "b", User: "u", Password: "p"}}}
	next := clusterspec.Spec{Registries: []clusterspec.Registry{{Name: "a", LacksCredentials: true}, {Name: "b"}}}
	if err := keepCredentials(&next, running); err != nil || next.Registries[0].Password != "p" || next.Registries[1].Password != "" {
		t.Errorf("it gives %+v, %v", next.Registries, err)
	}
	next.Registries = []clusterspec.Registry{{Name: "new", LacksCredentials: true}}
	if keepCredentials(&next, running) == nil {
		t.Error("a registry is pushed without its credentials")
	}
}
