//go:build integration && e2e

package cluster

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
)

const ordinaryFiles = `variant: fcos
version: 1.6.0
storage:
  files:
    - path: /etc/systemd/network/static.network
      contents: {inline: "[Match]\nName=eth0\n[Network]\nAddress=192.168.77.21/24\n"}
    - path: /etc/containerd/conf.d/50-site.toml
      contents:
        inline: |
          version = 2
          [plugins."io.containerd.grpc.v1.cri"]
            device_ownership_from_security_context = true
    - path: /etc/containerd/conf.d/60-newer.toml
      contents: {inline: "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\nmax_container_log_line_size = 4711\n"}
    - path: /etc/sysconfig/kubelet
      contents: {inline: KUBELET_EXTRA_ARGS=--v=3}
`

func TestUsersFilesTakeEffect(t *testing.T) {
	t.Parallel()
	iso := need.Build(t, "worker", "iso", "--butane", writeTemp(t, "site.bu", ordinaryFiles))
	node := nsnode.Start(t, newLAN(t), nsnode.Open(t, iso), nsnode.Options{})
	shows := func(command string, texts ...string) {
		t.Helper()
		need.Eventually(t, timeout, command, func() error {
			output, err := node.Shell(command)
			for _, text := range texts {
				if !strings.Contains(output, text) {
					return fmt.Errorf("no %q in %s", text, output)
				}
			}
			return err
		})
	}
	shows("ip address show eth0", "192.168.77.21/24")
	shows("cat /etc/default/kubelet", "--v=3")
	// This is what the running CRI plugin has read.
	shows("crictl info", `"device_ownership_from_security_context": true`, `"maxContainerLogLineSize": 4711`, `"SystemdCgroup"`)
	node.Run(t, "sh", "-c", "rm /etc/containerd/conf.d/50-site.toml && systemctl restart containerd")
	shows("crictl info", `"device_ownership_from_security_context": false`, `"SystemdCgroup"`)

	t.Run("a program must be in the image", func(t *testing.T) {
		for program, refused := range map[string]bool{"/usr/sbin/ip": false, "systemctl": false, "/bin/sh": false, "/usr/bin/htop": true} {
			unit := butaneFile(t, "/etc/systemd/system/a.service", 0o644, "[Service]\nExecStart="+program)
			command := exec.CommandContext(t.Context(), need.Imgbuild(t), "personalize", iso, "-o", t.TempDir()+"/a.iso", "--butane", unit)
			output, err := command.CombinedOutput()
			if (err != nil) != refused || strings.Contains(string(output), "which the image does not have") != refused {
				t.Errorf("%s: %v: %s", program, err, output)
			}
		}
	})
}
