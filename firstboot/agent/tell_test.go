package agent

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/stickreport"
	"imgbuild/internal/testutil/testneed"
)

func ourStick(credential string) files {
	return files{"kubeconfig": credential, stickreport.MarkerFile: stickreport.Marker}
}

// awaitReport returns the first that wanted picks, and the logs beside it.
func (n *testNode) awaitReport(volume string, wanted func(stickreport.Report) bool) (report stickreport.Report, logs string) {
	n.t.Helper()
	n.until("the report", func() bool {
		all := n.Files(volume)
		for name, text := range all {
			report = (stickreport.Report{})
			if path.Base(name) == stickreport.ReportFile && json.Unmarshal([]byte(text), &report) == nil && wanted(report) {
				logs = all[path.Join(path.Dir(name), stickreport.LogsFile)]
				return true
			}
		}
		return false
	})
	unpacked, err := gzip.NewReader(strings.NewReader(logs))
	testneed.Must(n.t, err)
	text, err := io.ReadAll(unpacked)
	testneed.Must(n.t, err)
	return report, string(text)
}

func TestExpiredTokenIsToldEverywhereAndWithoutSecrets(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		const sentence = "the token expired on 3 May 2021: write a new stick [token-expired]"
		cluster := nodetest.NewCluster(t)
		n := newNode(t, cluster)
		n.configure(`"name":"till","proxy":{"url":"http://me:proxy-word@proxy.example:3128"}`)
		n.journal = "a careless program says " + nodetest.ExpiredToken + " and proxy-word, and goes on"
		n.PlugStick("sdb", ourStick(cluster.Kubeconfig(nodetest.ExpiredToken)+joinfile.ExpiryNote(time.Date(2021, 5, 3, 12, 0, 0, 0, time.UTC))))
		n.boot()
		n.await("imgbuild: Problem: " + sentence)
		if _, out := n.command("status"); !strings.Contains(out, "problem: "+sentence) {
			t.Errorf("status says %q", out)
		}
		n.until("the screen", func() bool { return strings.Contains(n.Read(status.ScreenPath), sentence) })
		for _, fact := range []string{"till", "192.0.2.7", "worker", "1.2.0+site", "Waiting"} {
			if screen := n.Read(status.ScreenPath); !strings.Contains(screen, fact) {
				t.Errorf("the screen lacks %s:\n%s", fact, screen)
			}
		}
		report, logs := n.awaitReport("sdb1", func(r stickreport.Report) bool { return r.Diagnosis.String() == sentence })
		if report.Name != "till" || !strings.Contains(logs, "and goes on") || strings.Contains(logs, "fedcba98") || strings.Contains(logs, "proxy-word") {
			t.Errorf("the stick has %+v, with the logs %q", report, logs)
		}

		// The cluster hears of it once the node can speak to it, and has no network for the node yet.
		n.PlugStick("sdb", ourStick(cluster.Kubeconfig(token)))
		annotation := func() (text string) {
			cluster.With(func(d *nodetest.Data) {
				if node := d.Nodes["till"]; node != nil && slices.Contains(d.Events, sentence) {
					text = "on the Node: " + node.Metadata.Annotations[clusterstate.DiagnosisAnnotation]
				}
			})
			return text
		}
		n.until("the annotation", func() bool { return strings.HasSuffix(annotation(), "[cni]") })
		n.Write(addOnConfig, "{}")
		n.until("the annotation to go", func() bool { return annotation() == "on the Node: " })
		n.awaitReport("sdb1", func(r stickreport.Report) bool { return r.Stage == "Ready" && !r.Diagnosis.Found() })
	})
}

func TestBrokenNetworkGoesBeforeTheCredential(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n := newNode(t)
		n.boot()
		n.await("[no-credential]")
		n.locked(func() { n.walk.Broken = diagnosis.New(diagnosis.NoLink, "plug it in", "there is no link") })
		n.await("Problem: there is no link: plug it in [no-link]")
	})
}

func TestCredentialIsNotBlamedForItsServer(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := nodetest.NewCluster(t)
		cluster.With(func(d *nodetest.Data) { d.Down = true })
		for code, server := range map[string]string{"[control-plane]": cluster.URL, "[no-answer]": "https://" + nodetest.NewHost() + ":6443"} {
			n := newNode(t, cluster)
			n.PlugStick("sdb", ourStick(strings.Replace(cluster.Kubeconfig(token), cluster.URL, server, 1)))
			n.boot()
			n.await(code)
			if strings.Contains(n.said(), "[bad-credential]") {
				t.Errorf("before %s it said:\n%s", code, n.said())
			}
		}
	})
}

func TestOnlyOurSticksAreWrittenAndNoneBlocksAJoin(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster, other := imgbuildCluster(t), imgbuildCluster(t)
		n := newNode(t, cluster)
		n.configure(`"join":{"caPins":[%q]}`, cluster.Pin)
		blocked := ourStick(cluster.Kubeconfig(token))
		blocked["imgbuild/reports"] = "a file where the folder should be"
		n.Plug("sdb", "usb", map[string]nodetest.Volume{"sdb1": {Type: "vfat", Files: ourStick(cluster.Kubeconfig(token)), WriteProtected: true}})
		n.PlugStick("sdc", blocked)
		n.PlugStick("sdd", files{"kubeconfig": cluster.Kubeconfig(token)})
		n.PlugStick("sde", ourStick(other.Kubeconfig(token)))
		faulty := ourStick(other.Kubeconfig(token))
		faulty["node.toml"] = "nosuchkey = 1"
		n.PlugStick("sdaa", faulty)
		n.PlugStick("sdf", files{"kubeconfig": cluster.Kubeconfig(token), stickreport.MarkerFile: "imgbuild stick, format 12"})
		n.PlugStick("sdg", files{"imgbuild/" + stickreport.MarkerFile: "\ufeff" + stickreport.Marker})
		n.boot()
		n.awaitReady()
		n.await("the report on /dev/sdb1: the stick is write-protected")
		n.await("the report on /dev/sdc1: the stick is full or was pulled")
		n.awaitReport("sdg1", func(r stickreport.Report) bool { return r.Stage == "Ready" })
		for _, mount := range n.Mounts() {
			if device := path.Base(mount[len(mount)-2]); slices.Contains(mount, "--read-write") && !slices.Contains([]string{"sdb1", "sdc1", "sdg1"}, device) {
				t.Errorf("%s was mounted for writing", device)
			}
		}
	})
}
