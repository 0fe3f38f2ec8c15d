package kubebin

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/stack"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

func newCache(t *testing.T) *cache.Cache {
	t.Helper()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	c, err := cache.Open()
	check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func request(source string) Request { return Request{Version: "1.34.3", Source: source, Arch: "amd64"} }

// elfFile is the least that passes for a program, followed by a text to tell it by.
func elfFile(machine elf.Machine, text string) []byte {
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	data, _ := binary.Append(nil, binary.LittleEndian, header)
	return append(data, text...)
}

func content(name string) []byte { return elfFile(elf.EM_X86_64, name) }

func writePrograms(t *testing.T, dir string) string {
	t.Helper()
	check(t, os.MkdirAll(dir, 0o755))
	for _, name := range programs {
		check(t, os.WriteFile(filepath.Join(dir, name), content(name), 0o755))
	}
	return dir
}

func resolve(t *testing.T, c *cache.Cache, source string) lock.Kubernetes {
	t.Helper()
	locked, err := Resolve(t.Context(), c, request(source))
	check(t, err)
	if text, _ := json.Marshal(locked); bytes.Contains(text, []byte("/")) {
		t.Errorf("the lock holds a path or an address: %s", text)
	}
	return locked
}

func assertFetches(t *testing.T, c *cache.Cache, locked lock.Kubernetes, source string, names ...string) {
	t.Helper()
	paths, err := Fetch(t.Context(), c, locked, request(source), names...)
	check(t, err)
	for _, name := range names {
		if got, err := os.ReadFile(paths[name]); !bytes.Equal(got, content(name)) {
			t.Errorf("%s holds %q (%v)", name, got, err)
		}
	}
}

func TestDirectoryIsNeededOnlyOnAMiss(t *testing.T) {
	c, dir := newCache(t), t.TempDir()
	writePrograms(t, filepath.Join(dir, "server", "bin"))
	locked := resolve(t, c, dir)
	assertFetches(t, newCache(t), locked, dir, "kubelet")

	check(t, os.WriteFile(filepath.Join(dir, "kubelet"), content("patched"), 0o755))
	_, err := Fetch(t.Context(), newCache(t), locked, request(dir), "kubelet")
	wantError(t, err, "kubelet", "imgbuild lock --update")
	_, err = Fetch(t.Context(), newCache(t), locked, request(""), "kubelet")
	wantError(t, err, "came from a directory")

	check(t, os.RemoveAll(dir))
	assertFetches(t, c, locked, dir, programs...)
}

func TestCompleteAddsAProgramAndKeepsTheOthers(t *testing.T) {
	c, dir := newCache(t), writePrograms(t, t.TempDir())
	whole := resolve(t, c, dir)
	earlier := whole
	earlier.Programs = slices.DeleteFunc(slices.Clone(whole.Programs), func(p lock.Program) bool { return p.Name == "kube-proxy" })
	check(t, os.WriteFile(filepath.Join(dir, "kubelet"), content("patched"), 0o755))
	got, err := Complete(t.Context(), c, earlier, request(dir))
	if err != nil || !slices.Equal(got.Programs, whole.Programs) {
		t.Errorf("got %v, %v", got.Programs, err)
	}
}

func TestDirectoryFaultsComeAllAtOnce(t *testing.T) {
	dir := writePrograms(t, t.TempDir())
	check(t, os.Remove(filepath.Join(dir, "kubeadm")))
	check(t, os.WriteFile(filepath.Join(dir, "kubectl"), []byte("<html>Not found</html>"), 0o755))
	check(t, os.WriteFile(filepath.Join(dir, "kubelet"), elfFile(elf.EM_AARCH64, ""), 0o755))
	check(t, os.Truncate(filepath.Join(dir, "kube-proxy"), maxProgramSize+1))
	_, err := Resolve(t.Context(), newCache(t), request(dir))
	wantError(t, err, "lacks kubeadm", "kubectl is not a whole Linux program", "kubelet is built for arm64", "kube-proxy is larger")
}

func TestStockProgramMustHaveItsNameAndVersion(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module k8s.io/kubernetes/cmd/kubelet\n"), 0o644))
	check(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte("package main\nvar version string\nfunc main() { println(version) }\n"), 0o644))
	build := exec.CommandContext(t.Context(), "go", "build", "-trimpath", "-ldflags=-X main.version=v1.34.10")
	build.Dir, build.Env = dir, append(os.Environ(), "GOARCH=amd64", "GOWORK=off")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	path := filepath.Join(dir, "kubelet")
	check(t, checkProgram(path, "kubelet", Request{Version: "1.34.10", Arch: "amd64"}))
	wantError(t, checkProgram(path, "kubelet", Request{Version: "1.34.1", Arch: "amd64"}), "not of Kubernetes 1.34.1")
	wantError(t, checkProgram(path, "kubeadm", Request{Version: "1.34.10", Arch: "amd64"}), "really kubelet")
}

func TestBadLockIsRefused(t *testing.T) {
	pinned := []lock.Program{{Name: "kubelet", SHA256: strings.Repeat("0", 64)}}
	for want, locked := range map[string]lock.Kubernetes{
		"no digest for kubelet":     {Version: "1.34.3", Source: Directory, Programs: []lock.Program{{Name: "kubelet"}}},
		"unknown Kubernetes source": {Version: "1.34.3", Source: "floppy", Programs: pinned},
		"not a Kubernetes version":  {Version: "../1", Source: Directory, Programs: pinned},
	} {
		_, err := Fetch(t.Context(), newCache(t), locked, request(t.TempDir()), "kubelet")
		wantError(t, err, want)
	}
}

// fakeMicromamba puts a script on PATH that runs action for "create", with the prefix in
// $4. It returns a function that gives the arguments of the last such call.
func fakeMicromamba(t *testing.T, action string) func() string {
	t.Helper()
	dir := t.TempDir()
	script := fmt.Sprintf("#!/bin/sh\n[ $1 = create ] || exit 0\nPATH=/usr/bin:/bin\necho \"$@\" > \"$0.args\"\n%s\n", action)
	check(t, os.WriteFile(filepath.Join(dir, micromamba), []byte(script), 0o755))
	t.Setenv("PATH", dir)
	return func() string {
		args, _ := os.ReadFile(filepath.Join(dir, micromamba+".args"))
		return string(args)
	}
}

func TestCondaServesALockOnlyWhenAskedFor(t *testing.T) {
	t.Setenv("PROGRAMS", writePrograms(t, t.TempDir()))
	t.Setenv(channelVariable, "file:///mirror")
	lastCall := fakeMicromamba(t, `mkdir "$4" && cp -r "$PROGRAMS" "$4/bin"`)
	c := newCache(t)
	if DefaultSource("1.34.3") != Upstream || DefaultSource(stack.Default().Kubernetes) != Bundled {
		t.Error("micromamba changes the default source")
	}
	locked := resolve(t, c, CondaForge)
	if locked.Source != CondaForge {
		t.Errorf("the source is %s", locked.Source)
	}
	assertFetches(t, newCache(t), locked, "", "kubelet")
	if want := "--no-deps --platform linux-64 --override-channels --channel=file:///mirror kubernetes-node==1.34.3\n"; !strings.HasSuffix(lastCall(), want) {
		t.Errorf("micromamba got %q", lastCall())
	}

	t.Setenv("PATH", t.TempDir())
	assertFetches(t, c, locked, "", programs...)
	_, err := Fetch(t.Context(), newCache(t), locked, request(""))
	wantError(t, err, "needs micromamba")
}

func TestCondaFailureCarriesItsOutput(t *testing.T) {
	lastCall := fakeMicromamba(t, "echo nothing provides it >&2; exit 1")
	t.Setenv(channelVariable, "http://user:hunter2@127.0.0.1/mirror")
	_, err := Resolve(t.Context(), newCache(t), request(CondaForge))
	wantError(t, err, "without a password")
	if lastCall() != "" {
		t.Error("the password became a process argument")
	}
	t.Setenv(channelVariable, "")
	_, err = Resolve(t.Context(), newCache(t), request(CondaForge))
	wantError(t, err, "nothing provides it", "--channel=conda-forge", "kubernetes.version")
}
