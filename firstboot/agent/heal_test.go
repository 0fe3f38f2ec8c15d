package agent

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/api/enrol"
)

const year = 365 * 24 * time.Hour

func (n *testNode) clockError() time.Duration { return time.Until(n.Now()) }

func TestClockFollowsOnlyAControlPlaneThatHasProvenItself(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		for _, wrong := range []time.Duration{10 * year, -41 * 24 * time.Hour} {
			n := fleetNode(t, controlledCluster(t, registry()))
			n.ahead = wrong
			n.boot()
			n.awaitReady()
			if (n.clockError() - wrong).Abs() > time.Hour {
				t.Fatalf("the clock has moved to %s on nobody's word", n.Now())
			}
			n.powerOff()
			n.walk.Proven = true
			n.boot()
			if wrong > 0 {
				n.await("Clock: it was 10 years ahead of the control plane")
			} else {
				n.await("Clock: it was 41 days behind the control plane")
			}
			if n.clockError().Abs() > time.Hour {
				t.Errorf("the clock says %s", n.Now())
			}
		}
	})
}

func TestControlPlaneUndoesALeapOfItsClockBeforeItSigns(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n := newControlPlane(t, imgbuildCluster(t))
		n.ahead = 10 * year
		n.boot()
		n.awaitReady()
		if said := n.said(); n.Now().Year() != 2020 || !strings.Contains(said, "nothing is signed") || !strings.Contains(said, "set-clock") {
			t.Errorf("it has come up at %s", n.Now())
		}
		n.powerOff()
		if code, out := n.command("set-clock", "2019-01-01T00:00:00Z"); code != 1 || !strings.Contains(out, "before this image was built") {
			t.Errorf("%d: %s", code, out)
		}
		if code, out := n.command("set-clock", "2045-05-03T14:00:00+02:00"); code != 0 {
			t.Fatalf("%d: %s", code, out)
		}
		n.boot()
		n.awaitReady()
		if n.Now().Year() != 2045 {
			t.Errorf("an operator's time was undone: it is %s", n.Now())
		}
	})
}

func TestNTPConfirmsALeap(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		const ahead = 10 * year
		n := newControlPlane(t, imgbuildCluster(t))
		n.ahead, n.fromNTP = ahead, true
		n.boot()
		n.awaitReady()
		if n.clockError() < ahead-time.Hour {
			t.Errorf("the control plane has come up at %s", n.Now())
		}
	})
}

func TestSmallMTUIsNamedAndKeptTo(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n := newNode(t)
		n.walk = netcheck.Result{Peer: netip.MustParseAddr("192.0.2.10"), MTU: 1280, Broken: diagnosis.New(diagnosis.MTU, "let ICMP through", "TLS stalls")}
		limit := func(want int) func() bool {
			return func() (holds bool) {
				n.locked(func() { holds = n.mtuLimit == want })
				return holds
			}
		}
		n.boot()
		n.await("Problem: TLS stalls: let ICMP through [mtu]")
		n.until("the limit", limit(1280))
		n.locked(func() {
			n.walk = netcheck.Result{Broken: diagnosis.New(diagnosis.NoAnswer, "switch it on", "nothing answers")}
		})
		n.until("the limit to go, with the route that it was on", limit(0))
	})
}

func TestDamagedCertificateIsReplacedUnderTheSameName(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n := fleetNode(t, controlledCluster(t, registry()))
		n.boot()
		name := n.awaitReady()
		n.Write(kubelet.CurrentCertPath, "\x00\x00\x00")
		n.until("a new certificate", func() bool { return strings.Contains(n.Read(kubelet.CurrentCertPath), "CERTIFICATE") })
		n.awaitStatus(status.Ready, name)
	})
}

func TestKubeletThatGetsNoCertificateIsStartedAgain(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n := fleetNode(t, cluster)
		n.unapproved = []*nodetest.Cluster{cluster}
		n.boot()
		n.until("a second start", func() (again bool) {
			n.locked(func() { again = n.starts > 1 })
			return again
		})
		n.await("it has got no certificate, and is started again")
	})
}

func TestImageThatIsRemovedComesBack(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n, _ := joinedNode(t, imgbuildCluster(t))
		n.locked(func() { n.imports = 0 })
		n.await("pause is missing, and is imported again")
		n.until("the import", func() (done bool) {
			n.locked(func() { done = n.imports == 1 })
			return done
		})
	})
}

func TestWatchdogIsFedUntilAStepHangs(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n := fleetNode(t, cluster)
		n.boot()
		n.awaitReady()
		var last int
		var changed time.Time
		look := func() {
			n.locked(func() {
				if n.feedings != last {
					last, changed = n.feedings, time.Now()
				}
			})
		}
		n.until("feedings", func() bool { look(); return last > 3 })
		n.locked(func() { n.stuck = true })
		cluster.With(func(d *nodetest.Data) { clear(d.Nodes) }) // It stops the kubelet to register again.
		n.until("the feedings to end", func() bool { look(); return time.Since(changed) > 5*feedInterval })
	})
}

func TestOnlyAResetLetsANodeChangeCluster(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		first, second := controlledCluster(t, registry()), imgbuildCluster(t)
		n := fleetNode(t, first, `"name":"till"`)
		n.clusters = append(n.clusters, second)
		n.PlugStick("sdb", files{"kubeconfig": second.Kubeconfig(token)})
		n.boot()
		n.await("Ready: till is a node of " + first.URL)
		n.powerOff()
		if code, out := n.command("reset"); code != 0 || n.reboots != 1 || n.Has(kubelet.CertDir) || n.Has(enrol.FleetKeyPath) {
			t.Fatalf("%d, after %d reboots: %s", code, n.reboots, out)
		}
		n.boot()
		n.await("Ready: till is a node of " + second.URL)

		if code, out := newControlPlane(t, first).command("reset"); code != 1 || !strings.Contains(out, "remove-member") {
			t.Errorf("on a control plane, %d: %s", code, out)
		}
	})
}
