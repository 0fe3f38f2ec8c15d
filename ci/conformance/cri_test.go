//go:build integration && conformance

package conformance

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
)

// criLeftOut is leftOut for cri-tools' tests.
var criLeftOut = map[string]string{
	"public image with digest": "it names the digest of an image that only a public registry has",
}

func TestCRI(t *testing.T) {
	outcomes := loadResults(t, "critest")
	// The suite skips what a runtime need not have, and its own benchmarks.
	ran := func() []string {
		return slices.DeleteFunc(slices.Sorted(maps.Keys(outcomes.Outcomes)), func(name string) bool { return strings.HasPrefix(outcomes.Outcomes[name], "skipped") })
	}
	isDue := func(name string) bool { return outcomes.Outcomes[name] != passed && reasonFor(name, criLeftOut) == "" }
	if len(ran()) == 0 || slices.ContainsFunc(ran(), isDue) {
		l := newLab(t)
		vm := l.addVM(t)
		url := l.lan.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { http.ServeFile(w, request, tool(t, "critest")) }))
		host, port, _ := strings.Cut(strings.TrimPrefix(url, "http://"), ":")
		vm.Run(t, "exec 3<>/dev/tcp/"+host+"/"+port+`; printf 'GET /critest HTTP/1.0\r\n\r\n' >&3; sed '1,/^\r$/d' <&3 >/var/critest; chmod +x /var/critest`)
		// The kubelet would remove the pods that it does not know.
		vm.Run(t, "systemctl stop imgbuild-firstboot kubelet")
		said, _ := vm.Try("cd /var && ./critest --ginkgo.no-color --ginkgo.json-report=report.json --ginkgo.timeout=2h --nri-socket=/run/nri/nri.sock")
		need.Keep(t, "critest.log", said)
		must(t, outcomes.add([]byte(vm.Run(t, "cat /var/report.json")), func(string) bool { return true }))
	}
	outcomes.judge(t, ran(), criLeftOut)
}
