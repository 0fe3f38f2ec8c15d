// Package nodesettings keeps the ConfigMap that nodes read in step with the Spec.
package nodesettings

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

const key = clusterstate.PublicNamespace + "/" + clusterstate.PublicName

// Run returns when ctx ends.
func Run(ctx context.Context, cluster *view.View) {
	loop := view.NewLoop("publish the settings", func(ctx context.Context, _ string) error { return publish(ctx, cluster) })
	view.OnChange(cluster.Public, func(*corev1.ConfigMap) { loop.Add(key) })
	cluster.OnSpec(func() { loop.Add(key) })
	view.OnChange(cluster.Nodes, func(node *corev1.Node) {
		if len(cluster.Spec().Images) > 0 && cluster.IsControlPlane(node.Name) {
			loop.Add(key)
		}
	})
	loop.Add(key)
	loop.Run(ctx, 1)
}

func publish(ctx context.Context, cluster *view.View) (err error) {
	spec := cluster.Spec().Spec
	registries, err := publishRegistries(ctx, cluster.Client, spec.Registries)
	if err != nil {
		return err
	}
	wanted, configMaps := data(spec, registries, imageSources(cluster)), cluster.Client.ConfigMaps(clusterstate.PublicNamespace)
	switch current := view.Get[*corev1.ConfigMap](cluster.Public, key); {
	case current == nil:
		_, err = configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: clusterstate.PublicName}, Data: wanted}, metav1.CreateOptions{})
	case !maps.Equal(current.Data, wanted):
		_, err = configMaps.Update(ctx, &corev1.ConfigMap{ObjectMeta: current.ObjectMeta, Data: wanted}, metav1.UpdateOptions{})
	}
	return err
}

func imageSources(cluster *view.View) (addresses []string) {
	for _, node := range view.List[*corev1.Node](cluster.Nodes) {
		if address := kubeclient.InternalIP(*node); len(cluster.Spec().Images) > 0 && cluster.IsControlPlane(node.Name) && address != "" {
			addresses = append(addresses, address)
		}
	}
	return slices.Sorted(slices.Values(addresses))
}

func data(spec clusterspec.Spec, registries string, imageSources []string) map[string]string {
	network := clusterstate.NetworkBridge
	if spec.Network.NoPlugin {
		network = clusterstate.NetworkNone
	}
	return map[string]string{
		"version":               "1",
		clusterstate.NetworkKey: network,
		clusterstate.NodeSettingsKey: clusterstate.Encode(clusterstate.NodeSettings{
			Version: clusterstate.Version, PodSubnet: spec.Cluster.PodSubnet, ServiceSubnet: spec.Cluster.ServiceSubnet,
			MTU: spec.Network.MTU, CABundle: spec.CABundle, Pools: spec.Pools, NetworkPolicy: spec.EnforcesPolicy(), Registries: registries,
			Trust: spec.Trust, ReleaseKeys: spec.ReleaseKeys, Hosts: spec.Hosts, Digests: clusterstate.DigestsOf(spec),
			NextEndpoint: spec.Move.To, Images: spec.Images, ImageSources: imageSources,
		}),
	}
}
