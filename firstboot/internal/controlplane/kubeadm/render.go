package kubeadm

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/util/yaml"
)

// Place returns the name and the API server's address that the machine's files were last made for.
func (m *Machine) Place() (name string, local netip.AddrPort, err error) {
	file, err := os.Open(m.path(configPath))
	if err != nil {
		return "", local, err
	}
	defer file.Close()
	var first initConfiguration
	if err := yaml.NewYAMLToJSONDecoder(file).Decode(&first); err != nil {
		return "", local, fmt.Errorf("cannot read %s: %w", configPath, err)
	}
	return first.NodeRegistration.Name, netip.AddrPortFrom(first.LocalAPIEndpoint.AdvertiseAddress, first.LocalAPIEndpoint.BindPort), nil
}

// Render returns the manifest that Start would give the kubelet. Outside dir, it writes only the policies
// that the manifest names, which an earlier release has not made.
func (m *Machine) Render(ctx context.Context, settings Settings, pod Pod, dir string) ([]byte, error) {
	if err := m.writePolicies(settings.Tuning); err != nil {
		return nil, err
	}
	phase := append(pod.phase(), "--dry-run")
	if err := runKubeadm(ctx, settings.config(), filepath.Join(dir, "kubeadm.yaml"), phase, "KUBEADM_INIT_DRYRUN_DIR="+dir); err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(dir, string(pod)+".yaml"))
}
