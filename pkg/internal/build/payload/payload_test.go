package payload

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/osimage/containerdconf"
	"imgbuild/internal/stack"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/guest"
	"imgbuild/pkg/nodeconfig"
)

// The note is how 'personalize' knows whether to accept a drop-in.
func TestAnImageThatReadsNoContainerdDropInsSaysSo(t *testing.T) {
	for file, want := range map[blueprint.File]bool{
		{Path: "/etc/motd"}: false,
		{Path: containerdconf.Path, Data: "imports = ['other.toml']"}: true,
		{Path: containerdconf.Path, Data: "version = 2"}:              false,
	} {
		var bp blueprint.Blueprint
		bp.Customizations.Files = []blueprint.File{file}
		files, err := texts(nodeconfig.Image{}, &bp)
		if _, got := files[containerdconf.UnreadNote]; got != want || err != nil {
			t.Errorf("with %+v the image has the note: %t (%v)", file, got, err)
		}
	}
}

func TestAWorkerNeedsNoProgramOfAControlPlane(t *testing.T) {
	for _, program := range ProgramsOf(nodeconfig.Worker, false, stack.Default()) {
		if from := program.Guest; from == guest.KubernetesAll || from == guest.Controller || strings.HasPrefix(from.File, "etcd") {
			t.Errorf("its %s is in %s", program.Name, from.File)
		}
	}
}

func TestProgramsOfOneBinaryAreOnceOnTheHostAndOnceInImages(t *testing.T) {
	request := Request{Role: nodeconfig.ControlPlane, Programs: ProgramsOf(nodeconfig.ControlPlane, false, stack.Default())}
	for i, program := range request.Programs {
		request.Programs[i].Source, request.Programs[i].Digest = program.Guest.File, program.Guest.File
	}
	var node Payload
	if err := node.addHostFiles(nil, request); err != nil {
		t.Fatal(err)
	}
	want := map[string]string{"/usr/bin/kubeadm": "kubelet", "/usr/bin/kubectl": "kubelet", "/usr/bin/ctr": "containerd", "/usr/bin/runc": "../sbin/runc"}
	if !maps.Equal(node.Links, want) {
		t.Errorf("the links are %v", node.Links)
	}
	var sizes []int
	for _, group := range clusterImages(request) {
		sizes = append(sizes, len(group))
	}
	if !slices.Equal(sizes, []int{1, 4, 1, 1, 1, 1}) {
		t.Errorf("the archives have %v images", sizes)
	}
}
