//go:build integration

package builder

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
)

func TestBuildLeavesChecksumsAndAnSBOMAndThenDoesNothing(t *testing.T) {
	out, other := t.TempDir(), t.TempDir()
	var result struct {
		Images []struct{ Checksums, SBOM string }
	}
	must(t, json.Unmarshal([]byte(need.Output(t, build(t, out, "--json"))), &result))
	check := exec.Command("sha256sum", "--check", result.Images[0].Checksums)
	check.Dir = out
	if said := need.Output(t, check); said != "worker.iso: OK\nworker.iso.spdx.json: OK\n" {
		t.Errorf("sha256sum says:\n%s", said)
	}
	bill := readFile(t, result.Images[0].SBOM)
	for text, want := range map[string]bool{
		"pkg:deb/debian/systemd@": true, "pkg:deb/debian/linux-image-": true, "pkg:deb/debian/shim-signed@": true, "upstream=glibc": true,
		"#cmd/kubelet": true, "pkg:golang/github.com/coredns/coredns@v": true, "pkg:golang/github.com/coreos/ignition/v2@v": true, "pkg:oci/pause@": true,
		"#cmd/kubeadm": false, "etcd-server": false, "pkg:deb/debian/xorriso@": false, "://": false, ".cache": false,
	} {
		if bytes.Contains(bill, []byte(text)) != want {
			t.Errorf("%q in the SBOM: want %v", text, want)
		}
	}
	if again := need.Output(t, build(t, out, "--json")); !strings.Contains(again, `"unchanged": true`) {
		t.Errorf("the ISO was written again:\n%s", again)
	}
	need.Output(t, build(t, other, "--label", "rack=1"))
	if !bytes.Equal(readFile(t, other+"/worker.iso.spdx.json"), bill) {
		t.Error("the SBOM depends on the site's config or on the output folder")
	}
}
