package firstboot

import (
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/pelletier/go-toml/v2"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

func TestKubeletUnitReadsWhatTheAgentWrites(t *testing.T) {
	file, err := Files.Open("usr/lib/systemd/system/" + kubelet.Unit)
	testneed.Must(t, err)
	defer file.Close()
	options, err := unit.DeserializeOptions(file)
	testneed.Must(t, err)
	var words []string
	for _, option := range options {
		if option.Section == "Install" {
			t.Error("the kubelet could be enabled, and so start on a copied disk")
		}
		words = append(words, strings.Fields(option.Value)...)
	}
	m := nodetest.NewMachine(t)
	_, err = kubelet.Configure(m.Root, kubelet.Settings{Name: "n1"})
	testneed.Must(t, err)
	variable, _, _ := strings.Cut(m.Read(kubelet.FlagsPath), "=")
	for _, want := range []string{kubelet.FlagsPath, "$" + variable, "--config=" + kubelet.ConfigPath,
		"--kubeconfig=" + kubelet.KubeconfigPath, "--bootstrap-kubeconfig=" + kubelet.BootstrapPath} {
		if !slices.Contains(words, want) {
			t.Errorf("the unit lacks %s", want)
		}
	}
}

func TestContainerdPullsNoSandboxImage(t *testing.T) {
	data, err := fs.ReadFile(Files, "etc/containerd/config.toml")
	testneed.Must(t, err)
	var config struct {
		Plugins map[string]struct {
			SandboxImage string `toml:"sandbox_image"`
		}
	}
	testneed.Must(t, toml.Unmarshal(data, &config))
	if image := config.Plugins["io.containerd.grpc.v1.cri"].SandboxImage; !strings.HasPrefix(image, nodeconfig.ImageRepository+"/pause:") {
		t.Errorf("got %q", image)
	}
}
