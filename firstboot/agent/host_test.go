package agent

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"imgbuild/firstboot/internal/controlplane"
	"imgbuild/firstboot/internal/diagnose/netcheck"
	"imgbuild/firstboot/internal/host/systemd"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/nodeconfig"
)

// A pool config with one of these words has the kubelet exit, or run and never be healthy.
const crashing, hanging = "crashing", "hanging"

// stalling is a pool config that stops the whole machine.
const stalling = "stalling"

const crashLog = `E1225 10:00:01.000000     812 run.go:72] "command failed" err="failed to validate kubelet configuration, error: invalid configuration: maxPods must not be a negative number, path: &TypeMeta{Kind:,APIVersion:,}"
E1225 10:00:02.000000     813 kubelet.go:3117] "Container runtime network not ready"
kubelet.service: Failed with result 'exit-code'.
`

func (n *testNode) crashes() bool { return strings.Contains(n.Read(kubelet.PoolPath), crashing) }

// serveHealth moves the kubelet's health port to one of the test's, as an owner's drop-in may.
func (n *testNode) serveHealth() {
	host := nodetest.NewHost()
	nodetest.Serve(n.t, host+":10248", nil, func(w http.ResponseWriter, _ *http.Request) {
		if strings.Contains(n.Read(kubelet.PoolPath), hanging) {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	n.Write("/etc/kubernetes/kubelet.conf.d/90-health.conf", "healthzBindAddress: "+host)
}

func (n *testNode) Restarts(ctx context.Context, _ string) (count uint32, _ error) {
	if n.Read(kubelet.PoolPath) == stalling {
		<-ctx.Done()
	}
	n.locked(func() {
		count = n.exits
		if n.crashes() {
			n.exits++
		}
	})
	return count, nil
}

func (n *testNode) Start(context.Context, string) error {
	n.locked(func() {
		if !n.running {
			n.running = true
			n.starts++
		}
	})
	return nil
}

func (n *testNode) Restart(_ context.Context, unit string) error {
	n.locked(func() {
		if unit == systemd.ContainerdUnit {
			n.containerdRestarts++
		} else {
			n.running, n.exits = true, 0
			n.starts++
		}
	})
	return nil
}

func (n *testNode) Stop(ctx context.Context, _ string) error {
	var stuck bool
	n.locked(func() { n.running, stuck = false, n.stuck })
	if stuck {
		<-ctx.Done()
	}
	return nil
}

func (n *testNode) ActiveState(_ context.Context, unit string) (state string, _ error) {
	n.locked(func() {
		state = "inactive"
		if n.running || unit == systemd.ContainerdUnit {
			state = "active"
		}
	})
	return state, nil
}

func (n *testNode) Reboot(context.Context) error {
	n.locked(func() { n.reboots++ })
	return nil
}

func (n *testNode) RebootKeepingPods(ctx context.Context) error { return n.Reboot(ctx) }

func (n *testNode) PowerOff(ctx context.Context, _ bool) error { return n.Reboot(ctx) }

func (*testNode) AbandonAddress(netip.Addr) error          { return nil }
func (*testNode) Reaches(context.Context, string) error    { return nil }
func (*testNode) Answers(context.Context, netip.Addr) bool { return false }
func (*testNode) Neighbours(netip.Prefix) []netip.Addr     { return nil }

func (n *testNode) SetHostname(name string) error {
	n.locked(func() { n.hostname = name })
	return nil
}

func (n *testNode) Addresses() (addresses []netip.Addr, _ error) {
	n.locked(func() { addresses = slices.Clone(n.addresses) })
	return addresses, nil
}

func (n *testNode) HoldAddress(_ context.Context, wanted, _ netip.Prefix) (release func() error, err error) {
	n.locked(func() {
		if wanted.Addr() == n.takenAddress {
			err = fmt.Errorf("another machine has %s", wanted.Addr())
		} else {
			n.addresses = append(n.addresses, wanted.Addr())
		}
	})
	return func() error {
		n.locked(func() {
			n.addresses = slices.DeleteFunc(n.addresses, func(own netip.Addr) bool { return own == wanted.Addr() })
		})
		return nil
	}, err
}

func (n *testNode) Guestinfo(string) (string, error) { return n.guestURL, nil }

func (n *testNode) Run(ctx context.Context, program string, args ...string) (output string, err error) {
	switch program {
	case "ctr":
		if slices.Contains(args, "tasks") {
			return n.runTaskCommand(args), nil
		}
		n.locked(func() {
			err = n.importFailure
			if slices.Contains(args, "import") {
				n.imports++
			}
			if n.imports > 0 {
				output = "pause type " + pauseDigest + " 1MiB linux io.cri-containerd.pinned=pinned,imgbuild/imported=" + pauseDigest
			}
		})
	case "update-ca-certificates":
		n.locked(func() { n.storeUpdates++ })
	case "journalctl":
		if n.crashes() {
			return crashLog, nil
		}
		n.locked(func() { output = n.journal })
	default:
		return n.Machine.Run(ctx, program, args...)
	}
	return output, err
}

var testRanges = nodeconfig.Cluster{ServiceSubnet: "10.96.0.0/12", DNSDomain: "cluster.local"}

func (n *testNode) EnsureControlPlane(ctx context.Context, options controlplane.Options) error {
	if err := options.Clock.Check(); err != nil {
		return err
	}
	if err := options.Kubelet.Configure(options.Name, clusterspec.Spec{Cluster: testRanges}); err != nil {
		return err
	}
	n.locked(func() { n.ensured++ })
	if !n.Has(kubelet.KubeconfigPath) {
		n.Write(kubelet.ManifestDir+"/etcd.yaml", "kind: Pod")
		n.Write(kubelet.CurrentCertPath, n.clusters[0].Issue("system:node:"+options.Name))
		n.Write(kubelet.KubeconfigPath, n.clusters[0].Kubeconfig(""))
	}
	return options.Kubelet.Start(ctx)
}

func (n *testNode) FeedWatchdog() { n.locked(func() { n.feedings++ }) }

func (n *testNode) Now() (now time.Time) {
	n.locked(func() { now = time.Now().Round(0).Add(n.ahead) })
	return now
}

func (n *testNode) SetClock(to time.Time) error {
	n.locked(func() { n.ahead = time.Until(to) })
	return nil
}

func (n *testNode) ClockFromNTP() (synchronised bool) {
	n.locked(func() { synchronised = n.fromNTP })
	return synchronised
}

func (n *testNode) CheckNetwork(context.Context, netcheck.Target) (result netcheck.Result) {
	n.locked(func() { result = n.walk; result.Ahead = n.ahead })
	return result
}

func (n *testNode) LimitMTU(_ netip.Addr, mtu int) (changed bool, _ error) {
	n.locked(func() { changed, n.mtuLimit = n.mtuLimit != mtu, mtu })
	return changed, nil
}

func (n *testNode) OwnAddresses() []netip.Addr { return []netip.Addr{netip.MustParseAddr("192.0.2.7")} }
