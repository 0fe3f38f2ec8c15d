package stack

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/modfile"

	"imgbuild/internal/kube/skew"
	"imgbuild/internal/testutil/testneed"
)

func read(t *testing.T, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testneed.Checkout(t), name))
	testneed.Must(t, err)
	return text
}

func required(t *testing.T, file string) map[string]string {
	t.Helper()
	parsed, err := modfile.Parse(file, read(t, file), nil)
	testneed.Must(t, err)
	versions := map[string]string{}
	for _, require := range parsed.Require {
		versions[require.Mod.Path] = strings.TrimPrefix(require.Mod.Version, "v")
	}
	return versions
}

func TestTheModulesHaveTheseVersions(t *testing.T) {
	library := "0" + strings.TrimPrefix(Default().Kubernetes, "1")
	pins := [][3]string{
		{"stack/kubernetes/go.mod", "k8s.io/kubernetes", Default().Kubernetes},
		{"stack/kubernetes/go.mod", "sigs.k8s.io/cri-tools", CRITools},
		{"stack/metrics-server/go.mod", "sigs.k8s.io/metrics-server", MetricsServer},
		{"stack/containerd/go.mod", "github.com/containerd/containerd/v2", Containerd},
		{"stack/runc/go.mod", "github.com/opencontainers/runc", Runc},
		{"stack/cni/go.mod", "github.com/containernetworking/plugins", CNIPlugins},
		{"go.mod", "k8s.io/client-go", library},
		{"addons/coredns/go.mod", "k8s.io/client-go", library},
	}
	for _, version := range Etcds() {
		pins = append(pins, [3]string{fmt.Sprintf("stack/etcd/etcd-%s.mod", skew.MinorOf(version)), "go.etcd.io/etcd/server/v3", version})
	}
	for _, pin := range pins {
		if got := required(t, pin[0])[pin[1]]; got != pin[2] {
			t.Errorf("%s has %s %s, want %s: run 'make pin'", pin[0], pin[1], got, pin[2])
		}
	}
}

func TestTheManualHasTheTable(t *testing.T) {
	page := string(read(t, "docs/reference/versions.md"))
	for _, line := range Lines {
		if row := fmt.Sprintf("| %s | %s | %s |", line.Minor(), skew.MinorOf(line.Etcd), line.Ends); !strings.Contains(page, row) {
			t.Errorf("docs/reference/versions.md lacks the row %s", row)
		}
	}
}

func TestEveryPathTakesOnlyStepsThatKubernetesAndEtcdAllow(t *testing.T) {
	starts := []Line{{Kubernetes: "1.33.4", Etcd: "3.5.16-0"}, {Kubernetes: "1.34.3", Etcd: "3.5.16-0"}, {Kubernetes: "1.35.0", Etcd: "3.5.16-0"}}
	for _, at := range append(starts, Lines...) {
		for _, step := range Path(at.Kubernetes, at.Etcd) {
			err := errors.Join(CheckEtcdStep(at.Etcd, step.Etcd), CheckPair(step.Kubernetes, step.Etcd))
			if err != nil || at.Minor().Next().Before(step.Minor()) {
				t.Errorf("from %+v to %+v: %v", at, step, err)
			}
			at = step
		}
		if at != Default() {
			t.Errorf("a path ends at %+v", at)
		}
	}
	if path := Path("1.35.0", "3.5.16-0"); path[0].Kubernetes != "1.35.0" || len(path) != len(Path("1.35.0", "3.5.37-0"))+1 {
		t.Errorf("an old etcd takes the path %+v", path)
	}
}

func expect(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", what, err, want)
	}
}

func TestEtcdSteps(t *testing.T) {
	for step, want := range map[[2]string]string{
		{"3.5.16-0", "3.5.37-0"}: "", {"3.5.32-0", "3.6.18-0"}: "", {"3.6.11", "3.7.5-0"}: "", {"", "3.7.5-0"}: "",
		{"3.5.31-0", "3.6.18-0"}: "etcd 3.6 needs 3.5.32 or later on every member before it, and not 3.5.31:",
		{"3.6.9", "3.7.5-0"}:     "needs 3.6.11",
		{"3.5.37-0", "3.7.5-0"}:  "cannot skip from etcd 3.5 to 3.7",
	} {
		expect(t, fmt.Sprint(step), CheckEtcdStep(step[0], step[1]), want)
	}
	expect(t, "1.36 with etcd 3.5", CheckPair("1.36.0", "3.5.16-0"), "Kubernetes 1.36 needs etcd 3.6, and not 3.5")
	expect(t, "a worker", CheckPair("1.36.0", ""), "")
	expect(t, "a future one", CheckPair("1.99.0", ""), "too new")
}

func TestParseKubernetes(t *testing.T) {
	for text, want := range map[string]string{" v1.35.2 ": "1.35.2", "1.36": "1.36.8", "1.32.9": "too old", "1.99": "too new", "latest": "is not a", "1.35.01": "is not a"} {
		version, err := ParseKubernetes(text)
		if version != want {
			expect(t, text, err, want)
		}
	}
}

func TestAVersionEndsAfterItsLastDay(t *testing.T) {
	lastDay := time.Date(2026, 10, 27, 23, 0, 0, 0, time.UTC)
	if said := EndNotice("v1.34.3", lastDay) + EndNotice("unknown", lastDay) + EndNotice("1.99.0", lastDay); said != "" {
		t.Error(said)
	}
	for _, version := range []string{"v1.34.3", "1.30.1"} {
		if said := EndNotice(version, lastDay.Add(2*time.Hour)); !strings.Contains(said, "no more security fixes") {
			t.Errorf("of %s it says %q", version, said)
		}
	}
}
