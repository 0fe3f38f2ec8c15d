//go:build integration

package builder

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/stack"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

// unpackOS returns a copy of the root that a role's ISO boots.
func unpackOS(t *testing.T, role string) string {
	t.Helper()
	need.Root(t)
	testneed.Programs(t, "xorriso", "unsquashfs")
	dir := t.TempDir()
	need.Output(t, exec.Command("xorriso", "-osirrox", "on", "-indev", need.Build(t, role, "iso"), "-extract", "/imgbuild", dir+"/files"))
	need.Output(t, exec.Command("unsquashfs", "-no-xattrs", "-d", dir+"/sysroot", onlyMatch(t, dir+"/files/root-*.squashfs"), "ostree/deploy"))
	return onlyMatch(t, dir+"/sysroot/ostree/deploy/*/deploy/*.0")
}

func onlyMatch(t *testing.T, pattern string) string {
	t.Helper()
	matches, _ := filepath.Glob(pattern)
	if len(matches) != 1 {
		t.Fatalf("%s matches %v", pattern, matches)
	}
	return matches[0]
}

func wantNone(t *testing.T, root string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if matches, _ := filepath.Glob(root + pattern); len(matches) > 0 {
			t.Errorf("the image holds %s", strings.TrimPrefix(matches[0], root))
		}
	}
}

// wantRuns runs a program in root, with a network of its own.
func wantRuns(t *testing.T, root, want string, args ...string) {
	t.Helper()
	output, err := exec.Command("unshare", append([]string{"--net", "--root", root}, args...)...).CombinedOutput()
	if err != nil || !strings.Contains(string(output), want) {
		t.Errorf("%s: %v, want %q in:\n%s", args[0], err, want, output)
	}
}

// unpackContainer returns the root of an assembled image, and the digests of its layers.
func unpackContainer(t *testing.T, osRoot, name string) (root string, layers []string) {
	t.Helper()
	description, err := nodeconfig.ParseImage(readFile(t, osRoot+nodeconfig.ImagePath))
	must(t, err)
	layout, root := t.TempDir(), t.TempDir()
	blob := func(digest string) string { return layout + "/blobs/" + strings.Replace(digest, ":", "/", 1) }
	for _, image := range description.Containers {
		if !strings.HasPrefix(image.Name, nodeconfig.ImageRepository+"/"+name) {
			continue
		}
		need.Output(t, exec.Command("tar", "-C", layout, "-xf", filepath.Join(osRoot, nodeconfig.ContainerDir, image.File)))
		var manifest struct{ Layers []struct{ Digest string } }
		must(t, json.Unmarshal(readFile(t, blob(image.Digest)), &manifest))
		for _, layer := range manifest.Layers {
			need.Output(t, exec.Command("tar", "-C", root, "-xf", blob(layer.Digest)))
			layers = append(layers, layer.Digest)
		}
		return root, layers
	}
	t.Fatalf("the OS has no image %s", name)
	return "", nil
}

func TestWorkerHoldsTheAddOnsAndNoIdentityOrControlPlane(t *testing.T) {
	root := unpackOS(t, "worker")
	wantNone(t, root, "/etc/ssh/ssh_host_*", "/etc/hostname", "/var/lib/systemd/random-seed", "/usr/share/factory/var/lib/systemd/random-seed",
		"/usr/bin/kubeadm", "/usr/bin/etcdutl", "/usr/bin/imgbuild-controller", "/usr/lib/systemd/system/imgbuild-controller.service",
		"/usr/sbin/keepalived", "/usr/lib/*/libnetsnmp*", nodeconfig.ContainerDir+"/kube-apiserver*")
	if len(readFile(t, root+"/etc/machine-id")) > 0 {
		t.Error("the image has a machine ID")
	}

	for program, version := range map[string]string{
		"/usr/bin/kubelet": stack.Default().Kubernetes, "/usr/bin/containerd": stack.Containerd, "/usr/bin/ctr": stack.Containerd,
		"/usr/bin/runc": stack.Runc, "/usr/bin/crictl": stack.CRITools, nodeconfig.CNIDir + "/bridge": stack.CNIPlugins,
	} {
		wantRuns(t, root, version, program, "--version")
	}
	wantEdgeDrivers(t, root)
	wantNodeDefaults(t, root)

	proxy, _ := unpackContainer(t, root, "kube-proxy:node")
	wantRuns(t, proxy, "Kubernetes v", "/usr/local/bin/kube-proxy", "--version")
	// kube-proxy compares what nft lists with what it wrote, so protocols must keep their names.
	wantRuns(t, proxy, "{ tcp }", "/usr/sbin/nft", "add table t; add set t s { type inet_proto; elements = { 6 }; }; list ruleset")
	dns, _ := unpackContainer(t, root, "coredns:node")
	wantRuns(t, dns, "\nkubernetes\n", "/usr/local/bin/coredns", "-plugins")
	routes, _ := unpackContainer(t, root, "routes:node")
	onlyMatch(t, routes+"/usr/local/bin/routes")
	wantRuns(t, routes, "nftables v", "/usr/sbin/nft", "--version")
	wantNone(t, dns, "/usr/lib")
}

func TestControlPlaneProgramsRunAndNoneIsEnabled(t *testing.T) {
	root := unpackOS(t, "controlplane")
	wantRuns(t, root, "Keepalived v", "/usr/sbin/keepalived", "--version")
	wantRuns(t, root, "etcdutl version", "/usr/bin/etcdutl", "version")
	onlyMatch(t, root+"/usr/bin/imgbuild-controller")
	onlyMatch(t, root+"/usr/lib/systemd/system/imgbuild-controller.service")
	wantNone(t, root, "/etc/systemd/system/*/*keepalived*", "/etc/systemd/system/*/imgbuild-controller*", "/usr/share/perl/*/CPAN.pm")

	metrics, _ := unpackContainer(t, root, "metrics-server:node")
	wantRuns(t, metrics, "v"+stack.MetricsServer, "/usr/local/bin/metrics-server", "--version")
	etcd, _ := unpackContainer(t, root, "etcd:")
	wantRuns(t, etcd, "etcd Version: "+stack.Default().Etcd, "/usr/local/bin/etcd", "--version")
	version := "v" + stack.Default().Kubernetes
	wantRuns(t, root, version, "/usr/bin/kubeadm", "version")
	wantRuns(t, root, version, "/usr/bin/kubectl", "version", "--client")
	scheduler, schedulerLayers := unpackContainer(t, root, "kube-scheduler:")
	wantRuns(t, scheduler, version, "/usr/local/bin/kube-scheduler", "--version")
	if _, proxyLayers := unpackContainer(t, root, "kube-proxy:node"); proxyLayers[0] != schedulerLayers[0] {
		t.Errorf("the images do not share their program: %v and %v", schedulerLayers, proxyLayers)
	}
}

func TestEveryMissingGuestProgramIsNamed(t *testing.T) {
	guests := t.TempDir()
	for _, name := range []string{"ignition", "imgbuild-boot", "imgbuild-firstboot"} {
		must(t, os.WriteFile(filepath.Join(guests, name), nil, 0o755))
	}
	t.Setenv("IMGBUILD_GUEST_DIR", guests)
	for _, command := range []*exec.Cmd{build(t, t.TempDir()), exec.Command(need.Imgbuild(t), "doctor")} {
		wantFailure(t, command, "(cni, containerd, containerd-shim-runc-v2, coredns, crictl, imgbuild-policy, imgbuild-routes, kubernetes-node, runc)", "make install")
	}
}
