//go:build integration && e2e

package lab

import (
	"testing"
	"time"
)

// BenchmarkNamespaceLab runs from the command to three Ready nodes, with the images in the cache.
func BenchmarkNamespaceLab(b *testing.B) {
	const rounds = 3
	h, lab := newHost(b, "iso"), " --name "+labName
	h.tidy(b, labName)
	var total, slowest time.Duration
	for range rounds {
		start := time.Now()
		h.run(b, "lab up --provider=namespace --controlplanes 1 --workers 2"+lab)
		took := time.Since(start)
		total, slowest = total+took, max(slowest, took)
		h.wantReady(b, h.status(b, labName).Kubeconfig, "cp-1", "worker-1", "worker-2")
		h.run(b, "lab down"+lab)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total.Seconds()/rounds, "mean-s")
	b.ReportMetric(slowest.Seconds(), "slowest-s")
}
