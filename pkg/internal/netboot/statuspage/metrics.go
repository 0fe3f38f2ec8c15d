package statuspage

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"imgbuild/pkg/internal/netboot/installs"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("imgbuild_serve_"+name, help, labels, nil)
}

var (
	machinesMetric  = describe("machines", "Machines of the inventory, by stage.", "stage")
	sinceMetric     = describe("machine_stage_since_seconds", "When a machine came to its stage, in Unix time.", "name", "role", "stage")
	unknownMetric   = describe("unknown_machines", "Machines that have asked to boot and have no row.")
	waveMetric      = describe("wave", "The number of the present wave.")
	failuresMetric  = describe("failures", "Failed workers that count towards a pause.")
	pausedMetric    = describe("paused", "1 while too many have failed.")
	apiMetric       = describe("api_up", "1 while the cluster's API answers.")
	inventoryMetric = describe("inventory_ok", "0 while the last good inventory stands in for a bad one.")
)

type collector func() installs.Status

// Describe names nothing, as the series come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	status := c()
	for stage, count := range status.Stages {
		gauge(machinesMetric, int64(count), string(stage))
	}
	for _, m := range status.Machines {
		if m.Name != "" {
			gauge(sinceMetric, m.Since.Unix(), m.Name, string(m.Role), string(m.Stage))
		}
	}
	gauge(unknownMetric, int64(status.Unknown))
	gauge(waveMetric, int64(status.Wave))
	gauge(failuresMetric, int64(status.Failures))
	for desc, holds := range map[*prometheus.Desc]bool{pausedMetric: status.Paused, apiMetric: status.APIError == "",
		inventoryMetric: status.InventoryError == ""} {
		if holds {
			gauge(desc, 1)
		} else {
			gauge(desc, 0)
		}
	}
}

func metrics(status func() installs.Status) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(status), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
