//go:build e2e

package bench

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
)

// inRoot runs mkosi with $0 as its root. A chroot would not do for mkosi's own sandboxes.
const inRoot = `mount --rbind "$0" "$0" && cd "$0" && mount --rbind /dev dev && mount --rbind /sys sys && mount -t proc proc proc &&
	pivot_root . mnt && umount -l /mnt && cd /srv && exec mkosi "$@"`

// mkosi is Debian 13's, with a project in its root's /srv.
type mkosi struct{ root string }

// newMkosi downloads the packages, by one build.
func newMkosi(b *testing.B, in inputs) mkosi {
	b.Helper()
	m := mkosi{need.DebianRoot(b, "mkosi", "mkosi", "systemd-ukify", "systemd-boot", "systemd-repart", "ca-certificates",
		"dosfstools", "mtools", "e2fsprogs", "zstd", "cpio", "kmod", "mount")}
	project := m.root + "/srv"
	write(b, project+"/mkosi.conf", fmt.Sprintf("%sPackages=%s\n", readFile(b, "testdata/mkosi.conf"), strings.Join(in.packages(), ",")))
	in.install(b, project+"/mkosi.extra", "kubelet", "kube-proxy")

	// mkosi's own list has the debug archive too, which not every mirror serves.
	var sources strings.Builder
	for line := range strings.Lines(string(readFile(b, m.root+"/etc/apt/sources.list"))) {
		if words := strings.Fields(line); len(words) >= 4 {
			fmt.Fprintf(&sources, "Types: deb\nURIs: %s\nSuites: %s\nComponents: main\nSigned-By: /usr/share/keyrings/debian-archive-keyring.gpg\n\n",
				words[len(words)-3], words[len(words)-2])
		}
	}
	write(b, project+"/mkosi.sandbox/etc/apt/sources.list.d/mkosi.sources", sources.String())
	if _, err := os.Stat(project + "/out/image.raw"); err != nil {
		run(b, "unshare", "--mount", "sh", "-c", inRoot, m.root, "--force", "--force", "build")
	}
	return m
}

// build has no network. With fresh it throws its cached trees away first.
func (m mkosi) build(b *testing.B, fresh bool) {
	b.Helper()
	args := []string{"--mount", "--net", "sh", "-c", inRoot, m.root, "--cache-only=always", "--force"}
	if fresh {
		args = append(args, "--force")
	}
	run(b, "unshare", append(args, "build")...)
}
