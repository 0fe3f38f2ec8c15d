package audit

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	metricsAddress = ":10445"
	namespace      = "imgbuild"
	scrapeTimeout  = 10 * time.Second
)

type metrics struct {
	registry  *prometheus.Registry
	decisions *prometheus.CounterVec
	durations *prometheus.HistogramVec
	leftOut   prometheus.Counter
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	add := promauto.With(registry)
	return &metrics{
		registry: registry,
		decisions: add.NewCounterVec(prometheus.CounterOpts{
			Namespace: namespace, Name: "decisions_total", Help: "Decisions of this replica on enrolments and CSRs, and what its guards did.",
		}, []string{"kind", "outcome", "reason"}),
		durations: add.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: namespace, Name: "decision_duration_seconds", Help: "Time to make a decision and to store it.",
		}, []string{"kind"}),
		leftOut: add.NewCounter(prometheus.CounterOpts{
			Namespace: namespace, Name: "audit_lines_left_out_total", Help: "Decisions that changed nothing and got no line, as repeats or in a flood.",
		}),
	}
}

// Took notes how long a decision has taken.
func (m *metrics) Took(kind Kind, began time.Time) {
	m.durations.WithLabelValues(string(kind)).Observe(time.Since(began).Seconds())
}

// Gauge publishes a count that is taken at each scrape.
func (m *metrics) Gauge(name, help string, count func() int) {
	promauto.With(m.registry).NewGaugeFunc(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help},
		func() float64 { return float64(count()) })
}

// ServeMetrics returns when ctx ends, or if the port is taken.
func (m *metrics) ServeMetrics(ctx context.Context) error {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	server := &http.Server{Addr: metricsAddress, Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, MaxHeaderBytes: 8 << 10}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return fmt.Errorf("the metrics are not served: %w", server.ListenAndServe())
}
