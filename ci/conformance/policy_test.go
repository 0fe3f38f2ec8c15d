//go:build integration && conformance

package conformance

import (
	"slices"
	"strings"
	"testing"
)

// policyLeftOut is leftOut for the NetworkPolicy tests.
var policyLeftOut = map[string]string{
	"SCTP": "nodes in namespaces have the host's kernel, which need not have SCTP",
}

func TestNetworkPolicy(t *testing.T) {
	all := listTests(t, "e2e.test", "--ginkgo.focus=Netpol", "--provider=skeleton")
	// The suite also lists its own reports.
	all = slices.DeleteFunc(all, func(name string) bool { return !strings.Contains(name, "Netpol") })
	outcomes := loadResults(t, "networkpolicy", all)
	if due := outcomes.due(all, policyLeftOut); len(due) > 0 {
		l := newLab(t, recipes(t))
		l.addNamespaceWorkers(t, 2)
		// Each test has nine pods, and probes all pairs at once.
		l.runAll(t, outcomes, due, 2)
	}
	outcomes.judge(t, all, policyLeftOut)
}
