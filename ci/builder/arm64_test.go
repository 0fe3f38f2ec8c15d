//go:build integration && e2e

package builder

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/stickedits"
	"imgbuild/internal/testutil/testneed"
)

// pushBoth gives a tag a new image for each architecture, and returns their digests.
func pushBoth(t *testing.T, tag string) (digests []string) {
	t.Helper()
	var index v1.ImageIndex = empty.Index
	for _, arch := range []string{"amd64", "arm64"} {
		image := imageFor(t, arch)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
		digest, err := image.Digest()
		must(t, err)
		digests = append(digests, digest.String())
	}
	reference, err := name.ParseReference(tag)
	must(t, err)
	must(t, remote.WriteIndex(reference, index))
	return digests
}

type lockSection struct {
	Arch   string
	Debian json.RawMessage
	Others []lockSection
}

func sectionsOf(t *testing.T, path string) (first lockSection) {
	t.Helper()
	must(t, json.Unmarshal(readFile(t, path), &first))
	return first
}

func TestOneLockHasBothArchitectures(t *testing.T) {
	need.Root(t)
	need.ARM64(t)
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag := strings.TrimPrefix(server.URL, "http://") + "/till:1"
	lock, out := filepath.Join(t.TempDir(), "test.lock"), t.TempDir()
	blueprint := writeBlueprint(t, containerTable(tag, "till")+"tls-verify = false\n")
	flags := []string{"--lock", lock, "--blueprint", blueprint}
	wantPinned := func(digests []string) {
		t.Helper()
		for _, digest := range digests {
			if !bytes.Contains(readFile(t, lock), []byte(digest)) {
				t.Errorf("the lock lacks %s", digest)
			}
		}
	}

	first := pushBoth(t, tag)
	need.Run(t, append([]string{"lock", "--arch=amd64"}, flags...)...)
	before := sectionsOf(t, lock)
	wantFailure(t, build(t, out, append(flags, "--arch=arm64", "--frozen")...), "the lock pins nothing for arm64", "imgbuild lock --arch=arm64")

	// The tag moves on, and the second architecture must still get the image that the first has.
	second := pushBoth(t, tag)
	need.Run(t, append([]string{"lock", "--arch=arm64"}, flags...)...)
	wantPinned(first)
	if both := sectionsOf(t, lock); !reflect.DeepEqual(both.Debian, before.Debian) || len(both.Others) != 1 || both.Others[0].Arch != "arm64" {
		t.Fatalf("the lock is for %s, with %d others, or a pin has moved", both.Arch, len(both.Others))
	}
	whole := readFile(t, lock)
	for _, arch := range []string{"amd64", "arm64"} {
		need.Output(t, offline(t, append([]string{"build", "--role=worker", "--frozen", "--arch", arch, "-o", out}, flags...)...))
	}
	if images, _ := filepath.Glob(out + "/*.iso"); len(images) != 2 || !bytes.Equal(readFile(t, lock), whole) {
		t.Errorf("the builds have changed the lock, or have left %v", images)
	}

	need.Run(t, append([]string{"lock", "--update", "till", "qemu-user"}, flags...)...)
	wantPinned(second)

	cluster, stick := filepath.Join(t.TempDir(), "shop"), t.TempDir()
	need.Run(t, "cluster", "init", cluster, "--endpoint", "127.0.0.1:1")
	for _, test := range []struct {
		flags    []string
		archives int
	}{{nil, 2}, {[]string{"--arch=arm64"}, 1}} {
		need.Run(t, append([]string{"stick", "write", stick, "--cluster", cluster, "--edits", "--blueprint", blueprint}, test.flags...)...)
		if archives, _ := filepath.Glob(filepath.Join(stick, stickedits.Dir, "*.tar")); len(archives) != test.archives {
			t.Errorf("with %v the stick has %v", test.flags, archives)
		}
	}
}

func TestWhatIsForAnotherArchitectureIsRefusedAtOnce(t *testing.T) {
	need.Root(t)
	need.ARM64(t)
	// With an empty cache and no network, any slow step would fail for another cause.
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	out, dir := t.TempDir(), t.TempDir()
	refused := func(want string, flags ...string) {
		t.Helper()
		wantFailure(t, offline(t, append([]string{"build", "--role=worker", "--arch=arm64", "-o", out}, flags...)...), want)
	}
	refused("use an image for linux/arm64", "--blueprint", writeBlueprint(t, containerTable(savedImage(t), "till")))

	programs := testneed.Built(t, "lib/imgbuild/amd64")
	must(t, os.WriteFile(dir+"/tool", readFile(t, programs+"/runc"), 0o755))
	butane := "variant: fcos\nversion: 1.5.0\nstorage:\n  files:\n    - {path: /var/opt/tool, mode: 0755, contents: {local: tool}}\n"
	must(t, os.WriteFile(dir+"/node.bu", []byte(butane), 0o644))
	refused("/var/opt/tool is a program for amd64", "--butane", dir+"/node.bu")

	for _, name := range strings.Fields("kubelet kubeadm kubectl kube-proxy kube-apiserver kube-controller-manager kube-scheduler") {
		must(t, os.Symlink(programs+"/kubernetes-all", filepath.Join(dir, name)))
	}
	refused("for linux/arm64", "--blueprint", writeBlueprint(t, fmt.Sprintf("[kubernetes]\nsource = %q\n", dir)))
	wantEmpty(t, out)
}
