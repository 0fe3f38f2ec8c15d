package agent

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/host/clock"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/api/enrol"
)

const year = 365 * 24 * time.Hour

func (n *testNode) clockError() time.Duration { return time.Until(n.Now()) }

func TestClockFollowsOnlyAControlPlaneThatHasProvenItself(t *testing.T) {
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
		n.await(map[bool]string{true: "Clock: it was 10 years ahead of the control plane", false: "Clock: it was 41 days behind the control plane"}[wrong > 0])
		if n.clockError().Abs() > time.Hour {
			t.Errorf("the clock says %s", n.Now())
		}
	}
}

func TestControlPlaneUndoesALeapOfItsClockBeforeItSigns(t *testing.T) {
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
	if n.awaitReady(); n.Now().Year() != 2045 {
		t.Errorf("an operator's time was undone: it is %s", n.Now())
	}
}

func TestALeapOfARunningControlPlanesClockFailsItsNextStep(t *testing.T) {
	n := newNode(t)
	a := newAgent(n.Root, n, logTo{n})
	defer a.report.Close()
	a.tick, a.clock = time.Hour, &clock.Keeper{Root: n.Root, System: n, Built: time.Now().Add(-time.Hour), Say: func(string) {}}
	nodetest.Must(t, a.clock.Start(time.Time{}))
	nodetest.Must(t, a.guardClock(t.Context()))
	n.ahead = 10 * year
	if err := a.guardClock(t.Context()); err == nil || !strings.Contains(err.Error(), "nothing is signed") {
		t.Fatalf("got %v", err)
	}
	a.clockLeapSeen = a.clockLeapSeen.Add(-ntpBootTicks * a.tick)
	if err := a.guardClock(t.Context()); err != nil || n.clockError().Abs() > time.Hour {
		t.Errorf("after the wait the clock says %s, with %v", n.Now(), err)
	}
}

func TestNTPGoesBeforeTheControlPlaneAndBearsOutALeap(t *testing.T) {
	const ahead = 10 * year
	worker := newNode(t)
	worker.ahead, worker.fromNTP = ahead, true
	a := newAgent(worker.Root, worker, logTo{worker})
	a.tick, a.clock = 0, &clock.Keeper{Root: a.root, System: worker, Say: func(string) {}}
	if skew := a.mendClock(netcheck.Result{Proven: true, Ahead: ahead}, true); skew.Found() || worker.clockError() < ahead-time.Hour {
		t.Errorf("the worker's clock says %s, with %v", worker.Now(), skew)
	}

	n := newControlPlane(t, imgbuildCluster(t))
	n.ahead, n.fromNTP = ahead, true
	n.boot()
	if n.awaitReady(); n.clockError() < ahead-time.Hour {
		t.Errorf("the control plane has come up at %s", n.Now())
	}
}

func TestWorkerWaitsForNTPOnlySoLong(t *testing.T) {
	const ahead = 10 * year
	n := newNode(t)
	n.ahead = ahead
	a := newAgent(n.Root, n, logTo{n})
	a.tick, a.clock = time.Hour, &clock.Keeper{Root: n.Root, System: n, Say: func(string) {}}
	walk := netcheck.Result{Proven: true, Ahead: ahead}
	if skew := a.mendClock(walk, true); skew.Code != diagnosis.Clock || n.clockError() < ahead-time.Hour {
		t.Fatalf("at first the clock says %s, with %v", n.Now(), skew)
	}
	a.doctor.provenAt = a.doctor.provenAt.Add(-ntpTicks * a.tick)
	if skew := a.mendClock(walk, true); skew.Found() || n.clockError().Abs() > time.Hour {
		t.Errorf("after the wait the clock says %s, with %v", n.Now(), skew)
	}
}

func TestSmallMTUIsNamedAndKeptTo(t *testing.T) {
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
}

func TestDamagedCertificateIsReplacedUnderTheSameName(t *testing.T) {
	n := fleetNode(t, controlledCluster(t, registry()))
	n.boot()
	name := n.awaitReady()
	n.Write(kubelet.CurrentCertPath, "\x00\x00\x00")
	n.until("a new certificate", func() bool { return strings.Contains(n.Read(kubelet.CurrentCertPath), "CERTIFICATE") })
	n.awaitStatus(status.Ready, name)
}

func TestKubeletThatGetsNoCertificateIsStartedAgain(t *testing.T) {
	cluster := controlledCluster(t, registry())
	n := fleetNode(t, cluster)
	n.unapproved, n.impatient = []*nodetest.Cluster{cluster}, true
	n.boot()
	n.until("a second start", func() (again bool) {
		n.locked(func() { again = n.starts > 1 })
		return again
	})
	n.await("it has got no certificate, and is started again")
}

func TestImageThatIsRemovedComesBack(t *testing.T) {
	n, _ := joinedNode(t, imgbuildCluster(t))
	n.locked(func() { n.imports = 0 })
	n.await("pause is missing, and is imported again")
	n.until("the import", func() (done bool) {
		n.locked(func() { done = n.imports == 1 })
		return done
	})
}

func TestWatchdogIsFedUntilAStepHangs(t *testing.T) {
	cluster := controlledCluster(t, registry())
	n := fleetNode(t, cluster)
	n.impatient = true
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
	n.until("the feedings to end", func() bool { look(); return time.Since(changed) > time.Second })
}

func TestOnlyAResetLetsANodeChangeCluster(t *testing.T) {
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
}

func TestWorkerLeavesItsClockAloneWhenItsControlPlaneIsFromBeforeItsImage(t *testing.T) {
	a := &agent{root: t.TempDir(), host: newNode(t)}
	a.clock = &clock.Keeper{Root: a.root, System: a.host, Built: time.Now().Add(-year), Say: func(line string) { t.Error("the clock: " + line) }}
	if skew := a.mendClock(netcheck.Result{Proven: true, Ahead: 2 * year}, true); skew.Found() || a.doctor.mended.Load() {
		t.Errorf("got %v", skew)
	}
}
