package debian

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/progress"
)

// mirror is a folder of empty packages, which the host's apt reads as an Archive.
type mirror struct {
	*Archive
	// entries are those of the index, by package.
	entries map[string]string
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// newMirror has version 1 of every package that this release asks for.
func newMirror(t *testing.T) mirror {
	t.Helper()
	testneed.Programs(t, "apt-get")
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	store, err := cache.Open()
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	dir := t.TempDir()
	for _, folder := range []string{"pool", "etc/apt/preferences.d", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial"} {
		must(t, os.MkdirAll(filepath.Join(dir, folder), 0o755))
	}
	for name, text := range map[string]string{
		"status":               "",
		"pool/Release":         "Origin: test\nDate: Fri, 02 Jan 2026 03:04:05 UTC\n",
		"etc/apt/sources.list": "deb [trusted=yes] copy:" + dir + "/pool ./\n",
		"apt.conf": fmt.Sprintf(`Dir "%[1]s"; Dir::State::status "%[1]s/status"; APT::Architecture "amd64";
			Acquire::ForceHash "SHA256"; APT::Sandbox::User "root"; pkgCacheGen::ForceEssential ",";`, dir),
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	m := mirror{&Archive{Cache: store, Progress: progress.New(io.Discard), Arch: "amd64", dir: dir}, map[string]string{}}
	arch := architectures[m.Arch]
	for _, name := range slices.Concat(basePackages(nil), toolPackages, initramfsPackages, partPackages,
		controlPlanePackages, firmwarePackages, netbootPackages, sealedPackages, signingPackages, arch.bootLoaders, arch.microcode) {
		if name != essential {
			m.add(t, name, "1", "")
		}
	}
	m.add(t, arch.kernel, "1", "")
	m.add(t, "libc6", "1", "Essential: yes\n")
	return m
}

// add replaces the package of that name. It takes effect with publish.
func (m mirror) add(t *testing.T, name, version, fields string) {
	t.Helper()
	control := fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: amd64\nMaintainer: test\nDescription: empty\n%s", name, version, fields)
	source, file := t.TempDir(), filepath.Join(m.dir, "pool", name+"_"+version+".deb")
	must(t, os.Mkdir(source+"/DEBIAN", 0o755), os.WriteFile(source+"/DEBIAN/control", []byte(control), 0o644),
		exec.Command("dpkg-deb", "-Znone", "--build", source, file).Run())
	digest, digestErr := m.Cache.Digest(file)
	info, err := os.Stat(file)
	must(t, digestErr, err)
	m.entries[name] = fmt.Sprintf("%sFilename: ./%s\nSize: %d\nSHA256: %s\n\n", control, filepath.Base(file), info.Size(), digest)
}

func (m mirror) publish(t *testing.T) {
	t.Helper()
	var index strings.Builder
	for _, entry := range m.entries {
		index.WriteString(entry)
	}
	lists := filepath.Join(m.dir, "var/lib/apt/lists")
	must(t, os.WriteFile(m.dir+"/pool/Packages", []byte(index.String()), 0o644), os.RemoveAll(lists), os.MkdirAll(lists+"/partial", 0o755))
	_, err := m.apt(t.Context(), m.dir, "apt-get", "update")
	must(t, err)
}

// oldLock is a downloaded lock from a release that did not need the named packages.
func (m mirror) oldLock(t *testing.T, without ...string) lock.Debian {
	t.Helper()
	m.publish(t)
	pinned, _, err := m.Resolve(t.Context(), &blueprint.Blueprint{})
	must(t, err)
	if missing := Missing(pinned, m.Arch, ControlPlane); len(missing) > 0 {
		t.Fatalf("a new lock lacks %v", missing)
	}
	for _, d := range demandsOn(&pinned, m.Arch) {
		*d.set = slices.DeleteFunc(*d.set, func(pkg lock.Package) bool { return slices.Contains(without, pkg.Name) })
	}
	must(t, m.download(t.Context(), pinned.All()))
	return pinned
}

func TestCompleteKeepsPinsThatTheMirrorHasDropped(t *testing.T) {
	m := newMirror(t)
	gone := []string{"catatonit", "conntrack", "keepalived", "mtools", "shim-signed", "xfsprogs"}
	old := m.oldLock(t, gone...)
	if missing := Missing(old, m.Arch, ControlPlane); !slices.Equal(missing, gone) {
		t.Errorf("the lock is said to lack %v", missing)
	}
	if slices.Contains(Missing(old, m.Arch), "keepalived") {
		t.Error("a worker is said to need keepalived")
	}
	for _, name := range []string{"libc6", "systemd", "zstd", "libnl"} {
		m.add(t, name, "2", "")
	}
	// zstd is pinned, though not for the OS.
	m.add(t, "keepalived", "2", "Depends: libc6, libnl, zstd\n")
	m.publish(t)

	whole, err := m.Complete(t.Context(), old)
	must(t, err)
	added := map[string][]string{}
	for name, sets := range map[string][2][]lock.Package{
		"tools": {old.Tools, whole.Tools}, "system": {old.System, whole.System}, "kernel": {old.Kernel, whole.Kernel},
		"initramfs": {old.Initramfs, whole.Initramfs}, "parts": {old.Parts, whole.Parts}, "controlPlane": {old.ControlPlane, whole.ControlPlane},
	} {
		for _, pkg := range sets[1] {
			if !slices.Contains(sets[0], pkg) {
				added[name] = append(added[name], pkg.Name+"="+pkg.Version)
			}
		}
		if len(sets[1]) != len(sets[0])+len(added[name]) {
			t.Errorf("%s lost a pin", name)
		}
	}
	const want = "map[controlPlane:[keepalived=2 libnl=2 zstd=1] initramfs:[xfsprogs=1] parts:[catatonit=1] system:[conntrack=1] tools:[mtools=1 shim-signed=1]]"
	if got := fmt.Sprint(added); got != want {
		t.Errorf("added %s, want %s", got, want)
	}
	must(t, m.download(t.Context(), whole.All()))
}

func TestCompleteMovesNoPinToMakeRoom(t *testing.T) {
	m := newMirror(t)
	old := m.oldLock(t, "keepalived")
	m.add(t, "libc6", "2", "Essential: yes\n")
	m.add(t, "keepalived", "2", "Depends: libc6 (>= 2)\n")
	m.publish(t)
	if _, err := m.Complete(t.Context(), old); !errors.Is(err, ErrPinsInTheWay) || !strings.Contains(err.Error(), "libc6 (>= 2)") {
		t.Errorf("got %v", err)
	}
}
