package agent

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
)

func reportOf(cluster *nodetest.Cluster, name string) (report clusterstate.SettingsReport) {
	_ = json.Unmarshal([]byte(annotationOf(cluster, name, clusterstate.SettingsReportAnnotation)), &report) // It may have none yet.
	return report
}

func TestAWorkerFollowsTheClustersCAsButIsNeverCutOffByThem(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster, other := controlledCluster(t, registry()), nodetest.NewAuthority(t)
		n, name := joinedNode(t, cluster)
		follow := func(trust clusterspec.Trust) {
			publish(cluster, clusterstate.NodeSettings{Trust: trust})
			n.until("the report", func() bool { return reportOf(cluster, name).Trust == trust.Digest() })
			if !kubelet.Trusts(n.Root, []byte(trust.CAs)) {
				t.Fatalf("the kubelet trusts %s", n.Read(kubelet.CAPath))
			}
		}
		n.Write(kubelet.ServingCertPath, other.Issue("system:node:"+name))
		follow(clusterspec.Trust{CAs: cluster.PEM + other.PEM})
		if !n.Has(kubelet.ServingCertPath) {
			t.Error("the serving certificate has gone while either CA may sign")
		}
		follow(clusterspec.Trust{CAs: cluster.PEM, Issuer: cluster.PEM})
		if n.Has(kubelet.ServingCertPath) {
			t.Error("the other CA's serving certificate has stayed")
		}

		// This cluster gives no certificate of the other CA.
		for _, outdated := range []clusterspec.Trust{{CAs: other.PEM}, {CAs: other.PEM, Issuer: other.PEM}} {
			publish(cluster, clusterstate.NodeSettings{Trust: outdated})
			var revision string
			cluster.With(func(d *nodetest.Data) { revision = fmt.Sprint(d.Controller.Revision) })
			n.until("the problem", func() bool {
				report := reportOf(cluster, name)
				return report.Revision == revision && strings.Contains(report.Problem, "the cluster's CA")
			})
			if !kubelet.Trusts(n.Root, []byte(cluster.PEM)) {
				t.Fatalf("the kubelet trusts %s", n.Read(kubelet.CAPath))
			}
		}
	})
}
