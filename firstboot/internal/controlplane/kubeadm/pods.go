package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"imgbuild/firstboot/internal/controlplane/authorization"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// Pod is one of the static pods.
type Pod string

// The pods.
const (
	Etcd              Pod = "etcd"
	APIServer         Pod = "kube-apiserver"
	ControllerManager Pod = "kube-controller-manager"
	Scheduler         Pod = "kube-scheduler"
)

// AllPods is in the order in which they start.
var AllPods = []Pod{Etcd, APIServer, ControllerManager, Scheduler}

const (
	// stopGrace is how long a pod may take to end. An API server would wait for its watches.
	stopGrace   = 5 * time.Second
	stopTimeout = 2 * time.Minute
)

func (p Pod) phase() []string {
	if p == Etcd {
		return []string{"etcd", "local"}
	}
	return []string{"control-plane", strings.TrimPrefix(string(p), "kube-")}
}

func (p Pod) manifest(inputs string) part {
	return part{string(p), inputs, []string{"manifests/" + string(p) + ".yaml"}}
}

// manifest depends on no more than the pod reads, so that a change restarts no other pod.
func (s Settings) manifest(pod Pod) part {
	var own string
	switch pod {
	case Etcd:
		own = digest(s.etcd())
	case APIServer:
		// Some of the user's arguments are in the authorization config, and not in the manifest.
		own = digest(s.apiServer(), s.Tuning.CABundle, s.Tuning.APIServer.Args, s.Keyring.Summary())
	case ControllerManager:
		own = digest(s.controllerManager(), s.Tuning.CABundle)
	case Scheduler:
		own = digest(s.scheduler())
	}
	return pod.manifest(digest(s.credentials().inputs, s.Image.Kubernetes, own))
}

// Has reports whether the kubelet already has the pod as settings describe it.
func (m *Machine) Has(settings Settings, pod Pod) bool {
	if pod == APIServer && (!fileio.Exists(m.path(authorization.ConfigPath)) || !fileio.Exists(m.path(settings.Tuning.podSecurityPath()))) {
		return false
	}
	if pod == APIServer && !settings.Keyring.IsEmpty() && !fileio.Exists(m.path(encryptionPath)) {
		return false
	}
	return m.HasCredentials(settings) && m.has(settings.manifest(pod))
}

// Start hands pods to the kubelet. One that runs with other settings has stopped by the time
// that Start returns, so whatever answers after that is the new one.
func (m *Machine) Start(ctx context.Context, settings Settings, pods ...Pod) error {
	if err := m.MakeCredentials(ctx, settings); err != nil {
		return err
	}
	for _, pod := range pods {
		if m.Has(settings, pod) {
			continue
		}
		if err := m.Stop(ctx, settings.Name, pod); err != nil {
			return err
		}
		if err := m.makeInputs(ctx, settings, pod); err != nil {
			return err
		}
		if err := m.remake(settings, settings.manifest(pod), func() error { return m.runPhase(ctx, settings.config(), pod.phase()...) }); err != nil {
			return err
		}
	}
	return nil
}

// makeInputs makes the files that the user's settings have a pod read.
func (m *Machine) makeInputs(ctx context.Context, settings Settings, pod Pod) error {
	if pod != APIServer && pod != ControllerManager {
		return nil
	}
	if bundle := settings.Tuning.CABundle; bundle != "" {
		if _, err := fileio.Keep(m.path(bundleDir, "bundle.crt"), []byte(bundle), 0o644); err != nil {
			return err
		}
	}
	if pod != APIServer {
		return nil
	}
	if err := authorization.Configure(m.root, settings.Tuning.APIServer.Args); err != nil {
		return err
	}
	if err := errors.Join(m.writeEncryption(settings), m.writePolicies(settings.Tuning)); err != nil {
		return err
	}
	if serving := settings.servingCertificate(); !m.has(serving) {
		return m.remake(settings, serving, func() error { return m.runPhase(ctx, settings.config(), "certs", "apiserver") })
	}
	return nil
}

// MakeMounts makes the folders that tuning has a pod write to, and fails if a path that one
// is to read is missing. The container runtime would make a folder of either.
func (m *Machine) MakeMounts(tuning Tuning) error {
	for _, mount := range slices.Concat(tuning.APIServer.Mounts, tuning.ControllerManager.Mounts) {
		_, err := os.Stat(m.path(mount.HostPath))
		if err != nil && mount.Writable {
			err = os.MkdirAll(m.path(mount.HostPath), 0o700)
		}
		if err != nil {
			return problem.Errorf("%s is to be mounted and is not on this machine", mount.HostPath).
				WithRemedy("put it there, or take the mount out of cluster.toml")
		}
	}
	return nil
}

// Stop takes pods of the node with that name from the kubelet, and returns once they have ended.
func (m *Machine) Stop(ctx context.Context, node string, pods ...Pod) error {
	var filters []string
	for _, pod := range pods {
		// The stamp is cleared last, so that a Stop which was cut short is done again.
		path := m.path(kubernetesDir, pod.manifest("").files[0])
		if m.stamps.Parts[string(pod)] == "" && !fileio.Exists(path) {
			continue
		}
		if err := fileio.Remove(path); err != nil {
			return err
		}
		filters = append(filters, pod.filter(node))
	}
	if len(filters) == 0 {
		return nil
	}
	m.stopped = true
	start := time.Now()
	err := backoff.Poll(ctx, stopTimeout, func() error { return checkEnded(ctx, filters, time.Since(start) > stopGrace) })
	for _, pod := range pods {
		if err == nil {
			err = m.remove(pod.manifest(""))
		}
	}
	return err
}

// HasStopped reports whether a pod has been taken from the kubelet since ForgetStopped.
func (m *Machine) HasStopped() bool { return m.stopped }

// ForgetStopped is for when the kubelet has been restarted.
func (m *Machine) ForgetStopped() { m.stopped = false }

// checkEnded fails while a container that matches any of the filters runs.
func checkEnded(ctx context.Context, filters []string, kill bool) error {
	containers, err := ctr(ctx, append([]string{"containers", "list", "--quiet"}, filters...)...)
	if err != nil {
		return err
	}
	tasks, err := ctr(ctx, "tasks", "list", "--quiet")
	for _, id := range containers {
		if slices.Contains(tasks, id) {
			err = problem.Errorf("the control plane's container %.12s does not stop", id).WithRemedy("see 'journalctl -u kubelet'")
			if kill {
				_, _ = ctr(ctx, "tasks", "kill", "--signal=SIGKILL", id) // It fails if the task has just ended.
			}
		}
	}
	return err
}

func ctr(ctx context.Context, args ...string) ([]string, error) {
	output, err := command.Output(exec.CommandContext(ctx, "ctr", append([]string{"--namespace=k8s.io"}, args...)...))
	return strings.Fields(output), err
}

// IsDown reports whether the program of a pod is known not to run.
func (m *Machine) IsDown(ctx context.Context, node string, pod Pod) bool {
	return checkEnded(ctx, []string{pod.filter(node) + `,labels."io.cri-containerd.kind"==container`}, false) == nil
}

// filter matches the pod's containers in containerd.
func (p Pod) filter(node string) string {
	return fmt.Sprintf(`labels."io.kubernetes.pod.namespace"==kube-system,labels."io.kubernetes.pod.name"==%q`, string(p)+"-"+node)
}
