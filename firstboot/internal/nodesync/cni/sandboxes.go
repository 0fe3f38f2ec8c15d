package cni

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
)

// pluginPath says whose network the running pods are on. It is in /run, because no pod outlives a boot.
const pluginPath = "/run/imgbuild/pod-network"

// switchPods has the pods set up again when the node changes between the bridge and an add-on's network.
// Nothing else would: the kubelet sets up a pod's network only once.
func switchPods(ctx context.Context, plugin string) error {
	if former := fileio.Text(pluginPath); former != "" && former != plugin {
		if err := endSandboxes(ctx); err != nil {
			return fmt.Errorf("cannot move the running pods to the new network: %w", err)
		}
	}
	_, err := fileio.Keep(pluginPath, []byte(plugin+"\n"), 0o644)
	return err
}

// endSandboxes kills the pause process of each pod that is not on the host's network. Once the node has a network,
// the kubelet stops that pod's containers in the usual way and starts them in a new sandbox. Their volumes stay.
func endSandboxes(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	hostNetwork, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return err
	}
	sandboxes, err := ctr(ctx, "containers", "list", "--quiet", `labels."io.cri-containerd.kind"==sandbox`)
	if err != nil {
		return err
	}
	tasks, err := ctr(ctx, "tasks", "list")
	for line := range strings.Lines(tasks) {
		fields := strings.Fields(line) // ID, PID, status
		if len(fields) < 2 || !slices.Contains(strings.Fields(sandboxes), fields[0]) {
			continue
		}
		// A process that has ended has no namespace.
		if network, _ := os.Readlink("/proc/" + fields[1] + "/ns/net"); network != "" && network != hostNetwork {
			_, killErr := ctr(ctx, "tasks", "kill", "--signal=SIGKILL", fields[0])
			err = errors.Join(err, killErr)
		}
	}
	return err
}

func ctr(ctx context.Context, args ...string) (string, error) {
	return command.Output(exec.CommandContext(ctx, "ctr", append([]string{"--namespace=k8s.io"}, args...)...))
}
