//go:build integration

package upgrade

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/release"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/pkg/nodeconfig"
)

// smallBuild returns a build whose OS is a few files, one of them as a package of that version has it.
func smallBuild(t testing.TB, role nodeconfig.Role, name, kubernetes, openssl string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), string(role)+".ostree")
	ostree(t, dir, "init", "--mode=archive")
	d := description{Version: 1, Format: "ostree", Packages: []debianPackage{{"bash", "5.2"}, {"openssl", openssl}}, Image: nodeconfig.Image{
		Version: 1, Role: role, Name: name, Release: "1.0", Distro: "debian-13", Arch: "amd64", Kubernetes: kubernetes, Created: time.Unix(1e9, 0).UTC(),
	}}
	image, err := json.Marshal(d.Image)
	must(t, err)
	commitFiles(t, dir, d, map[string][]byte{nodeconfig.ImagePath: image, "/usr/bin/openssl": []byte(openssl), "/usr/lib/modules/1/vmlinuz": []byte("kernel")})
	must(t, os.WriteFile(filepath.Join(dir, "config.ign"), []byte("a secret"), 0o600))
	return dir
}

func expectFailure(t *testing.T, command *exec.Cmd, pattern string) {
	t.Helper()
	if said, err := command.CombinedOutput(); err == nil || !matches("(?s)"+pattern, string(said)) {
		t.Fatalf("%s ended with %v, want %q in:\n%s", command, err, pattern, said)
	}
}

func TestReleasesAreSignedPlainFiles(t *testing.T) {
	key, repo := filepath.Join(t.TempDir(), "my.key"), filepath.Join(t.TempDir(), "repo")
	need.Run(t, "release", "keygen", "-o", key)
	expectFailure(t, exec.Command(need.Imgbuild(t), "release", "keygen", "-o", key), "would overwrite a key")
	create := func(args ...string) []string {
		return append([]string{"release", "create", "--key", key, "--repo", repo}, args...)
	}
	first, second := smallBuild(t, nodeconfig.Worker, "worker", "1.34.3", "1"), smallBuild(t, nodeconfig.Worker, "shop", "1.34.3", "2")
	need.Run(t, create(first, smallBuild(t, nodeconfig.ControlPlane, "controlplane", "1.34.3", "1"))...)
	need.Run(t, create(second, "--replaces", "worker")...)
	need.Run(t, create(second)...)
	index, err := release.Source(repo).Index(t.Context())
	must(t, err)
	newest, _ := index.For(release.OS{Role: nodeconfig.Worker, Name: "worker", Arch: cpuarch.Host}, 9)
	if len(index.Releases) != 3 || newest.Sequence != 2 || newest.Commit != describe(t, second).Commit || len(newest.Deltas) != 1 || newest.BootSize != 6 {
		t.Fatalf("the index is %+v", index)
	}
	deltaPath := release.DeltaPath(describe(t, first).Commit, newest.Commit)

	t.Run("ostree reads the repository and the signature", func(t *testing.T) {
		ostree(t, repo, "fsck")
		signature := newest.CommitSignature
		want := "[[byte 0x" + strings.ReplaceAll(fmt.Sprintf("% x", signature), " ", ", 0x") + "]]"
		// GLib prints bytes that end with their only zero as text, and one signature in twenty does.
		if slices.Index(signature, 0) == len(signature)-1 {
			want = "[b"
		}
		if shown := ostree(t, repo, "show", "--print-detached-metadata-key=ostree.sign.ed25519", newest.Commit); !strings.HasPrefix(shown, want) {
			t.Errorf("ostree shows the signature %s, want %s", shown, want)
		}
		public, publicErr := os.ReadFile(key + ".pub")
		keys, keysErr := release.ParseKeys(public)
		object, objectErr := os.ReadFile(filepath.Join(repo, release.CommitPath(newest.Commit)))
		must(t, errors.Join(publicErr, keysErr, objectErr, newest.Verify(keys...)))
		if !ed25519.Verify(keys[0], object, signature) {
			t.Errorf("%x is not the commit's signature", signature)
		}
	})

	t.Run("a damaged build leaves the index as it was", func(t *testing.T) {
		third := smallBuild(t, nodeconfig.Worker, "shop", "1.34.3", "3")
		objects, _ := filepath.Glob(third + "/objects/*/*.filez")
		for _, object := range objects {
			must(t, os.Truncate(object, 20))
		}
		expectFailure(t, exec.Command(need.Imgbuild(t), create(third)...), "build it again")
		if listed := need.Run(t, "release", "list", "--repo", repo); strings.Count(listed, "\n") != 4 || !matches(`(?m)^2 +worker +shop .* kB from 1$`, listed) {
			t.Errorf("the list is\n%s", listed)
		}
		expectFailure(t, exec.Command(need.Imgbuild(t), "release", "create", first, "--key", key, "--repo", filepath.Dir(key)), "holds other files")
	})

	t.Run("a stick has the delta, which ostree applies", func(t *testing.T) {
		folder, image, device := t.TempDir(), filepath.Join(t.TempDir(), "stick.img"), qemu.Loop(t, qemu.Blank(t, 128<<20))
		must(t, os.WriteFile(filepath.Join(folder, "holiday.jpg"), nil, 0o644))
		need.Run(t, "stick", "write", folder, "--release", "2", "--repo", repo)
		need.Run(t, "stick", "write", image, "--release", "latest", "--repo", repo, "--whole")
		need.Run(t, "stick", "write", device, "--release", "latest", "--repo", repo, "--role", "worker", "--yes")
		need.Output(t, exec.Command("fsck.fat", "-n", qemu.Loop(t, image, "--offset=1M")))
		copied := t.TempDir()
		need.Output(t, exec.Command("mcopy", "-s", "-i", device+"@@1M", "::imgbuild", copied))
		for _, top := range []string{folder, copied} {
			node := t.TempDir()
			ostree(t, node, "init", "--mode=bare")
			ostree(t, node, "pull-local", first, describe(t, first).Commit)
			ostree(t, node, "static-delta", "apply-offline", filepath.Join(top, release.StickDir, deltaPath))
			if got := ostree(t, node, "cat", newest.Commit, "/usr/bin/openssl"); got != "2" {
				t.Errorf("the file has %q", got)
			}
		}
		whole, node := t.TempDir(), t.TempDir()
		need.Output(t, exec.Command("mcopy", "-s", "-i", image+"@@1M", "::imgbuild", whole))
		ostree(t, node, "init", "--mode=bare")
		ostree(t, node, "remote", "add", "--no-gpg-verify", "stick", "file://"+filepath.Join(whole, release.StickDir))
		ostree(t, node, "pull", "--untrusted", "--disable-static-deltas", "stick", newest.Commit)
		_, err := os.Stat(filepath.Join(folder, "holiday.jpg"))
		must(t, err)
		expectFailure(t, exec.Command(need.Imgbuild(t), "stick", "write", folder, "--release", "1", "--repo", repo), "no delta.*--whole")
	})

	t.Run("serve has ranges, and nothing but the repository", func(t *testing.T) {
		lan := testnet.New(t)
		server := lan.Command(t.Context(), need.Imgbuild(t), "serve", "--releases", repo)
		must(t, errors.Join(os.WriteFile(repo+"/notes.txt", nil, 0o644), os.Symlink(key, repo+"/objects/key"), server.Start()))
		t.Cleanup(func() { _ = server.Wait() })
		const url = "http://" + testnet.Host + ":8069/releases/"
		need.Eventually(t, time.Minute, "the server", func() error {
			return lan.Command(t.Context(), need.Imgbuild(t), "release", "list", "--repo", url).Run()
		})
		client := http.Client{Transport: &http.Transport{DialContext: lan.DialContext, DisableKeepAlives: true}}
		for path, want := range map[string]int{deltaPath: 206, "notes.txt": 404, "objects/key": 404,
			"objects/": 404, "objects/..%2fnotes.txt": 404, "config.ign": 404} {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url+path, nil)
			must(t, err)
			request.Header.Set("Range", "bytes=10-")
			response, err := client.Do(request)
			must(t, err)
			body, err := io.ReadAll(response.Body)
			must(t, errors.Join(err, response.Body.Close()))
			if response.StatusCode != want || want == 206 && int64(len(body)) != newest.Deltas[0].Download-10 {
				t.Errorf("%s: got %s and %d bytes, want %d", path, response.Status, len(body), want)
			}
		}
	})

	t.Run("a damaged delta is not signed again, and costs a stick nothing", func(t *testing.T) {
		stick := t.TempDir()
		need.Run(t, "stick", "write", stick, "--release", "2", "--repo", repo)
		must(t, os.Truncate(filepath.Join(repo, deltaPath), 100))
		expectFailure(t, exec.Command(need.Imgbuild(t), "stick", "write", stick, "--release", "2", "--repo", repo), "not the delta that was signed")
		need.Run(t, "stick", "write", t.TempDir(), "--release", "2", "--repo", stick)
		if made := need.Run(t, create(second)...); !matches(`(?m)^3 +worker +shop .* -$`, made) {
			t.Errorf("it made\n%s", made)
		}
	})
}
