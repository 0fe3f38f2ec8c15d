// Package pool keeps a number of workers on libvirt or vSphere.
//
// It stores nothing. The machines carry their pool and their revision in a tag, so any admin of
// the cluster may go on where another command was killed.
package pool

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/gather"
	"imgbuild/pkg/internal/cluster/removal"
	"imgbuild/pkg/internal/pool/poolfile"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/internal/vm/libvirt"
	"imgbuild/pkg/internal/vm/vsphere"
)

// provider also keeps the tags and the images that a pool needs.
type provider interface {
	vm.Provider
	Adopt(context.Context) error
	MarkJoined(ctx context.Context, name string) error
	Prune(ctx context.Context, keep vm.Image) error
}

// Pool is a file's machines in one cluster.
type Pool struct {
	file  poolfile.Pool
	owner vm.Owner
	// api is nil for a pool that was opened by its ID.
	api      *client.API
	provider provider
	progress io.Writer
}

// Open connects to the provider. The pool is told from namesakes by its cluster's first CA, or
// without an api by id.
func Open(ctx context.Context, file poolfile.Pool, api *client.API, id string, progress io.Writer) (*Pool, error) {
	p := &Pool{file: file, owner: vm.Owner{Kind: "pool", Name: file.Name, ID: id}, api: api, progress: progress}
	if api != nil {
		p.owner = vm.NewOwner(p.owner.Kind, file.Name, api.FirstCAPins()[0])
	}
	if file.Provider == poolfile.VSphere {
		site, err := vsphere.Open(ctx, p.owner, file.VSphere)
		p.provider = site
		return p, err
	}
	host, err := libvirt.Open(ctx, p.owner, file.Libvirt)
	if err != nil {
		return nil, err
	}
	host.Autostart, host.Notice, p.provider = true, p.say, host
	return p, nil
}

// Close lets go of the provider. The machines run on.
func (p *Pool) Close() { p.provider.Close() }

func (p *Pool) say(format string, args ...any) { fmt.Fprintf(p.progress, format+"\n", args...) }

func (p *Pool) owns(node string) bool { return strings.HasPrefix(node, p.owner.NodePrefix()) }

// Status is a pool as it is now.
type Status struct {
	Name     string   `json:"name"`
	ID       string   `json:"id"`
	Replicas int      `json:"replicas"`
	Machines []Member `json:"machines"`
	// Problems say what could not be asked, and so is left out of each machine's health.
	Problems []string `json:"problems,omitempty"`
}

// Status works without the API and without the image.
func (p *Pool) Status(ctx context.Context) (Status, error) {
	status := Status{Name: p.owner.Name, ID: p.owner.ID, Replicas: p.file.Replicas}
	machines, err := p.provider.Machines(ctx)
	if err != nil {
		return status, err
	}
	nodes, apiErr := p.nodes(ctx)
	recipe, recipeErr := p.readRecipe(ctx)
	status.Machines = p.members(machines, nodes, recipe.revision)
	for i := range status.Machines {
		m := &status.Machines[i]
		m.Outdated = m.Outdated && recipeErr == nil
		if apiErr != nil && m.Health != Stopped {
			m.Health, m.Reason = unknown, ""
		}
	}
	for _, err := range []error{apiErr, recipeErr} {
		if err != nil {
			status.Problems = append(status.Problems, err.Error())
		}
	}
	return status, nil
}

func (p *Pool) nodes(ctx context.Context) (map[string]corev1.Node, error) {
	list, err := p.api.Kube().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, p.api.Explain(err)
	}
	nodes := map[string]corev1.Node{}
	for _, node := range list.Items {
		if p.owns(node.Name) {
			nodes[node.Name] = node
		}
	}
	return nodes, nil
}

func (p *Pool) members(machines []vm.Machine, nodes map[string]corev1.Node, revision string) []Member {
	limit := timeout{poolfile.Duration(p.file.Timeouts.Join), poolfile.Duration(p.file.Timeouts.Unready)}
	members := []Member{}
	for _, m := range machines {
		health, reason := judge(m, nodes[m.Name], limit, time.Now())
		node := nodes[m.Name]
		members = append(members, Member{Name: m.Name, Health: health, Reason: reason, Created: m.Created.UTC(),
			Outdated: m.Revision != revision, machine: m, hasNode: node.Name != "",
			heartbeat: kubeclient.ReadyCondition(node).LastHeartbeatTime.Time})
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name)) })
	return members
}

// Consoles returns how to ask each machine for its console.
func (p *Pool) Consoles(ctx context.Context) (sources []gather.Machine, err error) {
	machines, err := p.provider.Machines(ctx)
	for _, m := range machines {
		sources = append(sources, gather.Machine{Name: m.Name, Console: func(ctx context.Context) ([]byte, error) { return p.provider.Console(ctx, m.Name) }})
	}
	return sources, err
}

// tidyCluster deletes the Nodes and records that have no machine, and the tokens that no machine still needs.
func (p *Pool) tidyCluster(ctx context.Context, members []Member) error {
	kube := p.api.Kube()
	nodes, err := p.nodes(ctx)
	if err != nil {
		return err
	}
	records, err := kube.ConfigMaps(clusterstate.Namespace).List(ctx, metav1.ListOptions{LabelSelector: clusterstate.KindLabel + "=" + clusterstate.KindMachine})
	if err != nil {
		return p.api.Explain(err)
	}
	names := slices.Collect(maps.Keys(nodes))
	for _, record := range records.Items {
		names = append(names, strings.TrimPrefix(record.Name, clusterstate.MachineName("")))
	}
	among := func(some []Member, name string) bool {
		return slices.ContainsFunc(some, func(m Member) bool { return m.Name == name })
	}
	for _, name := range names {
		if p.owns(name) && !among(members, name) {
			err = cmp.Or(err, removal.Forget(ctx, kube, name))
		}
	}
	return p.api.Explain(cmp.Or(err, removal.DeleteTokens(ctx, kube, func(name string) bool { return p.owns(name) && !among(with(members, Starting), name) })))
}
