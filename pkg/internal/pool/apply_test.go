package pool

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/testutil/draintest"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/removal"
	"imgbuild/pkg/internal/pool/poolfile"
	"imgbuild/pkg/internal/vm"
)

// testSite is a provider whose machines are entries of a list. One that is started reports Ready at once.
type testSite struct {
	provider
	*draintest.Server
	pool     *Pool
	machines []vm.Machine
	// start takes the place of a start that works.
	start   func(*vm.Machine) error
	removed []string
}

// newSite has machines that are Ready, the oldest first.
func newSite(t *testing.T, count, replicas int) *testSite {
	s := &testSite{Server: draintest.Start(t)}
	api, err := client.ConnectDirectly(s.Kubeconfig(t))
	if err != nil {
		t.Fatal(err)
	}
	file := poolfile.Pool{Replicas: replicas, Timeouts: poolfile.Timeouts{Join: "20m", Unready: "5m", Drain: "5s"}}
	s.pool = &Pool{file: file, owner: vm.NewOwner("pool", "batch", t.TempDir()), api: api, provider: s, progress: io.Discard}
	for i := range count {
		name := s.pool.owner.NodePrefix() + strings.Repeat(string(rune('b'+i)), 5)
		created := time.Now().Add(time.Duration(i-100) * time.Hour)
		s.machines = append(s.machines, vm.Machine{Name: name, Created: created, Running: true})
		s.Nodes = append(s.Nodes, draintest.Node(name, corev1.ConditionTrue, metav1.NewTime(created)))
	}
	return s
}

// fail has a machine's Node silent for an hour.
func (s *testSite) fail(i int, running bool) string {
	name := s.machines[i].Name
	s.machines[i].Running = running
	s.Nodes[i] = draintest.Node(name, corev1.ConditionUnknown, metav1.NewTime(time.Now().Add(-time.Hour)))
	return name
}

func (s *testSite) apply(t *testing.T, options Options) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := s.pool.apply(ctx, recipe{}, options)
	return err
}

func (s *testSite) index(name string) int {
	return slices.IndexFunc(s.machines, func(m vm.Machine) bool { return m.Name == name })
}

func (s *testSite) Machines(context.Context) ([]vm.Machine, error) {
	return slices.Clone(s.machines), nil
}
func (s *testSite) Check(context.Context, []vm.Size) error { return nil }
func (s *testSite) Prune(context.Context, vm.Image) error  { return nil }
func (s *testSite) Adopt(context.Context) error            { return nil }

func (s *testSite) Start(_ context.Context, name string) error {
	i := s.index(name)
	if s.start != nil {
		return s.start(&s.machines[i])
	}
	s.machines[i].Running = true
	s.Nodes[i] = draintest.Node(name, corev1.ConditionTrue, metav1.NewTime(time.Now().Add(time.Second)))
	return nil
}

func (s *testSite) Remove(_ context.Context, name string) error {
	s.machines = slices.Delete(s.machines, s.index(name), s.index(name)+1)
	s.removed = append(s.removed, name)
	return nil
}

func (s *testSite) wantKept(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if err == nil || len(s.removed)+len(s.Evicted) > 0 {
		t.Fatalf("it removed %v and evicted %v (%v)", s.removed, s.Evicted, err)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q is not in: %v", phrase, err)
		}
	}
	if slices.ContainsFunc(s.Nodes, func(n corev1.Node) bool { return n.Spec.Unschedulable }) {
		t.Error("a node stays cordoned")
	}
}

func TestMachinesThatAreOffAreStarted(t *testing.T) {
	for _, off := range []int{1, 2, 4} {
		s := newSite(t, 4, 4)
		for i := range off {
			s.fail(i, false)
		}
		err := s.apply(t, Options{})
		if err != nil || len(s.removed) > 0 || slices.ContainsFunc(s.machines, func(m vm.Machine) bool { return !m.Running }) {
			t.Errorf("with %d off, it removed %v and left %+v (%v)", off, s.removed, s.machines, err)
		}
	}
}

func TestAMachineThatCannotRunIsKept(t *testing.T) {
	for phrase, start := range map[string]func(*vm.Machine) error{
		"in maintenance": func(*vm.Machine) error { return errors.New("its host is in maintenance") },
		"stops again":    func(*vm.Machine) error { return nil },
	} {
		s := newSite(t, 2, 2)
		name := s.fail(0, false)
		s.start = start
		s.wantKept(t, s.apply(t, Options{}), name, phrase, "--force")
	}
}

func TestAFailedMachineWithALocalVolumeIsKept(t *testing.T) {
	s := newSite(t, 3, 3)
	name := s.fail(0, true)
	s.Volumes = []corev1.PersistentVolume{draintest.Volume("orders", corev1.LabelHostname, name)}
	s.fail(1, false)
	for _, options := range []Options{{DryRun: true}, {}, {Force: true, Allow: removal.Allow{Pods: true}}} {
		s.wantKept(t, s.apply(t, options), name, "orders", "--delete-local-volumes")
	}
	if !s.machines[1].Running {
		t.Error("the other machine was not started")
	}
}

func TestScalingDownKeepsPodsWithoutAController(t *testing.T) {
	s := newSite(t, 2, 1)
	newest := s.machines[1].Name
	s.Pods = []corev1.Pod{draintest.Pod("web", newest, "ReplicaSet"), draintest.Pod("debug", newest, "")}
	s.wantKept(t, s.apply(t, Options{DryRun: true}), "default/debug", "--force")
	s.wantKept(t, s.apply(t, Options{}), "default/debug", "--force")
	if err := s.apply(t, Options{Allow: removal.Allow{Pods: true}}); err != nil || !slices.Equal(s.removed, []string{newest}) || len(s.Evicted) != 2 {
		t.Errorf("forced, it removed %v and evicted %v (%v)", s.removed, s.Evicted, err)
	}
}

func TestScalingDownLeavesReplacementsAlone(t *testing.T) {
	s := newSite(t, 2, 1)
	s.Recreate, s.Pods = true, []corev1.Pod{draintest.Pod("pinned", s.machines[1].Name, "ReplicaSet")}
	if err := s.apply(t, Options{}); err != nil || len(s.removed) != 1 || len(s.Evicted) != 1 {
		t.Errorf("it removed %v and evicted %v (%v)", s.removed, s.Evicted, err)
	}
}

func TestARolloutThatWouldLoseDataMakesNoMachine(t *testing.T) {
	s := newSite(t, 1, 1)
	s.machines[0].Revision = "old"
	s.Volumes = []corev1.PersistentVolume{draintest.Volume("orders", corev1.LabelHostname, s.machines[0].Name)}
	s.wantKept(t, s.apply(t, Options{}), "orders")
}

func TestAFailedMachineGoesOnceItsVolumesMay(t *testing.T) {
	s := newSite(t, 2, 1)
	name := s.fail(0, true)
	s.Volumes = []corev1.PersistentVolume{draintest.Volume("orders", corev1.LabelHostname, name)}
	s.wantKept(t, s.apply(t, Options{}), "orders")
	if err := s.apply(t, Options{Allow: removal.Allow{Volumes: true}}); err != nil || !slices.Equal(s.removed, []string{name}) {
		t.Errorf("it removed %v (%v)", s.removed, err)
	}
}

func (s *testSite) Destroy(context.Context) error {
	for _, m := range s.machines {
		s.removed = append(s.removed, m.Name)
	}
	s.machines = nil
	return nil
}

func TestDestroyChecksAndAsks(t *testing.T) {
	s := newSite(t, 1, 1)
	name := s.machines[0].Name
	s.Volumes = []corev1.PersistentVolume{draintest.Volume("orders", corev1.LabelHostname, name)}
	yes, no := func(string) error { return nil }, errors.New
	_, err := s.pool.Destroy(t.Context(), removal.Allow{}, yes)
	s.wantKept(t, err, "orders", "--delete-local-volumes")
	_, err = s.pool.Destroy(t.Context(), removal.Allow{Volumes: true}, no)
	s.wantKept(t, err, name, "deleted with their disks")
	if count, err := s.pool.Destroy(t.Context(), removal.Allow{Volumes: true}, yes); err != nil || count != 1 || len(s.Nodes) > 0 {
		t.Errorf("it removed %d machines and left %d Nodes (%v)", count, len(s.Nodes), err)
	}
}

// The cluster has been restored, or founded anew, and knows nothing of the machine's volumes.
func TestAMachineThatTheClusterHasForgottenIsKept(t *testing.T) {
	s := newSite(t, 1, 1)
	s.Nodes = nil
	s.wantKept(t, s.apply(t, Options{}), "no longer has its Node", "--delete-local-volumes")
}

func (s *testSite) MarkJoined(_ context.Context, name string) error {
	s.machines[s.index(name)].New = false
	return nil
}

func TestOnlyAMachineThatNeverJoinedGoesUnchecked(t *testing.T) {
	s := newSite(t, 2, 1)
	s.machines[0].New, s.machines[1].New = true, true
	s.Nodes = s.Nodes[:1]
	never := s.machines[1].Name
	if err := s.apply(t, Options{}); err != nil || !slices.Equal(s.removed, []string{never}) || s.machines[0].New {
		t.Errorf("it removed %v and left %+v (%v)", s.removed, s.machines, err)
	}
}
