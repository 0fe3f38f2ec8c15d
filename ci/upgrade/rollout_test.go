//go:build integration

package upgrade

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/pkg/nodeconfig"
)

const timeout = 4 * time.Minute

// fleet is a real control plane in namespaces, and 500 simulated nodes on release 1: cp-1 to cp-3, and w001 to w497.
type fleet struct {
	*simulation
	lan          *testnet.Net
	api          *kube.Client
	controlPlane *nsnode.Node
	dir, url     string
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{lan: testnet.New(t), dir: need.Cluster(t, endpoint, "--pod-subnet=10.240.0.0/14")}
	f.lan.StartDHCP(t, testnet.DHCP{})
	settings, err := os.OpenFile(filepath.Join(f.dir, "cluster.toml"), os.O_APPEND|os.O_WRONLY, 0)
	must(t, err)
	// Simulated nodes send no heartbeat.
	_, err = settings.WriteString("\n[controller_manager.args]\nnode-monitor-grace-period = \"2h\"\n")
	must(t, errors.Join(err, settings.Close()))
	f.controlPlane = nsnode.Start(t, f.lan, nsnode.Build(t, "controlplane", "--cluster", f.dir, "--name", "real"), nsnode.Options{})
	for _, versions := range [][2]string{{"1.35.3", "3.0"}, {"1.35.4", "3.1"}, {"1.36.0", "3.1"}, {"1.37.0", "3.1"}} {
		need.Run(t, "release", "create", "--cluster", f.dir,
			smallBuild(t, nodeconfig.ControlPlane, "controlplane", versions[0], versions[1]), smallBuild(t, nodeconfig.Worker, "worker", versions[0], versions[1]))
	}
	f.url = f.lan.Serve(t, http.FileServer(http.Dir(filepath.Join(f.dir, "releases"))))
	index, err := release.Source(filepath.Join(f.dir, "releases")).Index(t.Context())
	must(t, err)
	f.api = kube.Open(t, f.lan, f.dir)
	f.api.WaitNode(t, "real", kube.Ready, func(node corev1.Node) error {
		_, err := clusterstate.Decode[clusterstate.NodeRelease](node.Annotations[clusterstate.ReleaseAnnotation])
		return err
	})
	f.simulation = newSimulation(t, f.lan, f.api.Kubeconfig, index)
	f.add(index.Releases[0], "cp-1", "cp-2", "cp-3")
	f.add(index.Releases[1], workers(1, 497)...)
	f.run()
	return f
}

func workers(first, last int) (names []string) {
	for i := first; i <= last; i++ {
		names = append(names, fmt.Sprintf("w%03d", i))
	}
	return names
}

func (f *fleet) command(t *testing.T, args ...string) *exec.Cmd {
	return f.lan.Command(t.Context(), need.Imgbuild(t), slices.Concat([]string{"upgrade"}, args, []string{"--cluster", f.dir})...)
}

func (f *fleet) apply(t *testing.T, flags ...string) *exec.Cmd {
	return f.command(t, append([]string{"apply", "--release=2", "--wave=100", "--yes"}, flags...)...)
}

type status struct {
	State, Reason string
	Done, Failed  int
	Turns         []clusterstate.Turn
}

func (f *fleet) waitStatus(t *testing.T, what string, holds func(status) bool) (s status) {
	t.Helper()
	need.Eventually(t, timeout, what, func() error {
		s = status{}
		text, err := f.command(t, "status", "--json").Output()
		if err = errors.Join(err, json.Unmarshal(text, &s)); err == nil && !holds(s) {
			time.Sleep(500 * time.Millisecond)
			return fmt.Errorf("it is %s (%s), with %d done and %d failed", s.State, s.Reason, s.Done, s.Failed)
		}
		return err
	})
	return s
}

// expectRebooted needs exactly those nodes to have rebooted since the last call, group after group.
func (f *fleet) expectRebooted(t *testing.T, groups ...[]string) {
	t.Helper()
	f.with(func() {
		rest := f.rebooted
		for _, group := range groups {
			if len(rest) < len(group) || !slices.Equal(slices.Sorted(slices.Values(rest[:len(group)])), group) {
				t.Fatalf("these rebooted: %v\nwant them in the groups %v", f.rebooted, groups)
			}
			rest = rest[len(group):]
		}
		if len(rest) > 0 {
			t.Fatalf("these rebooted too: %v", rest)
		}
		f.rebooted = nil
	})
}

// waitCordoned waits until just those nodes are, and none has an order.
func (f *fleet) waitCordoned(t *testing.T, want ...string) {
	t.Helper()
	need.Eventually(t, timeout, "the cordons", func() error {
		nodes, err := f.kube.Nodes().List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		var got []string
		for _, node := range nodes.Items {
			if node.Spec.Unschedulable || node.Annotations[clusterstate.OrderAnnotation] != "" {
				got = append(got, node.Name)
			}
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("they are on %v", got)
		}
		return nil
	})
}

// addNewerFields edits the rollout's record as a later release would. The function that it returns needs the fields to be there still.
func (f *fleet) addNewerFields(t *testing.T) (expectKept func()) {
	const path = "/api/v1/namespaces/" + clusterstate.Namespace + "/configmaps/" + clusterstate.RolloutName
	need.Eventually(t, f.api.Timeout, "an edit of the record", func() error {
		var stored corev1.ConfigMap
		must(t, f.api.Get(path, &stored))
		stored.Data[clusterstate.RecordKey] = strings.NewReplacer(
			`"maxFailures":`, `"newerInRollout":1,"maxFailures":`,
			`"name":"w001"`, `"name":"w001","newerInTurn":2`,
		).Replace(stored.Data[clusterstate.RecordKey])
		patch, err := json.Marshal(stored)
		must(t, err)
		return f.api.Patch(path, string(patch))
	})
	return func() {
		var stored corev1.ConfigMap
		must(t, f.api.Get(path, &stored))
		for _, field := range []string{`"newerInRollout":1`, `"newerInTurn":2`} {
			if !strings.Contains(stored.Data[clusterstate.RecordKey], field) {
				t.Errorf("the record has lost %s", field)
			}
		}
	}
}

func TestRolloutOf500Nodes(t *testing.T) {
	f := newFleet(t)
	step := func(name string, run func(*testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}
	const pods = "/api/v1/namespaces/default/pods"
	f.setPower("w400", false)
	must(t, f.api.Patch("/api/v1/nodes/w007", `{"spec":{"unschedulable":true}}`))

	step("the plan", func(t *testing.T) {
		plan := need.Output(t, f.command(t, "plan", "--release=2", "--wave=100"))
		for _, pattern := range []string{
			`(?m)^3 +cp-3 +controlplane +1 -> 2 +1.35.3 -> 1.35.4 +1 changed +\d\.\d kB$`, `(?m)^4 \(canary\) +w001 `, `(?m)^5 +w101 `, `(?m)^6 +w102 `,
			`(?m)^when back +w400 `, `openssl 3.0 -> 3.1`,
			`(?m)^1 +1.36.0 +- +imgbuild upgrade apply --release 3$`, `Left out: real: it has not booted from a disk`, `release 2: 500, with a download of \d{3} kB`,
		} {
			if !matches(pattern, plan) {
				t.Errorf("the plan lacks %s:\n%.800s\n...\n%s", pattern, plan, plan[len(plan)-600:])
			}
		}
		expectFailure(t, f.command(t, "plan"), "cp-1, cp-2, cp-3: a control plane cannot skip from Kubernetes 1.35 to 1.37")
		expectFailure(t, f.command(t, "plan", "--release=3", "--role=worker"), "the version skew policy forbids this")
		expectFailure(t, f.apply(t), "need the repository's --url")
		expectFailure(t, f.apply(t, "--url", f.url+"/elsewhere"), "has no releases.json")
	})

	step("control planes wait for each other, and a failed canary halts", func(t *testing.T) {
		f.setPower("cp-3", false)
		f.with(func() { f.broken = []string{"w001"} })
		need.Output(t, f.apply(t, "--url", f.url, "--no-wait"))
		f.waitStatus(t, "it to wait", func(s status) bool { return s.State == "waiting" && strings.Contains(s.Reason, "cp-3 is not Ready") })
		f.expectRebooted(t)
		f.setPower("cp-3", true)
		f.waitStatus(t, "the halt", func(s status) bool {
			return s.State == "halted" && strings.Contains(s.Reason, "the canary w001 failed")
		})
		f.expectRebooted(t, []string{"cp-1"}, []string{"cp-2"}, []string{"cp-3"}, []string{"w001"})
		f.waitCordoned(t, "w007")
		if f.mostClosed > 1 {
			t.Errorf("%d were cordoned at one time", f.mostClosed)
		}
		expectFailure(t, f.apply(t), "w001: release 2 was rolled back there, as its kubelet kept exiting")
	})

	step("failures in a wave halt the next", func(t *testing.T) {
		f.with(func() { f.broken = []string{"w050", "w150"} })
		expectFailure(t, f.apply(t, "--skip=w001", "--max-failures=2"), "is halted.*w150 failed, which makes 2: release 2 was rolled back")
		s := f.waitStatus(t, "the halt", func(s status) bool { return s.State == "halted" })
		// Of the second wave, those that had not been told to reboot are put back.
		var second []string
		for _, turn := range s.Turns[101:] {
			if turn.Step != clusterstate.StepPending {
				second = append(second, turn.Name)
			}
		}
		f.expectRebooted(t, []string{"w002"}, workers(3, 102), second)
		if second[len(second)-1] > "w202" {
			t.Errorf("the second wave was %v", second)
		}
		f.waitCordoned(t, "w007")
		f.with(func() { f.broken = nil })
	})

	step("a pod holds up its node, and an operator halts", func(t *testing.T) {
		var owner corev1.ServiceAccount
		must(t, f.api.Get("/api/v1/namespaces/default/serviceaccounts/default", &owner))
		spec := corev1.PodSpec{NodeName: "w001", TerminationGracePeriodSeconds: new(int64(0)), Containers: []corev1.Container{{Name: "c", Image: "none"}}}
		must(t, f.api.Create(pods, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "bare"}, Spec: spec}))
		must(t, f.api.Create(pods, corev1.Pod{Spec: spec, ObjectMeta: metav1.ObjectMeta{Name: "slow", Finalizers: []string{"example.test/hold"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ServiceAccount", Name: owner.Name, UID: owner.UID, Controller: new(true)}}}}))
		need.Output(t, f.apply(t, "--retry", "--no-wait"))
		f.waitStatus(t, "the drain", func(s status) bool { return s.Turns[0].Note == "the pod default/slow has yet to end" })
		expectFailure(t, f.command(t, "rollback", "--yes"), "upgrade to release 2 is under way")
		expectKept := f.addNewerFields(t)
		need.Output(t, f.command(t, "halt"))
		f.waitCordoned(t, "w007")
		expectKept()
		f.expectRebooted(t)
		must(t, f.api.Patch(pods+"/slow", `{"metadata":{"finalizers":null}}`))
	})

	step("it outlasts the command and a power cut, and a box that was off catches up", func(t *testing.T) {
		f.with(func() { f.held = []string{"w050"} })
		laptop := f.apply(t, "--retry")
		must(t, laptop.Start())
		f.waitStatus(t, "the first wave", func(s status) bool { return s.Done == 100 })
		must(t, laptop.Process.Kill())
		_ = laptop.Wait()
		f.controlPlane.PowerCut(t)
		f.controlPlane.PowerOn(t)
		f.with(func() { f.held = nil })
		s := f.waitStatus(t, "the rest", func(s status) bool { return s.State == "waiting" })
		waves := map[int][]string{}
		for _, turn := range s.Turns {
			waves[turn.Wave] = append(waves[turn.Wave], turn.Name)
		}
		if !slices.Equal(waves[0], []string{"w400"}) || len(waves[1]) != 1 || len(waves[2]) != 100 || len(waves[3]) != 100 || f.mostClosed > 100 {
			t.Fatalf("the waves were %v, with %d cordoned at one time", waves, f.mostClosed)
		}
		f.expectRebooted(t, waves[1], waves[2], waves[3], waves[4], waves[5])
		f.setPower("w400", true)
		f.waitStatus(t, "the last box", func(s status) bool { return s.State == "done" })
		f.expectRebooted(t, []string{"w400"})
		f.waitCordoned(t, "w007")
		must(t, f.api.Get(pods+"/bare", &corev1.Pod{}))
		if plan := need.Output(t, f.command(t, "plan", "--release=2")); !strings.Contains(plan, "Up to date: 500") {
			t.Errorf("the plan is now\n%.1000s", plan)
		}
	})

	step("a rollback takes workers first, and goes no further the second time", func(t *testing.T) {
		for _, groups := range [][][]string{{workers(1, 2), {"w003"}, {"cp-2"}}, nil} {
			need.Output(t, f.command(t, "rollback", "--yes", "--wave=2", "--node=cp-2,w001,w002,w003"))
			f.expectRebooted(t, groups...)
		}
	})
}
