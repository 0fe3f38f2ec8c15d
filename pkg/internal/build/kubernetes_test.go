package build

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/stack"
	"imgbuild/internal/testutil/released"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/internal/build/kubebin"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// sessionWith has a blueprint with that text under [kubernetes].
func sessionWith(t *testing.T, keys string, said *strings.Builder) *session {
	path := filepath.Join(t.TempDir(), "site.toml")
	testneed.Must(t, os.WriteFile(path, []byte("[kubernetes]\n"+keys), 0o644))
	bp, err := blueprint.Load(nodeconfig.Worker, path)
	testneed.Must(t, err)
	return &session{arch: cpuarch.AMD64, blueprint: bp, progress: progress.New(said)}
}

func TestReleasedLockKeepsItsKubernetesUnlessTheBlueprintNamesAnother(t *testing.T) {
	file := filepath.Join(released.Copy(t, "."), "imgbuild.lock")
	for keys, refusal := range map[string]string{
		"": "", "version = '1.34.3'": "", "version = '1.35.0'": "lock --update kubernetes", "source = 'upstream'": "lock --update kubernetes",
	} {
		var said strings.Builder
		pinned, err := sessionWith(t, keys, &said).lock(t.Context(), lockUse{path: file, frozen: true})
		switch {
		case refusal != "" && (err == nil || !strings.Contains(err.Error(), refusal)):
			t.Errorf("with %q: got %v, want %q", keys, err, refusal)
		case refusal == "" && (err != nil || pinned.Kubernetes.Version != "1.34.3" || !strings.Contains(said.String(), "Kubernetes 1.34 ended on 2026-10-27")):
			t.Errorf("with %q: got %+v and %v, after %q", keys, pinned.Kubernetes.Version, err, &said)
		}
	}
}

func TestAnUpdateChangesTheMinorVersionOnlyWhenAsked(t *testing.T) {
	bundled := stack.Default().Kubernetes
	old := lock.Kubernetes{Version: "1.34.3", Source: kubebin.CondaForge}
	firstPatch := stack.Default().Minor().String() + ".0"
	for _, test := range []struct {
		keys, named string
		pinned      lock.Kubernetes
		want        string
	}{
		{want: bundled + " imgbuild"},
		{pinned: old, want: "1.34.3 conda-forge"},
		{pinned: old, named: "1.35.12", want: "1.35.12 upstream"},
		{pinned: old, named: bundled, want: bundled + " imgbuild"},
		{pinned: old, keys: "version = '1.35.1'", want: "1.35.1 upstream"},
		{pinned: old, keys: "source = 'upstream'", want: "1.34.3 upstream"},
		{pinned: lock.Kubernetes{Version: firstPatch, Source: kubebin.Bundled}, want: bundled + " imgbuild"},
		{pinned: lock.Kubernetes{Version: bundled + "0", Source: kubebin.Upstream}, want: bundled + "0 upstream"},
		{pinned: old, keys: "version = '1.34.3'", named: "1.35.12", want: "site.toml:2: kubernetes.version: the blueprint asks for Kubernetes 1.34.3"},
	} {
		request, err := sessionWith(t, test.keys, new(strings.Builder)).updatedKubernetes(test.pinned, test.named)
		if got := cmp.Or(err, errors.New(request.Version+" "+request.Source)).Error(); !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestALockOfAnotherImgbuildsOwnKubernetesLacksItsPrograms(t *testing.T) {
	if missing := kubebin.Missing(lock.Kubernetes{Version: stack.Default().Kubernetes, Source: kubebin.Bundled}); len(missing) > 0 {
		t.Errorf("this imgbuild's own lock lacks %v", missing)
	}
	if missing := kubebin.Missing(lock.Kubernetes{Version: "1.36.1", Source: kubebin.Bundled}); len(missing) != 7 {
		t.Errorf("another's lacks %v", missing)
	}
}

func TestAWrongNameToUpdateGetsItsRemedy(t *testing.T) {
	pinned := lock.Lock{Debian: lock.Debian{System: []lock.Package{{Name: "openssl"}}}}
	for name, want := range map[string]string{"opensll": "did you mean openssl?", "etcd": "comes with imgbuild", "jq,openssl,sudo": "spaces between"} {
		if got := nameRemedy(pinned, name); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	if _, _, err := splitKubernetesVersion([]string{"kubernetes=1.36", "kubernetes=1.35"}); err == nil {
		t.Error("two versions of Kubernetes were accepted")
	}
}

func TestAnUpdateWithoutTheLocksBlueprintIsRefused(t *testing.T) {
	file, s := filepath.Join(released.Copy(t, "."), "imgbuild.lock"), sessionWith(t, "", new(strings.Builder))
	pinned, err := lock.Read(file)
	testneed.Must(t, err)
	withJQ := *s.blueprint
	withJQ.Packages = append(withJQ.Packages, blueprint.Package{Name: "jq"})
	pinned.Request = requestOf(&withJQ, pinned.Kubernetes.Version, "")
	testneed.Must(t, pinned.Write(file))

	if _, err := s.update(t.Context(), file, Source{Cluster: "shop"}); err == nil || !strings.Contains(err.Error(), "give it with --blueprint") {
		t.Errorf("got %v", err)
	}
	if kept, err := lock.Read(file); err != nil || kept.Request != pinned.Request {
		t.Errorf("the lock has changed (%v)", err)
	}
}

func TestAnUpdateKnowsALockWithAClustersImages(t *testing.T) {
	file, s := filepath.Join(released.Copy(t, "."), "imgbuild.lock"), sessionWith(t, "", new(strings.Builder))
	pinned, err := lock.Read(file)
	testneed.Must(t, err)
	shipping, digest := *s.blueprint, "sha256:"+strings.Repeat("a", 64)
	for _, image := range []string{"busybox", "example.com/app:1@" + digest} {
		source, err := container.InFull(image)
		testneed.Must(t, err)
		shipping.Containers = append(shipping.Containers, blueprint.Container{Source: source})
	}
	pinned.Request = requestOf(&shipping, pinned.Kubernetes.Version, "")
	pinned.Containers = []lock.Container{{Name: "docker.io/library/busybox:latest", Digest: digest}, {Name: "example.com/app@" + digest, Digest: digest, Tag: "1"}}
	testneed.Must(t, pinned.Write(file))

	if !s.differsOnlyInShippedImages(pinned) {
		t.Error("an update with --cluster would be refused")
	}
	if _, err := s.update(t.Context(), file, Source{}); err == nil || !strings.Contains(err.Error(), "give the --cluster") {
		t.Errorf("an update without --cluster gives %v", err)
	}
}
