package preflight

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/internal/sys/fileio"
)

// steadyTime is how long the controller manager has to stay up, as it answers before it has started its controllers.
const steadyTime = 10 * time.Second

// container is a static pod's, in the words of ctr. The kubelet would put it on the host's network.
type container struct {
	pod            kubeadm.Pod
	image          string
	options, words []string
}

// manifest is the part of a static pod that kubeadm uses to start its program.
type manifest struct {
	Spec struct {
		Containers []struct {
			Image        string
			Command      []string
			Env          []struct{ Name, Value string }
			VolumeMounts []struct {
				Name, MountPath string
				ReadOnly        bool
			}
		}
		Volumes []struct {
			Name     string
			HostPath struct{ Path string }
		}
	}
}

// containerOf gives the pod's program the copy of etcd's data, and keeps it from writing where the real one does.
func containerOf(pod kubeadm.Pod, text []byte, data etcd.Data) (container, error) {
	var m manifest
	if err := yaml.Unmarshal(text, &m); err != nil || len(m.Spec.Containers) != 1 {
		return container{}, fmt.Errorf("kubeadm has made no manifest of one container for %s", pod)
	}
	first := m.Spec.Containers[0]
	c := container{pod: pod, image: first.Image, words: first.Command}
	for _, variable := range first.Env {
		c.options = append(c.options, "--env", variable.Name+"="+variable.Value)
	}
	sources := map[string]string{}
	for _, volume := range m.Spec.Volumes {
		sources[volume.Name] = volume.HostPath.Path
	}
	for _, mount := range first.VolumeMounts {
		source, mode := sources[mount.Name], "ro"
		if source == string(etcd.DataDir) {
			source, mode = string(data), "rw"
		}
		// The kubelet would make a folder that is missing, and it would be empty.
		if fileio.Exists(source) {
			c.options = append(c.options, "--mount", csvLine("type=bind", "src="+source, "dst="+mount.MountPath, "options=rbind:"+mode))
		}
	}
	// Of a flag that is given twice, the last counts.
	switch {
	case pod == kubeadm.Etcd:
		c.words = append(c.words, "--force-new-cluster")
	case pod != kubeadm.APIServer:
		c.words = append(c.words, "--leader-elect=false")
	case slices.ContainsFunc(c.words, func(word string) bool { return strings.HasPrefix(word, "--audit-log-path=") }):
		c.words = append(c.words, "--audit-log-path=/tmp/audit.log")
	}
	return c, nil
}

// csvLine is how ctr reads a mount.
func csvLine(fields ...string) string {
	var line strings.Builder
	writer := csv.NewWriter(&line)
	_ = writer.WriteAll([][]string{fields}) // A Builder takes all.
	return strings.TrimSuffix(line.String(), "\n")
}

// title is the program and its version.
func (c container) title() string { return strings.Replace(path.Base(c.image), ":", " ", 1) }

func idOf(pod kubeadm.Pod) string { return "imgbuild-preflight-" + string(pod) }

func ctr(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "ctr", append([]string{"--namespace=k8s.io"}, args...)...)
}

// run starts the container, and returns once probe has passed.
func (c container) run(ctx context.Context, network network, probe func(context.Context) error) error {
	log, err := os.Create(filepath.Join(workDir, string(c.pod)+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := ctr(ctx, slices.Concat([]string{"run", "--rm", "--cgroup=", "--with-ns", "network:" + network.Path()}, c.options, []string{c.image, idOf(c.pod)}, c.words)...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()

	var steady time.Duration
	if c.pod == kubeadm.ControllerManager {
		steady = steadyTime
	}
	for failed := time.Now(); ; {
		if probeErr := probe(ctx); probeErr == nil && time.Since(failed) >= steady {
			return nil
		} else if probeErr != nil && ctx.Err() == nil {
			failed, err = time.Now(), probeErr
		}
		select {
		case <-time.After(time.Second):
		case <-exited:
			if ctx.Err() != nil {
				return fmt.Errorf("%s did not come up on a copy of the data: %w", c.title(), cmp.Or(err, ctx.Err()))
			}
			return c.explainExit(fileio.Text(log.Name()))
		}
	}
}

// complaint matches the last words of Kubernetes' programs, of etcd, and of ctr.
var complaint = regexp.MustCompile(`(?m)^(?:Error: |ctr: |panic: |flag provided |invalid value ).*|^[EF]\d{4} [^\]]*\] (.*)|"level":"(?:fatal|panic)".*?("msg":.*?)(?:,"stacktrace"|$)`)

// explainExit returns a Rejection, unless the program has not even started.
func (c container) explainExit(log string) error {
	words := "it gives no reason"
	if all := complaint.FindAllStringSubmatch(log, -1); len(all) > 0 {
		last := all[len(all)-1]
		words = cmp.Or(last[1], last[2], last[0])
	}
	if strings.HasPrefix(words, "ctr: ") {
		return fmt.Errorf("cannot start %s: %.200s", c.title(), words)
	}
	return Reject(fmt.Errorf("%s refuses its flags or the data: %.200s", c.title(), words))
}

// removeContainer ignores errors: most say that there is nothing to remove, and one that stays fails the next start.
func removeContainer(ctx context.Context, pod kubeadm.Pod) {
	_ = ctr(ctx, "tasks", "delete", "--force", idOf(pod)).Run()
	_ = ctr(ctx, "containers", "delete", idOf(pod)).Run()
}
