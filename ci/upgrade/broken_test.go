//go:build integration && e2e

package upgrade

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
)

// withProgram returns an initramfs in which one program is a script.
func withProgram(initramfs []byte, path, script string) []byte {
	// The kernel unpacks a further archive over the others. This one is in cpio's "newc" format.
	archive := bytes.NewBuffer(bytes.Clone(initramfs))
	pad := func() { archive.Write(make([]byte, -archive.Len()&3)) }
	for _, file := range [][2]string{{path, script}, {"TRAILER!!!", ""}} {
		pad()
		fmt.Fprintf(archive, "070701%08x%08x%08x%08x%08x%08x%08x%032x%08x%08x%s\x00", 0, 0o100755, 0, 0, 1, 0, len(file[1]), 0, len(file[0])+1, 0, file[0])
		pad()
		archive.WriteString(file[1])
	}
	pad()
	return archive.Bytes()
}

// A brokenRelease is the first build with other files. Its console text shows once in each of its boots.
type brokenRelease struct {
	files           map[string][]byte
	console, reason string
	boots           int
}

// apply rolls out the latest release from url, and returns what the command said.
func (b *box) apply(t *testing.T, url string) (string, error) {
	said, err := b.lan.Command(t.Context(), need.Imgbuild(t), "upgrade", "apply", "--cluster", b.dir, "--url", url, "--yes").CombinedOutput()
	return string(said), err
}

// checkRollsBack expects the box to end on release 1, Ready, with the rollout halted.
func (b *box) checkRollsBack(t *testing.T, url string, broken brokenRelease) {
	first := describe(t, b.build).Commit
	// With no delta, the node fetches the one file that it lacks.
	commit, before, seen := b.release(t, 0, broken.files), b.api.WaitNode(t, boxName), len(b.Console())
	said, err := b.apply(t, url)
	t.Log(said)
	if err == nil || !matches("the canary box failed: release . was rolled back, as "+broken.reason, said) {
		t.Fatalf("the rollout ended with %v, and not with the reason %q", err, broken.reason)
	}
	b.api.WaitNode(t, boxName, kube.RebootedSince(before), kube.Ready, settledOn(first), rejected(commit, ""))
	if count := strings.Count(b.Console()[seen:], broken.console); broken.boots > 0 && count != broken.boots {
		t.Errorf("the console has %q %d times, want %d", broken.console, count, broken.boots)
	}
	if said, err := b.apply(t, url); err == nil || !strings.Contains(said, "was rolled back there") {
		t.Errorf("a second rollout ended with %v:\n%s", err, said)
	}
	b.login(t).Expect(t, map[string]string{
		"ostree admin status | grep '^[* ] imgbuild'": `\* imgbuild ` + first + `\.0`, hasCommit(commit): "no",
		"imgbuild-firstboot upgrade " + url: ".*was rolled back.*give --retry", "imgbuild-firstboot status": ".*release . was rolled back.*",
	})
}

// This stands apart from the other broken releases, as it waits out the deadline of two boots.
func TestReleaseThatHangsInTheInitramfsRollsBack(t *testing.T) {
	b := newBox(t, qemu.SecureBoot)
	path, initramfs := b.bootFile(t, "initramfs.img")
	hanging := withProgram(initramfs, "usr/bin/imgbuild-boot", "#!/bin/sh\nkill -STOP $$\n")
	b.checkRollsBack(t, b.lan.Serve(t, b.repository()),
		brokenRelease{map[string][]byte{path: hanging}, "the new release hangs in the initramfs", "it did not come up", 2})
}

// With Secure Boot, under the controller.
func TestBrokenReleasesRollBack(t *testing.T) {
	b := newBox(t, qemu.SecureBoot)
	first, url := describe(t, b.build).Commit, b.lan.Serve(t, b.repository())
	kernelPath, kernel := b.bootFile(t, "vmlinuz")
	initramfsPath, initramfs := b.bootFile(t, "initramfs.img")
	t.Run("kubelet", func(t *testing.T) {
		files := map[string][]byte{"/usr/bin/kubelet": []byte("#!/bin/sh\necho 'Error: this kubelet is broken'; exit 1\n")}
		b.checkRollsBack(t, url, brokenRelease{files, "is on trial", "kubelet.service kept exiting: .*this kubelet is broken", 1})
	})
	t.Run("kernel", func(t *testing.T) {
		files := map[string][]byte{kernelPath: kernel[:len(kernel)/2]}
		b.checkRollsBack(t, url, brokenRelease{files: files, reason: "it did not come up"})
	})
	t.Run("initramfs that panics the kernel", func(t *testing.T) {
		files := map[string][]byte{initramfsPath: initramfs[:len(initramfs)/100]}
		b.checkRollsBack(t, url, brokenRelease{files, "Kernel panic - not syncing", "it did not come up", 2})
	})
	t.Run("a good one, and back", func(t *testing.T) {
		good := b.release(t, 0, map[string][]byte{"/usr/etc/from-release": []byte("good")})
		bare := b.api.RunPod(t, boxName)
		if said, err := b.apply(t, url); err != nil {
			t.Fatalf("%v:\n%s", err, said)
		}
		b.api.WaitNode(t, boxName, kube.Ready, settledOn(good))
		need.Eventually(t, b.api.Timeout, "the pod without a controller to start again", func() error {
			var pod corev1.Pod
			must(t, b.api.Get("/api/v1/namespaces/default/pods/"+bare.Name, &pod))
			if pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded {
				t.Fatalf("the reboot has ended it: %s", &pod.Status)
			}
			if container := pod.Status.ContainerStatuses[0]; container.State.Running == nil || container.RestartCount == 0 {
				return fmt.Errorf("its status is %s", &pod.Status)
			}
			return nil
		})
		b.login(t).Run(t, "grep good /etc/from-release && echo later >/etc/mine")
		t.Log(need.Output(t, b.lan.Command(t.Context(), need.Imgbuild(t), "upgrade", "rollback", "--cluster", b.dir, "--yes")))
		b.api.WaitNode(t, boxName, kube.Ready, settledOn(first))
		b.login(t).Expect(t, map[string]string{"cat /etc/mine": "later", "cat /etc/from-release": ".*No such file.*"})
	})
}
