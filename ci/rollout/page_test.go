//go:build integration && e2e

package rollout

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/netbootapi"
)

func (b *browser) waitFor(expression, pattern string) {
	b.Helper()
	need.Eventually(b, timeout/4, expression, func() error {
		if got := b.eval(expression); !regexp.MustCompile(`(?s)^(` + pattern + `)$`).MatchString(got) {
			return fmt.Errorf("it is %.500q, want %q", got, pattern)
		}
		return nil
	})
}

const barInPercent = `Math.round(100 * document.querySelector("#bar span").offsetWidth / document.querySelector("#bar").clientWidth)`

func TestStatusPageNamesTheNextStep(t *testing.T) {
	s := newSite(t, "name,role,mac,address\ncp1,controlplane,52:54:00:0c:00:01,192.168.77.11/24\n")
	s.serve(t, buildPXE(t, "controlplane", "worker"), "--install-to", "any")
	page := openBrowser(t, s.operator, statusURL)
	page.waitFor(`document.querySelector("#alerts").innerText`, "Switch on cp1, [^:]*")
	page.waitFor(`document.querySelector("#machines").innerText`, "cp1\t.*192.168.77.11.*")
	page.waitFor(barInPercent, "0")
}

// With IMGBUILD_SCREENSHOT set, this writes the manual's picture to that file, and a phone's to the temporary folder.
func TestStatusPageInChromium(t *testing.T) {
	rows := func(count int) string {
		text := "name,role,mac,serial,address\ncp,controlplane,52:54:00:0c:00:01,,\n"
		for i := 1; i < count; i++ {
			text += fmt.Sprintf("till-%02d,,%s,CZ21%04X,172.16.%d.%d\n", i, macOf(i), 7*i+1200, i/200, 10+i%200)
		}
		return text
	}
	s := newSite(t, "name\n")
	s.found(t)
	s.setInventory(t, rows(40))
	s.serve(t, buildPXE(t, "controlplane", "worker"), "--install-to", "bus=nvme", "--concurrency", "3")
	rack, page := newRack(t, s.lan), openBrowser(t, s.operator, statusURL)
	const table, shown = `document.querySelector("#machines").innerText`, `document.querySelector("#range").innerText`
	page.waitFor(`document.querySelector("#summary").innerText`, "1 of 40 machines Ready.*")

	for i := 1; i <= 24; i++ {
		m := rack.machine(i)
		if i > 22 {
			m.told(t, "other machines are installing")
			continue
		}
		switch m.told(t, ""); {
		case i == 7:
			must(t, m.report(netbootapi.Failed, `no disk matches "bus=nvme": the machine has /dev/sda (TS128GMTS430S, 128.0 GB, sata): correct the selector`))
		case i > 19:
			must(t, m.report(netbootapi.Working, "writing to /dev/nvme0n1 (TS256GMTE452T, 256.1 GB, nvme)"))
		default:
			must(t, m.report(netbootapi.Done, ""))
		}
		if node := (corev1.Node{}); i < 18 && i != 7 {
			node.Name, node.Status.NodeInfo.BootID = m.order.Name, "new"
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
			must(t, s.api.Create("/api/v1/nodes", node))
		}
	}
	stranger := rack.machine(9000)
	stranger.serial = "CZ2209F1"
	stranger.told(t, "booting from disk")
	page.waitFor(`document.querySelector("#stages").textContent`, ".*waiting 2installing 3joining 2Ready 17.*failed 1unknown 1")
	page.waitFor(table, `till-07\tworker\tfailed\t\d+ s\t[^\n]*172.16.0.17\s+no disk matches.*add a row.*`)
	page.waitFor(barInPercent, "4[23]")
	if path := os.Getenv("IMGBUILD_SCREENSHOT"); path != "" {
		must(t, os.WriteFile(path, page.screenshot(), 0o644))
	}

	page.showAsPhone(true)
	page.waitFor(`innerWidth + " " + [...document.querySelectorAll("body *")].filter(e => e.getBoundingClientRect().right > 360).length`, "360 0")
	if path := os.Getenv("IMGBUILD_SCREENSHOT"); path != "" {
		must(t, os.WriteFile(filepath.Join(os.TempDir(), "phone-"+filepath.Base(path)), page.screenshot(), 0o644))
	}
	page.showAsPhone(false)

	stranger.serial = `<img src=x onerror="document.body.id='run'">`
	stranger.told(t, "booting from disk")
	page.act("#stages [data-stage=unknown]", "")
	page.waitFor(table, "unknown\t.*"+regexp.QuoteMeta(stranger.serial)+"[^\n]*\n?")
	page.waitFor(`document.images.length + document.body.id`, "0")
	page.act("#stages [data-stage=unknown]", "")

	s.setInventory(t, rows(5000))
	page.waitFor(shown, "1–100 of 5,001")
	page.act("#next", "")
	page.waitFor(shown, "101–200 of 5,001")
	page.act("#filter", "TILL-4321 work")
	page.waitFor(table, "till-4321\t[^\n]*\n?")
	page.act("#filter", "\ue009a\ue000\ue003") // Control-A, and backspace
	page.waitFor(shown, "1–100 of 5,001")
	t.Logf("with 5,000 machines, filtering and laying out takes %s ms",
		page.eval(`(start => { filter.value = "till-2"; render(); document.body.offsetHeight; return Math.round(performance.now() - start) })(performance.now())`))
	page.waitFor(`performance.getEntriesByType("resource").every(r => r.name.startsWith(location.origin))`, "true")

	must(t, s.server.Process.Kill())
	page.waitFor(`document.querySelector("#alerts").innerText`, "The server does not answer.*")
}
