//go:build integration

package policy

import (
	"fmt"
	"runtime"
	"testing"
	"time"
)

// BenchmarkPolicyChange times an edit of one policy, until a connection that it allows is made. There are five pods for each
// policy, and every policy selects a pod of this node, which is the worst case.
func BenchmarkPolicyChange(b *testing.B) {
	for _, policies := range []int{250, 500, 1000, 2000} {
		b.Run(fmt.Sprint(policies, " policies"), func(b *testing.B) {
			const localPods = 100
			n := newNode(b, false)
			client, server := n.addPod("x", "client"), n.addPod("x", "server")
			for i := range 5 * policies {
				nodeName := "other"
				if i < localPods {
					nodeName = "self"
				}
				n.pods.put(n.podObject("x", fmt.Sprint("p", i), nodeName, map[string]string{"app": fmt.Sprint("app", i%policies), "tier": fmt.Sprint(i % localPods)}))
			}
			const spec = "{podSelector: {matchLabels: {%s}}, policyTypes: [Ingress], ingress: [{from: [{podSelector: {matchLabels: {app: %s}}}], ports: [{port: %d}]}]}"
			for i := range policies - 1 {
				n.policies.put(n.newPolicy("x", fmt.Sprint("p", i), fmt.Sprintf(spec, fmt.Sprintf("tier: '%d'", i%localPods), fmt.Sprint("app", i), 80)))
			}
			heapBefore, began := liveHeap(), time.Now()
			n.start()
			edit := func(port int) {
				n.policies.put(n.newPolicy("x", "edited", fmt.Sprintf(spec, "app: server", "client", port)))
				for start := time.Now(); !reaches(client.network, server.address, port, 10*time.Millisecond); {
					if time.Since(start) > timeout {
						b.Fatal("the edit has no effect")
					}
				}
			}
			edit(ports[2])
			must(b, n.dir.Await(b.Context(), server.attachment()))
			loaded := time.Since(began)
			for i := 0; b.Loop(); i++ {
				b.StopTimer()
				if reaches(client.network, server.address, ports[i%2], 100*time.Millisecond) {
					b.Fatal("the port is open before the edit")
				}
				b.StartTimer()
				edit(ports[i%2])
			}
			b.ReportMetric(loaded.Seconds(), "s/first-load")
			b.ReportMetric((liveHeap()-heapBefore)/1e6, "MB-heap")
		})
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
