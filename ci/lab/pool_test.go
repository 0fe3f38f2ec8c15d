//go:build integration && e2e

package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/internal/api/clusterstate"
)

// pool is a pool's file, and a cluster on the host's LAN.
type pool struct {
	*host
	provider, image, file, dir, args string
	controlPlane                     *nsnode.Node
	api                              *kube.Client
}

func newPool(t *testing.T, h *host, provider, image string) *pool {
	p := &pool{host: h, provider: provider, image: image, file: writeTemp(t, "batch.toml", ""), dir: need.Cluster(t, "192.168.77.10")}
	p.args = " " + p.file + " --cluster " + p.dir
	p.controlPlane = nsnode.Start(t, h.lan, nsnode.Build(t, "controlplane", "--cluster", p.dir, "--name", "cp"), nsnode.Options{})
	p.api = kube.Open(t, h.lan, p.dir)
	p.api.WaitNode(t, "cp", kube.Ready)
	return p
}

func (p *pool) write(t *testing.T, replicas int, rest string) {
	text := fmt.Sprintf("name = 'batch'\nprovider = %q\nimage = %q\nreplicas = %d\nlabels = {work = 'batch'}\n%s\n", p.provider, p.image, replicas, rest)
	must(t, os.WriteFile(p.file+".new", []byte(text), 0o644))
	must(t, os.Rename(p.file+".new", p.file))
}

// wantReady needs that many machines, each with a Ready Node, and no other Node or token of the
// pool's. It returns their names, oldest first.
func (p *pool) wantReady(t *testing.T, count int) (names []string) {
	t.Helper()
	var status struct {
		Machines []struct{ Name, Health string }
	}
	must(t, json.Unmarshal([]byte(p.run(t, "pool status --json"+p.args)), &status))
	for _, m := range status.Machines {
		var node corev1.Node
		must(t, p.api.Get("/api/v1/nodes/"+m.Name, &node))
		must(t, errors.Join(kube.Ready(node), kube.Labelled(map[string]string{"work": "batch"})(node)))
		names = append(names, m.Name)
	}
	if nodes := p.api.Nodes(t); len(names) != count || len(nodes) != count+1 {
		t.Fatalf("the pool is %+v and the cluster has %d nodes, want %d and the control plane", status, len(nodes), count)
	}
	var secrets corev1.SecretList
	must(t, p.api.Get("/api/v1/namespaces/kube-system/secrets", &secrets))
	for _, secret := range secrets.Items {
		if name := secret.Annotations[clusterstate.TokenNameAnnotation]; name != "" {
			t.Errorf("the token of %s is still good", name)
		}
	}
	return names
}
