package netboot

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/netbootapi"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/pkg/internal/build/ipxe"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/netboot/installs"
	"imgbuild/pkg/nodeconfig"
)

// Nobody has approved the control plane, and the API is down, so no request may get an order.
func FuzzRequests(f *testing.F) {
	fleet, err := installs.Open(filepath.Join(f.TempDir(), "state"), installs.Limits{Concurrency: 1, Wave: 1, MaxFailures: 1}, func(string) {})
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = fleet.Close() })
	s := &server{url: "http://192.0.2.1", fleet: fleet, images: images{}, log: io.Discard}
	var entries []installs.Entry
	scripts := map[string]bool{string(ipxe.Disk("")): true, string(ipxe.Ask(s.url+machinePath, false)): true, string(ipxe.Ask(s.url+machinePath, true)): true}
	key, _ := age.GenerateX25519Identity()
	for i, role := range []nodeconfig.Role{nodeconfig.ControlPlane, nodeconfig.Worker} {
		entry := installs.Entry{NeedsApproval: i == 0, Install: nodeconfig.Install{To: "any"}}
		entry.Row = clusterspec.Row{Name: string(role), Role: role, MAC: fmt.Sprint("52:54:00:00:00:0", i)}
		entries, s.images[imageKind{role, cpuarch.AMD64}] = append(entries, entry), &servedImage{info: image.Info{Commit: string(role), Image: nodeconfig.Image{Role: role}}}
		script, _ := ipxe.Boot(s.url+netbootapi.ImagePath(string(role)), []string{"imgbuild.server=" + s.url})
		scripts[string(script)] = true
		claim, _ := json.Marshal(netbootapi.Claim{Hardware: clusterspec.Hardware{MACs: []string{entry.MAC}}, Commit: string(role), Key: key.Recipient().String()})
		f.Add("POST "+netbootapi.ClaimPath, string(claim))
		f.Add("GET /machine.ipxe?mac="+entry.MAC+"&serial=%24%7Bx%7D%0Ashell", "")
	}
	fleet.SetInventory(entries)
	f.Add("POST "+netbootapi.ReportPath, `{"name":"worker","ticket":"","progress":"done"}`)
	f.Add("GET /machine.ipxe?arch=arm64&mac=52:54:00:00:00:01", "")
	f.Add("GET /images/worker/..%2fconfig.img", "")
	f.Add("GET /machine.ipxe?mac=52-54-00-00-00-09&model=%1b", "")
	routes := s.machineRoutes()
	f.Fuzz(func(t *testing.T, line, body string) {
		request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(fmt.Sprintf("%s HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s", line, len(body), body))))
		if err != nil {
			return
		}
		response := httptest.NewRecorder()
		routes.ServeHTTP(response, request)
		text := response.Body.String()
		if response.Code >= 500 || strings.Contains(text, `"order"`) || response.Code == http.StatusOK && (request.URL.Path == netbootapi.ReportPath ||
			strings.HasPrefix(text, "#!ipxe") && !scripts[text]) {
			t.Errorf("%d: %s", response.Code, text)
		}
	})
}
