package clusterdir

import (
	"fmt"
	"strings"
	"testing"
)

func TestANetworkAddOnBesideTheBridgeIsRefused(t *testing.T) {
	installer := func(image, path string, readOnly bool) string {
		return fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {template: {spec: {
			initContainers: [{name: install, image: %s, volumeMounts: [{name: cni, mountPath: /host, readOnly: %t}]}],
			volumes: [{name: cni, hostPath: {path: %s}}]}}}}`, image, readOnly, path)
	}
	dir := newCluster(t).dir
	settings := snapshot(t, dir)[settingsFile]
	for text, refused := range map[string]bool{
		installer("example.com/flannel", "/etc/cni/net.d", false):                          true,
		installer("example.com/cilium", "/etc/cni/", false):                                true,
		"{apiVersion: operator.tigera.io/v1, kind: Installation, metadata: {name: agent}}": true,
		installer("example.com/multus-cni", "/etc/cni/net.d", false):                       false,
		installer("example.com/scanner", "/etc/cni/net.d", true):                           false,
		installer("example.com/plugins", "/opt/cni/bin", false):                            false,
	} {
		writeFiles(t, dir, map[string]string{settingsFile: settings, "manifests/network.yaml": text})
		if _, err := compile(dir); (err != nil) != refused || refused && !strings.Contains(err.Error(), `plugin = "none"`) {
			t.Errorf("%s\ngives %v", text, err)
		}
		writeFiles(t, dir, map[string]string{settingsFile: settings + "[network]\nplugin = \"none\"\n"})
		_, err := compile(dir)
		must(t, err)
	}
}
