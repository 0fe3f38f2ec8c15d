package cli

import (
	"os"
	"strings"
	"testing"
)

func TestBuildRefusesBeforeAnyWork(t *testing.T) {
	t.Chdir(t.TempDir())
	cache := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", cache)
	t.Setenv("IMGBUILD_CLUSTER", "")
	t.Setenv("IMGBUILD_GUEST_DIR", "nowhere")
	for name, text := range map[string]string{
		"bad.toml": "\n[[pakages]]\n", "bad.bu": "variant: fcos\nversion: 1.5.0\nstorag: {}\n", "worker.ostree": "mine",
		"pi.toml": "board = 'raspberry-pi-4'\n", "riscv.toml": "architecture = 'riscv64'\n",
	} {
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, test := range []struct {
		line string
		code int
		want []string
	}{
		{"build", exitUsage, []string{"--role is missing"}},
		{"build --role=master", exitUsage, []string{"use worker or controlplane"}},
		{"build --role=worker --format=iso,vhd", exitUsage, []string{`"vhd" is not a format`}},
		{"build --role=worker --format=", exitUsage, []string{"is not a format"}},
		{"build --role=worker extra", exitUsage, []string{"extra"}},
		{"completion bsh", exitUsage, []string{"bsh"}},
		{"biuld", exitUsage, []string{"build"}},
		{"build --role=worker --blueprint bad.toml --butane bad.bu --distro arch --label =", exitFailed,
			[]string{"bad.toml:2: pakages", "bad.bu:3: storag", `there is no base "arch"`, "--label"}},
		{"build --role=worker --format=ostree -o .", exitFailed, []string{"worker.ostree: this would overwrite"}},
		{"build --role=worker", exitFailed, []string{"imgbuild-firstboot", "make build"}},
		{"build --role=worker --arch=armv7", exitUsage, []string{"armv7", "use amd64 (x86_64) or arm64"}},
		{"build --role=worker --blueprint riscv.toml", exitFailed, []string{"riscv.toml:1: architecture", "use amd64 (x86_64) or arm64"}},
		{"build --role=worker --arch=aarch64 --format=ova,qcow2,vagrant", exitFailed, []string{"no format ova for arm64", "no format vagrant for arm64"}},
		{"build --role=worker --arch=arm64 --sealed", exitFailed, []string{"sealed images are built only for amd64"}},
		{"build --role=worker --arch=arm64 --distro fedora-44", exitFailed, []string{"fedora-44 only for amd64"}},
		{"build --role=worker --arch=amd64 --blueprint pi.toml", exitFailed, []string{"pi.toml:1: board", "is an arm64 machine"}},
		{"build --role=worker --blueprint pi.toml", exitFailed, []string{"cannot boot the format iso", "--format=raw"}},
		{"lock --blueprint bad.toml", exitFailed, []string{"bad.toml:2: pakages"}},
	} {
		var stdout, stderr strings.Builder
		if code := Run(t.Context(), strings.Fields(test.line), nil, &stdout, &stderr); code != test.code || stdout.Len() > 0 {
			t.Errorf("%s: exit code %d, want %d: %s%s", test.line, code, test.code, &stdout, &stderr)
		}
		for _, want := range test.want {
			if !strings.Contains(stderr.String(), want) {
				t.Errorf("%s: the error lacks %q: %s", test.line, want, &stderr)
			}
		}
	}
	if entries, _ := os.ReadDir(cache); len(entries) > 0 {
		t.Error("a refused build has used the cache")
	}
}

func TestVersionAndCompletion(t *testing.T) {
	for line, want := range map[string]string{
		"version":                     "imgbuild devel\n",
		"--version":                   "imgbuild devel\n",
		"version --json":              `"version": "devel"`,
		"completion bash":             "__start_imgbuild",
		"__complete build --role=":    "worker\ncontrolplane\n",
		"__complete build --format=q": "qcow2\n",
	} {
		var stdout, stderr strings.Builder
		if code := Run(t.Context(), strings.Fields(line), nil, &stdout, &stderr); code != exitDone || !strings.Contains(stdout.String(), want) {
			t.Errorf("%s: exit code %d: %.200s%s", line, code, &stdout, &stderr)
		}
	}
}
