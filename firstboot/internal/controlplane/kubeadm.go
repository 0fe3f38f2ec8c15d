package controlplane

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/atomicfile"
)

// phaseTimeout ends a kubeadm that hangs. Its own timeouts are shorter.
const phaseTimeout = 20 * time.Minute

// runPhase runs one phase of "kubeadm init".
func (m machine) runPhase(ctx context.Context, config kubeadmConfig, phase ...string) error {
	const dir = "/run/imgbuild"
	path := m.path(dir, "kubeadm.yaml")
	if err := os.MkdirAll(m.path(dir), 0o755); err != nil {
		return err
	}
	if err := atomicfile.Write(path, config.text(), 0o644); err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, phaseTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, "kubeadm", slices.Concat([]string{"init", "phase"}, phase, []string{"--config", path})...)
	// kubeadm copies proxy settings into the static pods, and would reach the API through them.
	command.Env = []string{"PATH=" + os.Getenv("PATH")}
	var stderr bytes.Buffer
	command.Stderr = &stderr
	if err := command.Run(); err != nil {
		return fmt.Errorf("kubeadm init phase %s failed (%w): %s", strings.Join(phase, " "), err, kubeadmCause(stderr.String()))
	}
	return nil
}

// kubeadmCause picks the error from between kubeadm's warnings and its closing advice.
func kubeadmCause(stderr string) string {
	stderr, _, _ = strings.Cut(stderr, "To see the stack trace")
	if _, cause, ok := strings.Cut("\n"+stderr, "\nerror"); ok {
		stderr = strings.TrimPrefix(cause, ":")
	}
	return strings.Join(strings.Fields(stderr), " ")
}
