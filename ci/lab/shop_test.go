//go:build integration && e2e

package lab

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/shop"
)

func TestTheExampleInALab(t *testing.T) {
	h, lab, site := newHost(t, "iso"), " --name "+labName, need.Cluster(t, "192.0.2.10")
	h.tidy(t, labName)
	registry := shop.StartRegistry(t, h.lan)
	shop.CopyTo(t, site)
	registry.AddTo(t, site)
	shop.AddSettings(t, site, "[services]\naddresses = ['192.0.2.50']")

	// The nodes have no route to the registry. Only the builder has.
	h.run(t, "lab up --provider=namespace --workers 1 --cluster "+site+lab)
	status := h.status(t, labName)
	address := status.Nodes[0].Address[:strings.LastIndex(status.Nodes[0].Address, ".")] + ".200"
	before := shop.Order(t, h.lan, address, timeout)
	if said := h.run(t, "cluster status --cluster "+status.Cluster); strings.Contains(said, "Problems:") {
		t.Error(said)
	}

	api := h.wantReady(t, status.Kubeconfig, "cp-1", "worker-1")
	node := api.WaitNode(t, "worker-1")
	_, _ = h.try(t, "lab ssh worker-1"+lab+" -- systemctl reboot") // The connection may end first.
	api.WaitNode(t, "worker-1", kube.RebootedSince(node), kube.Ready)
	if after := shop.Order(t, h.lan, address, 3*timeout); after <= before {
		t.Errorf("order %d follows order %d", after, before)
	}
	h.refused(t, "lab scale --workers 0"+lab, "claim shop/data-orders-0", "--delete-local-volumes")

	must(t, os.WriteFile(filepath.Join(site, "manifests/more.yaml"), []byte(
		"{apiVersion: v1, kind: Pod, metadata: {name: more}, spec: {containers: [{name: c, image: 'absent:1'}]}}"), 0o644))
	h.refused(t, "lab up --timeout 45s"+lab, "manifests/more.yaml: Pod more", "lacks the image absent:1")
	h.run(t, "cluster status --cluster "+status.Cluster, "Pod default/more cannot start", "ship_images")
}
