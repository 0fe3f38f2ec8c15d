package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/cluster/gather"
	"imgbuild/pkg/internal/vm"
)

const (
	apiPort, sshPort = 6443, 22
	apiTimeout       = 15 * time.Second
)

// Kubeconfig returns the admin kubeconfig, for use on this host, and the folder that no output may go into.
func (l *Lab) Kubeconfig(ctx context.Context) (text []byte, clusterFolder string, err error) {
	if err := l.open(ctx); err != nil {
		return nil, "", err
	}
	existing, err := l.machines(ctx)
	if err != nil {
		return nil, "", err
	}
	text, err = l.kubeconfig(existing)
	return text, l.path(clusterDir), err
}

func (l *Lab) kubeconfig(existing map[string]vm.Machine) ([]byte, error) {
	opened, err := clusterdir.Open(l.path(clusterDir))
	if err != nil {
		return nil, err
	}
	text, err := opened.AdminKubeconfig()
	if err != nil || l.state.Provider != QEMU {
		return text, err
	}
	// The host is not on the LAN, so it goes to one control plane in place of the endpoint.
	planes := l.plans(0)
	chosen := planes[max(0, slices.IndexFunc(planes, func(s machinePlan) bool { return existing[s.Name].Running }))]
	config, err := clientcmd.Load(text)
	if err != nil {
		return nil, err
	}
	for _, server := range config.Clusters {
		server.Server, server.TLSServerName = "https://"+l.provider.Reach(netip.AddrPortFrom(chosen.Address, apiPort)).String(), "kubernetes"
	}
	return clientcmd.Write(*config)
}

func (l *Lab) writeKubeconfig(existing map[string]vm.Machine) error {
	text, err := l.kubeconfig(existing)
	if err != nil {
		return err
	}
	return atomicfile.Write(l.path(kubeconfigFile), text, 0o600)
}

// askAPI returns a client, which may be there even if the Nodes are not.
func (l *Lab) askAPI(ctx context.Context, existing map[string]vm.Machine) (*kubeclient.Client, map[string]corev1.Node, error) {
	if !slices.ContainsFunc(l.plans(0), func(s machinePlan) bool { return existing[s.Name].Running }) {
		return nil, nil, errors.New("no control plane runs")
	}
	if l.api == nil {
		var err error
		if l.api, err = client.ConnectDirectly(l.path(kubeconfigFile)); err != nil {
			return nil, nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	list, err := l.api.Kube().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return l.api.Kube(), nil, fmt.Errorf("the API server does not answer (%w)", err)
	}
	nodes := map[string]corev1.Node{}
	for _, node := range list.Items {
		nodes[node.Name] = node
	}
	return l.api.Kube(), nodes, nil
}

// SSH returns the arguments of ssh that log in to a node, or with "" to the first control plane.
func (l *Lab) SSH(ctx context.Context, name string) ([]string, error) {
	if err := l.open(ctx); err != nil {
		return nil, err
	}
	var names []string
	for _, s := range l.wanted() {
		if name == "" || name == s.Name {
			return l.sshArguments(s), nil
		}
		names = append(names, s.Name)
	}
	return nil, problem.Errorf("the lab %s has no node %.63q", l.owner.Name, name).WithRemedy("name one of %v, and put a command after --", names)
}

// sshArguments check no host key: the machine makes its own, on a network inside this host.
func (l *Lab) sshArguments(s machinePlan) []string {
	at := l.provider.Reach(netip.AddrPortFrom(s.Address, sshPort))
	return []string{"-F", "/dev/null", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-o", "LogLevel=ERROR",
		"-o", "IdentitiesOnly=yes", "-i", l.path(keyFile), "-p", strconv.Itoa(int(at.Port())), "root@" + at.Addr().String()}
}

// Gather writes an archive of what the lab's machines and its API still tell.
func (l *Lab) Gather(ctx context.Context, path string) (gather.Result, error) {
	if err := l.open(ctx); err != nil {
		return gather.Result{}, err
	}
	return l.gather(ctx, path, "")
}

func (l *Lab) gather(ctx context.Context, path, failure string) (gather.Result, error) {
	existing, err := l.machines(ctx)
	sources := gather.Sources{Cluster: gather.OfLab(l.Name()), Notes: map[string]string{
		"lab.txt": fmt.Sprintf("%s\nsettings: %+v\nmachines: %+v\nthe provider's error: %v\n", failure, l.state.Settings, existing, err),
	}}
	sources.API, _, _ = l.askAPI(ctx, existing) // Gathering says whether it answers.
	for _, s := range l.plans(MaxWorkers) {
		if m, there := existing[s.Name]; there {
			source := gather.Machine{Name: s.Name, Console: func(ctx context.Context) ([]byte, error) { return l.provider.Console(ctx, s.Name) }}
			if m.Running {
				source.SSH = l.sshArguments(s)
			}
			sources.Machines = append(sources.Machines, source)
		}
	}
	return gather.Write(ctx, path, sources)
}

// withEvidence gathers after a failure. The archive is beside the lab's folder, so that it outlasts 'lab down'.
func (l *Lab) withEvidence(ctx context.Context, failure error) error {
	if failure == nil || ctx.Err() != nil {
		return failure
	}
	l.say("Gathering what the machines tell")
	result, err := l.gather(ctx, l.dir+".failed.tar.gz", failure.Error())
	if err != nil {
		return errors.Join(failure, fmt.Errorf("gathering failed too: %w", err))
	}
	return fmt.Errorf("%w\nConsoles, journals and events are in %s", failure, result.Path)
}
