package kubeadm

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/sys/fileio"
)

// phaseTimeout ends a kubeadm that hangs. Its own timeouts are shorter.
const phaseTimeout = 20 * time.Minute

// Upload stores the settings where kubeadm's own commands and joining kubelets look for them.
// The first call also gives admin.conf its rights.
func (m *Machine) Upload(ctx context.Context, settings Settings) error {
	settings.Etcd = EtcdStart{} // It is this machine's alone.
	return m.runPhase(ctx, settings.config(), "upload-config", "all")
}

// AllowTokens makes the roles for bootstrap tokens, and cluster-info.
func (m *Machine) AllowTokens(ctx context.Context, settings Settings) error {
	return m.runPhase(ctx, settings.config(), "bootstrap-token", "--skip-token-print")
}

// runPhase runs one phase of "kubeadm init".
func (m *Machine) runPhase(ctx context.Context, config config, phase ...string) error {
	return runKubeadm(ctx, config, m.path("/run/imgbuild/kubeadm.yaml"), phase)
}

// runKubeadm passes config in the file at path.
func runKubeadm(ctx context.Context, config config, path string, phase []string, env ...string) error {
	if _, err := fileio.Keep(path, config.text(), 0o644); err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, phaseTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, "kubeadm", slices.Concat([]string{"init", "phase"}, phase, []string{"--config", path})...)
	// kubeadm copies proxy settings into the static pods, and would reach the API through them.
	command.Env = append(env, "PATH="+os.Getenv("PATH"))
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
