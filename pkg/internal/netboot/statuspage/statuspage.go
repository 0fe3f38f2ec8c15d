// Package statuspage shows a rollout: as a page, and as JSON, CSV and metrics. Nothing here changes it.
package statuspage

import (
	"embed"
	"encoding/csv"
	"encoding/json"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"imgbuild/pkg/internal/netboot/installs"
)

//go:embed page
var page embed.FS

// New returns the routes. With onLoopback it answers only to a loopback name, so that no web
// site can read it through a name of its own.
func New(cluster string, status func() installs.Status, onLoopback bool) http.Handler {
	routes := http.NewServeMux()
	files, _ := fs.Sub(page, "page") // The name is valid.
	routes.Handle("GET /", http.FileServerFS(files))
	routes.Handle("GET /status.json", gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(struct {
			Cluster string `json:"cluster"`
			installs.Status
		}{cluster, status()})
	})))
	routes.HandleFunc("GET /machines.csv", func(w http.ResponseWriter, _ *http.Request) { writeCSV(w, status().Machines) })
	routes.Handle("GET /metrics", metrics(status))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if onLoopback && !isLoopback(r.Host) {
			http.Error(w, "ask for this page as localhost or 127.0.0.1", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		routes.ServeHTTP(w, r)
	})
}

func isLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	address, _ := netip.ParseAddr(strings.Trim(host, "[]"))
	return address.IsLoopback() || strings.EqualFold(host, "localhost")
}

func writeCSV(w http.ResponseWriter, machines []installs.Machine) {
	w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	w.Header().Set("Content-Disposition", `attachment; filename="machines.csv"`)
	out := csv.NewWriter(w)
	defer out.Flush()
	_ = out.Write([]string{"name", "role", "serial", "mac", "stage", "since", "seen at", "model", "message", "address"})
	for _, m := range machines {
		cells := []string{m.Name, string(m.Role), m.Serial, m.MAC, string(m.Stage), m.Since.Format(time.RFC3339), m.Address, m.Model, m.Message, m.RowAddress}
		for i, cell := range cells {
			cells[i] = asText(cell)
		}
		_ = out.Write(cells)
	}
}

// asText keeps a spreadsheet from running a cell as a formula, also one that splits lines at semicolons.
func asText(cell string) string {
	parts := strings.Split(cell, ";")
	for i, part := range parts {
		if bare := strings.TrimLeft(part, "\" \t\r\n"); bare != "" && strings.ContainsAny(bare[:1], "=+-@") {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
