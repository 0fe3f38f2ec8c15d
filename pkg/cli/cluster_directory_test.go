package cli

import (
	"crypto/rand"
	"encoding/base64"
	"io"
	"os"
	"strings"
	"testing"

	"imgbuild/pkg/nodeconfig"
)

const secretManifest = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData: {password: hunter2}\n"

func TestValidateReadsAClusterDirectory(t *testing.T) {
	s := newImageShell(t)
	s.run("cluster init lab --endpoint 192.0.2.10 --schedulable --load-balancer", exitDone)
	s.run("validate lab lab/cluster.toml lab/inventory.csv", exitDone, "lab: valid cluster\n", "valid cluster-settings", "valid inventory")

	s.write("lab/inventory.csv", "Lab\nHostname;MAC Address;Pool\nBox1;5254.00AB.CDEF;big\n")
	s.write("lab/manifests/login.yaml", secretManifest)
	s.run("validate lab", exitFailed, "lab/inventory.csv:3: pool: ")
	s.write("lab/pools/big.yaml", "maxPods: 200")
	output := s.run("validate --json lab lab/manifests/login.yaml lab/pools/big.yaml", exitDone,
		`"schedulable": true`, `"loadBalancer": true`, `"name": "box1"`, `"52:54:00:ab:cd:ef"`, `"name": "login"`, `"kind": "pool"`)
	if strings.Contains(output, "hunter2") || strings.Contains(output, "digest") {
		t.Errorf("the Secret shows in:\n%s", output)
	}
	s.run("validate lab/pools", exitFailed, "cluster init")
}

func TestInspectNamesTheFleetKeyWithoutShowingIt(t *testing.T) {
	s := newImageShell(t)
	s.makeISO("worker.iso", "")
	s.run("cluster init lab --endpoint 192.0.2.10", exitDone)
	s.run("personalize worker.iso -o node.iso --cluster lab", exitDone)
	private, err := os.ReadFile("lab/secrets/fleet.key")
	s.check(err)
	public, err := os.ReadFile("lab/fleet-keys.pem")
	s.check(err)
	id := strings.Fields(string(public))[2]
	output := s.run("inspect node.iso", exitDone, "fleet key", id) + s.run("inspect node.iso --json", exitDone, id) +
		s.run("inspect node.iso --ignition", exitDone, "/etc/imgbuild/fleet.key")
	if strings.Contains(output, strings.Split(string(private), "\n")[1]) || strings.Contains(output, base64.StdEncoding.EncodeToString(private)) {
		t.Errorf("the key shows in:\n%s", output)
	}
}

func TestTheSeedOfAControlPlaneIsHiddenAndMustFit(t *testing.T) {
	s := newImageShell(t)
	info := workerInfo
	info.Image.Role = nodeconfig.ControlPlane
	s.makeISOOf(info, "controlplane.iso", "")
	s.run("cluster init lab --endpoint 192.0.2.10", exitDone)
	s.write("lab/manifests/login.yaml", secretManifest)
	s.run("personalize controlplane.iso --install-to any -o node.iso --cluster lab", exitDone)
	output := s.run("inspect node.iso", exitDone, "cluster seed", "manifests: 1") + s.run("inspect node.iso --json", exitDone, `"seed"`) +
		s.run("inspect node.iso --ignition", exitDone, "/etc/imgbuild/cluster.json.gz")
	if strings.Contains(output, "hunter2") || strings.Contains(output, "base64") {
		t.Errorf("the seed shows in:\n%s", output)
	}

	noise := make([]byte, 300<<10)
	rand.Read(noise)
	s.write("lab/manifests/login.yaml", secretManifest+"data: {noise: "+base64.StdEncoding.EncodeToString(noise)+"}")
	var notices strings.Builder
	Run(t.Context(), strings.Fields("personalize controlplane.iso --install-to any -o node.iso --cluster lab"), nil, io.Discard, &notices)
	if !strings.Contains(notices.String(), "has room for 232 KiB, so it has none of them: run 'imgbuild cluster apply'") {
		t.Errorf("manifests that do not fit give:\n%s", &notices)
	}
	s.run("inspect node.iso", exitDone, "manifests: 0")
}
