package netboot

import (
	"path/filepath"
	"reflect"
	"testing"

	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/nodeconfig"
)

func TestAWorkerFromAPlainImageTakesTheClustersReleases(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "shop")
	settings, err := clusterdir.NewSettings(dir, nodeconfig.Cluster{Endpoint: "192.168.1.10"})
	must(t, err)
	shop, err := clusterdir.Init(dir, settings)
	must(t, err)
	site, err := personalize.Load(personalize.Options{})
	must(t, err)
	site, err = (&server{cluster: shop}).asWorker(site)
	must(t, err)
	config, err := site.Render(personalize.Target{Role: nodeconfig.Worker})
	must(t, err)
	node, _, err := personalize.NodeConfig(config.Ignition)
	must(t, err)
	if want, err := shop.ReleaseKeys(); err != nil || len(want) != 1 || !reflect.DeepEqual(node.ReleaseKeys, want) {
		t.Errorf("it has the keys %x, and the cluster %x (%v)", node.ReleaseKeys, want, err)
	}
}
