//go:build integration && conformance

package conformance

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"imgbuild/ci/internal/qemu"
)

const nriFlag = "--nri-socket=/run/nri/nri.sock"

// criLeftOut is leftOut for cri-tools' tests.
var criLeftOut = map[string]string{
	"public image with digest":   "it names the digest of an image that only a public registry has",
	"should support MaskedPaths": "it masks /bin/ls, and the shell of Debian's BusyBox has an ls of its own",
}

// addCRINode adds a VM that has critest in /var, and no kubelet, which would remove the pods that it does not know.
func (l lab) addCRINode(t *testing.T) qemu.Shell {
	vm := l.addVM(t)
	url := l.lan.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { http.ServeFile(w, request, tool(t, "critest")) }))
	host, port, _ := strings.Cut(strings.TrimPrefix(url, "http://"), ":")
	vm.Run(t, "exec 3<>/dev/tcp/"+host+"/"+port+`; printf 'GET /critest HTTP/1.0\r\n\r\n' >&3; sed '1,/^\r$/d' <&3 >/var/critest; chmod +x /var/critest`)
	vm.Run(t, "systemctl stop imgbuild-firstboot kubelet && crictl --timeout=2m rmp --all --force")
	return vm
}

// withSuitesOwnSkips adds the tests that the suite has skipped, for something that containerd does not have yet.
func withSuitesOwnSkips(outcomes *results) map[string]string {
	all := maps.Clone(criLeftOut)
	for name, outcome := range outcomes.Outcomes {
		if reason, skipped := strings.CutPrefix(outcome, "skipped: "); skipped {
			all[name] = fmt.Sprintf("the suite skips it: %.120s", reason)
		}
	}
	return all
}

func TestCRI(t *testing.T) {
	all := listTests(t, "critest", nriFlag)
	outcomes := loadResults(t, "critest", all)
	if due := outcomes.due(all, withSuitesOwnSkips(outcomes)); len(due) > 0 {
		// A pod waits for its rules, and without a kubelet nothing runs that could load them.
		vm := newLab(t, criRecipes(t), "[addons]", "network_policy = false").addCRINode(t)
		for batch := range slices.Chunk(due, batchSize) {
			said, runErr := vm.Try("cd /var && rm -f report.json && ./critest " + nriFlag + " '" + strings.Join(ginkgoFlags(batch, "report.json"), "' '") + "'")
			log, err := newLog(t)
			must(t, err)
			_, err = log.WriteString(said)
			must(t, errors.Join(err, log.Close()))
			logBatch(t, batch, runErr, log)
			must(t, outcomes.add([]byte(vm.Run(t, "cat /var/report.json")), batch))
		}
	}
	outcomes.judge(t, all, withSuitesOwnSkips(outcomes))
}
