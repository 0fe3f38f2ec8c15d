package upgrade

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/osimage/bootcount"
	"imgbuild/pkg/nodeconfig"
)

func TestWhatIsWorseThanBeforeIsRolledBackOnce(t *testing.T) {
	for reason, now := range map[string]Health{
		"it did not come up in 2 boots":    well,
		"the kubelet kept exiting":         {Fault: "the kubelet kept exiting", Crashing: true},
		"kubelet.service did not start":    {Fault: "kubelet.service did not start"},
		"did not become Ready: no CNI":     {NotReady: "no CNI"},
		"02:00:00:00:00:01 got no address": {NoNetwork: true},
	} {
		t.Run(reason, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				b := newBox(t, worker)
				second := b.repo.add(worker)
				timeout := 30 * time.Second
				if now.Crashing {
					timeout = time.Hour
				}
				must(t, b.upgrade(Request{ReadyTimeout: timeout}))
				b.health = now
				for try := 1; now.Ready && try <= 2; try++ { // These boots end before the judge runs.
					if b.boot() != second.Commit {
						t.Fatalf("it did not get try %d", try)
					}
				}
				b.settle()
				b.expectAtRest(b.first.Commit)
				if len(b.menu()) != 1 {
					t.Errorf("the menu is %q", b.menu())
				}
				expectError(t, b.upgrade(Request{}), reason)
				b.health = well
				must(t, b.upgrade(Request{Retry: true}))
				b.settle()
				b.expectAtRest(second.Commit)
				if len(b.record().Rejected) > 0 {
					t.Errorf("it has rejected %v", b.record().Rejected)
				}
			})
		})
	}
}

func TestKernelThatGRUBCannotLoadIsNamed(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		b.repo.add(worker)
		must(t, b.upgrade(Request{}))
		b.Write("proc/cmdline", "rw imgbuild.trial")
		must(t, bootcount.Write(b.Path("esp"), 0))
		b.settle()
		b.expectAtRest(b.first.Commit)
		expectError(t, b.upgrade(Request{}), "GRUB could not load its kernel")
	})
}

func TestNodeThatWasNotReadyNeedNotBe(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		second := b.repo.add(worker)
		b.health = Health{NotReady: "no CNI"}
		must(t, b.upgrade(Request{ReadyTimeout: time.Second}))
		b.settle()
		b.expectAtRest(second.Commit)
	})
}

func TestUnreachableClusterIsNoReasonToGoBack(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		second := b.repo.add(worker)
		must(t, b.upgrade(Request{ReadyTimeout: time.Second}))
		b.health = Health{}
		for range tries + 1 {
			if commit := b.boot(); commit != second.Commit {
				t.Fatalf("it went back: %q", b.said)
			}
			b.judge(20)
			b.health.NoNetwork = true // Once the boot counts as good, a cable may be pulled too.
		}
		must(t, b.upgrade(Request{})) // As a stick does that has stayed plugged in.
		if trial := b.record().Trial; trial == nil || b.rebooting {
			t.Fatalf("the trial is %+v, and it said %q", trial, b.said)
		}
		b.health = Health{NotReady: "no CNI"}
		b.settle()
		b.expectAtRest(b.first.Commit)
	})
}

func TestOnlyAnInstallEndsTheTrialOfANodeThatIsAlone(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		b.repo.add(worker)
		must(t, b.upgrade(Request{}))
		b.health = Health{}
		b.boot()
		b.judge(20)
		third := b.repo.add(worker)
		must(t, b.upgrade(Request{DownloadOnly: true}))
		if b.record().Trial == nil {
			t.Fatal("a download has ended the trial")
		}
		must(t, errors.Join(os.RemoveAll(b.repo.dir+"/deltas"), b.upgrade(Request{})))
		b.settle()
		b.expectAtRest(third.Commit)
		if b.drains != 1 {
			t.Errorf("it drained %d times, also without its cluster", b.drains)
		}
	})
}

func TestStickAtPowerOnIsHeldToWhatTheNodeBecomes(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		b.repo.add(worker)
		b.Write("proc/uptime", "20.5 7.0")
		b.health = Health{Joined: true}
		_, await, stop := b.follow(b.stick())
		nodetest.Eventually(t, "the wait", func() (waits bool) {
			b.with(func() { waits = strings.Contains(strings.Join(b.said, ""), "waits until the node is Ready") })
			return waits
		})
		b.with(func() { b.health = well })
		await(clusterstate.PhaseOnTrial, "")
		stop()
		if !b.record().Trial.Before.Ready {
			t.Error("the new release need not be Ready")
		}
	})
}

func TestControlPlaneMigratesOnlyOnceItCannotGoBack(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, imageOf(nodeconfig.ControlPlane, "1.33.4"))
		second := b.repo.add(imageOf(nodeconfig.ControlPlane, "1.34.3"))
		b.repo.add(imageOf(nodeconfig.ControlPlane, "1.35.0"))
		expectError(t, b.upgrade(Request{}), "cannot skip from Kubernetes 1.33 to 1.35")
		for _, blocker := range []*error{&b.skew, &b.quorum} {
			*blocker = errors.New("the cluster says no")
			expectError(t, b.upgrade(Request{Sequence: 2}), "the cluster says no")
			b.expectAtRest(b.first.Commit)
			if b.drains > 0 {
				t.Error("it drained for nothing")
			}
			*blocker = nil
		}
		must(t, b.upgrade(Request{Sequence: 2}))
		b.boot()
		for b.record().Trial != nil {
			if pods := PodImage(b.Root, b.image); pods.Kubernetes != "1.33.4" {
				t.Fatalf("on trial, the static pods are of %s", pods.Kubernetes)
			}
			b.judge(100)
		}
		if PodImage(b.Root, b.image).Kubernetes != "1.34.3" || bootcount.Read(b.Path("esp")) != bootcount.None {
			t.Fatal("the release is kept, and its pods are old or the counter is on")
		}
		b.health = Health{Fault: "all is broken", Crashing: true}
		b.settle()
		b.expectAtRest(second.Commit)
		expectError(t, b.upgrade(Request{Rollback: true}), "Kubernetes 1.34 may have stored data that 1.33 cannot read")

		// Its static pods never come up, and a stick still reaches it.
		b.repo.add(imageOf(nodeconfig.ControlPlane, "1.34.4"))
		_, await, _ := b.follow(b.stick())
		await(clusterstate.PhaseOnTrial, "")
	})
}

func TestControlPlaneGoesBackIfItsNewProgramsRefuseTheData(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, imageOf(nodeconfig.ControlPlane, "1.33.4"))
		b.repo.add(imageOf(nodeconfig.ControlPlane, "1.34.3"))
		b.preflight = Refuse(errors.New("etcd refuses its flags"))
		must(t, b.upgrade(Request{}))
		b.boot()
		start := time.Now()
		b.settle()
		b.expectAtRest(b.first.Commit)
		if rejected := b.record().Rejected; len(rejected) != 1 || rejected[0].Reason != "etcd refuses its flags" || time.Since(start) > DefaultReadyTimeout {
			t.Errorf("after %s it has rejected %+v", time.Since(start), rejected)
		}
	})
}

// follow runs the agent's part until stop is called.
func (b *box) follow(stick string) (f *Follower, await func(clusterstate.Phase, string), stop func()) {
	f = &Follower{Machine: b.machine(), Notice: func(string, error) {}, Tidy: func(context.Context) error { return nil },
		Sticks: func(_ context.Context, visit func(device, dir string)) {
			if stick != "" {
				visit("/dev/sdb1", stick)
			}
			stick = ""
		}}
	if b.image.Role == nodeconfig.ControlPlane {
		f.Migrated = func() bool { return false }
	}
	ctx, cancel := context.WithCancel(nodetest.Context(b.t))
	ended := make(chan struct{})
	go func() { f.Run(ctx); close(ended) }()
	stop = func() { cancel(); <-ended }
	b.t.Cleanup(stop)
	return f, func(phase clusterstate.Phase, problem string) {
		b.t.Helper()
		nodetest.Eventually(b.t, string(phase)+" "+problem, func() bool {
			text, _ := f.Report()
			report, err := clusterstate.Decode[clusterstate.NodeRelease](text)
			return err == nil && report.Phase == phase && strings.Contains(report.Problem, problem)
		})
	}, stop
}

func TestOrderGetsOneTryAndInstallsOnlyWhenTold(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		second := b.repo.add(worker)
		order := clusterstate.Order{Version: 1, Target: clusterstate.Target{Sequence: 2, Commit: second.Commit},
			Orders: clusterstate.Orders{ID: "a", URL: b.serve(), Retry: true, ReadyTimeout: time.Hour}}
		f, await, stop := b.follow("")
		f.Obey(clusterstate.Encode(order))
		await(clusterstate.PhaseDownloaded, "")
		b.expectAtRest(b.first.Commit)
		b.with(func() { b.quorum = errors.New("a peer is down") })
		order.Install = true
		f.Obey(clusterstate.Encode(order))
		await(clusterstate.PhaseDeploying, "a peer is down")
		b.with(func() { b.quorum = nil })
		await(clusterstate.PhaseOnTrial, "")
		stop()

		b.health = Health{Fault: "the kubelet is broken", Crashing: true}
		b.settle()
		f, await, stop = b.follow("")
		f.Obey(clusterstate.Encode(order))
		await(clusterstate.PhaseFailed, "release 2 was rolled back, as the kubelet is broken")
		stop()
		b.expectAtRest(b.first.Commit)

		_, await, _ = b.follow(b.stick())
		await(clusterstate.PhaseFailed, "the stick /dev/sdb1 is refused: release 2 was rolled back")
	})
}

func TestDownloadThatGoesOnAgainIsNoLongerStuck(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		second := b.repo.add(worker)
		var slow atomic.Bool
		server := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if slow.Load() {
				<-r.Context().Done()
			}
			http.Error(w, "", http.StatusBadGateway)
		})
		f, await, _ := b.follow("")
		f.Obey(clusterstate.Encode(clusterstate.Order{Version: 1, Target: clusterstate.Target{Sequence: 2, Commit: second.Commit},
			Orders: clusterstate.Orders{ID: "a", URL: server}}))
		await(clusterstate.PhaseDownloading, "answers 502")
		slow.Store(true)
		nodetest.Eventually(t, "the problem to go", func() bool {
			report, _ := f.Report()
			return !strings.Contains(report, "answers 502")
		})
	})
}

func TestOldImagesGoAlthoughTheOrderIsTakenBackMeanwhile(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		second := b.repo.add(worker)
		must(t, b.upgrade(Request{}))
		b.settle()
		f, cut := &Follower{Machine: b.machine(), Notice: func(string, error) {}}, errors.New("it was not called")
		f.Tidy = func(ctx context.Context) error {
			f.Obey("")
			cut = ctx.Err()
			return cut
		}
		f.Obey(clusterstate.Encode(clusterstate.Order{Version: 1, Orders: clusterstate.Orders{ID: "a"}, Target: clusterstate.Target{Commit: second.Commit}}))
		must(t, f.step(nodetest.Context(t)))
		must(t, cut)
	})
}

func TestStickUpgradesUnasked(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		second := b.repo.add(worker)
		_, await, stop := b.follow(b.stick())
		await(clusterstate.PhaseOnTrial, "")
		stop()
		if !b.cordoned {
			t.Error("it did not drain")
		}
		b.settle()
		b.expectAtRest(second.Commit)
	})
}

func (b *box) stick() string {
	stick := nodetest.NewMachine(b.t)
	must(b.t, os.CopyFS(stick.Path(release.StickDir), os.DirFS(b.repo.dir)))
	return stick.Root
}

func (b *box) serve() release.Source {
	return serve(b.t, http.FileServer(http.Dir(b.repo.dir)).ServeHTTP)
}

func serve(t *testing.T, handler http.HandlerFunc) release.Source {
	address := nodetest.NewHost() + ":80"
	nodetest.Serve(t, address, nil, handler)
	return release.Source("http://" + address)
}
