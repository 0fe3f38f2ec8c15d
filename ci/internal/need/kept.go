package need

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/sys/filesum"
	"imgbuild/internal/testutil/testneed"
)

// releasedCommit is the release whose clusters have to come along.
const releasedCommit = "557e915"

// Kept returns a path in the user's cache for what is slow to make, and does not depend on this tree.
func Kept(t testing.TB, name string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	testneed.Must(t, errors.Join(err, os.MkdirAll(filepath.Join(cache, "imgbuild-e2e"), 0o755)))
	return filepath.Join(cache, "imgbuild-e2e", name)
}

// keptFolder has fill make the folder, unless an earlier run has.
func keptFolder(t testing.TB, name string, fill func(dir string)) string {
	t.Helper()
	dir := Kept(t, name)
	if _, err := os.Stat(dir); err != nil {
		partial := dir + ".partial"
		testneed.Must(t, errors.Join(os.RemoveAll(partial), os.Mkdir(partial, 0o755)))
		fill(partial)
		testneed.Must(t, os.Rename(partial, dir))
	}
	return dir
}

// DebianRoot returns a Debian 13 root with these packages.
func DebianRoot(t testing.TB, name string, packages ...string) string {
	t.Helper()
	Root(t)
	include := "--include=" + strings.Join(packages, ",")
	return keptFolder(t, fmt.Sprintf("debian-%s-%.4x", name, sha256.Sum256([]byte(include))), func(dir string) {
		args := []string{"--mount", "mmdebstrap", "--mode=root", "--variant=apt", include, "trixie", dir}
		if mirror := os.Getenv("IMGBUILD_DEBIAN_MIRROR"); mirror != "" {
			args = append(args, mirror)
		}
		Output(t, exec.CommandContext(t.Context(), "unshare", args...))
	})
}

// Make runs make in dir. Under sudo, the toolchain may be only in the checkout.
func Make(t testing.TB, dir string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), "make", append([]string{"-C", dir}, args...)...)
	command.Env = append(os.Environ(), "MAKEFLAGS=", "PATH="+filepath.Join(testneed.Checkout(t), ".tools/bin")+":"+os.Getenv("PATH"))
	Output(t, command)
}

// Released returns the imgbuild of the last release, built from git's history.
func Released(t testing.TB) string {
	t.Helper()
	testneed.Programs(t, "git", "make")
	return keptFolder(t, "imgbuild-"+releasedCommit, func(dir string) {
		archive := filepath.Join(t.TempDir(), "source.tar")
		Output(t, exec.Command("git", "-c", "safe.directory=*", "-C", testneed.Checkout(t), "archive", "--output", archive, releasedCommit))
		Output(t, exec.Command("tar", "--extract", "--file", archive, "--directory", dir))
		Make(t, dir, "build", "VERSION="+releasedCommit)
	}) + "/bin/imgbuild"
}

// Kubernetes returns a folder with the programs of another version than the default, compiled from its Go module.
func Kubernetes(t testing.TB, version string) string {
	t.Helper()
	return keptFolder(t, "kubernetes-"+version, func(dir string) {
		Make(t, testneed.Checkout(t), "kubernetes", "KUBERNETES="+version, "KUBERNETES_DIR="+dir)
	})
}

// KubernetesMirror has imgbuild download those versions from a server on loopback, which stands in for upstream's.
func KubernetesMirror(t testing.TB, versions ...string) {
	t.Helper()
	mux := http.NewServeMux()
	for _, version := range versions {
		program := filepath.Join(Kubernetes(t, version), "kubelet")
		digest, err := filesum.OfFile(t.Context(), program)
		testneed.Must(t, err)
		mux.HandleFunc("/v"+version+"/bin/linux/amd64/", func(w http.ResponseWriter, request *http.Request) {
			if path.Ext(request.URL.Path) == ".sha256" {
				fmt.Fprintln(w, digest)
			} else {
				http.ServeFile(w, request, program)
			}
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	t.Setenv("IMGBUILD_KUBERNETES_MIRROR", server.URL)
}
