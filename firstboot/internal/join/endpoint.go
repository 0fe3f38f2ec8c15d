package join

import (
	"cmp"
	"context"
	"time"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/kubelet"
)

// endpointInterval is the time between two tries at another endpoint, and also bounds each.
const endpointInterval = 4 * time.Second

// FollowEndpoint moves a worker to another address of its cluster's API, once a server with the cluster's certificate
// is there. The cluster has announced that address, or else it is on a stick, for a node that was off meanwhile.
func (j *Joiner) FollowEndpoint(ctx context.Context, certified kubelet.Identity, ready bool) (moved bool, err error) {
	saved := j.Node.State
	if !j.Node.UnderController() || time.Since(j.endpointsTried) < endpointInterval {
		return false, nil
	}
	endpoints := []string{saved.NextEndpoint}
	for _, offer := range j.search.watcher.Offers() {
		if c := offer.Credential; !ready && c != nil && c.Server != "" && !j.Policy().Contradicts(c) {
			endpoints = append(endpoints, kubeapi.EndpointOf(c.Server))
		}
	}
	for _, endpoint := range endpoints {
		if endpoint == "" || endpoint == kubeapi.EndpointOf(certified.Access.Server) {
			continue
		}
		there := serves(ctx, "https://"+endpoint, certified.Access.CA)
		j.endpointsTried = time.Now()
		// A node that is only starting must not follow a stick to a server that happens to have another name.
		if !there || endpoint != saved.NextEndpoint && serves(ctx, certified.Access.Server, certified.Access.CA) {
			continue
		}
		j.Node.Report.Say("Cluster: its API has moved to " + endpoint)
		if err := cmp.Or(j.Kubelet.Stop(ctx), kubelet.SetServer(j.Node.Root, "https://"+endpoint)); err != nil {
			return false, err
		}
		saved.Endpoint, saved.NextEndpoint = endpoint, ""
		return true, j.Node.Save()
	}
	return false, nil
}

func serves(ctx context.Context, server string, ca []byte) bool {
	ctx, cancel := context.WithTimeout(ctx, endpointInterval)
	defer cancel()
	_, err := kubeapi.Foundings(ctx, kubeapi.Access{Server: server, CA: ca})
	return err == nil
}
