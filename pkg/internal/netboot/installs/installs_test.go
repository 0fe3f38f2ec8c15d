package installs

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/netbootapi"
	"imgbuild/pkg/nodeconfig"
)

// fleet has the control plane m0 and the workers m1, m2 and so on.
type fleet struct {
	*Rollout
	*testing.T
	path    string
	clock   time.Time
	rows    []Entry
	cluster map[string]Node
	tickets map[int]string
}

func name(i int) string { return fmt.Sprint("m", i) }

func hardware(i int) clusterspec.Hardware {
	return clusterspec.Hardware{MACs: []string{fmt.Sprintf("52:54:00:00:%02x:%02x", i>>8, i&255)}}
}

func newFleet(t *testing.T, workers int, limits Limits) *fleet {
	f := &fleet{T: t, clock: time.Now(), cluster: map[string]Node{}, tickets: map[int]string{}}
	for i := range workers + 1 {
		entry := Entry{Install: nodeconfig.Install{To: "any"}}
		entry.Row = clusterspec.Row{Name: name(i), Role: nodeconfig.Worker, MAC: hardware(i).MACs[0]}
		f.rows = append(f.rows, entry)
	}
	f.rows[0].Role, f.rows[0].NeedsApproval = nodeconfig.ControlPlane, true
	limits.Timeout = time.Hour
	f.open(filepath.Join(t.TempDir(), "state"), limits)
	f.SetInventory(f.rows)
	return f
}

func (f *fleet) open(path string, limits Limits) {
	r, err := Open(path, limits, func(string) {})
	f.must(err)
	f.Cleanup(func() { _ = r.Close() })
	f.Rollout, f.path, r.now = r, path, func() time.Time { return f.clock }
}

// crash goes on from what is in the file now.
func (f *fleet) crash() {
	data, err := os.ReadFile(f.path)
	f.must(errors.Join(err, os.WriteFile(f.path+"+", data, 0o600)))
	f.open(f.path+"+", f.limits)
}

func (f *fleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// claim returns "go", or else the verdict and its message.
func (f *fleet) claim(i int, key string, hasSystem bool) string {
	f.clock = f.clock.Add(grantInterval)
	answer, grant := f.Claim(netbootapi.Claim{Hardware: hardware(i), Key: key, HasSystem: hasSystem}, f.rows[i].Role, "192.0.2.9")
	if grant == nil {
		return string(answer.Verdict) + ": " + answer.Message
	}
	f.tickets[i] = grant.Order.Ticket
	f.must(f.Deliver(grant, []byte("sealed"), "token-"+key))
	return "go"
}

func (f *fleet) wantClaim(i int, want string) {
	f.Helper()
	if got := f.claim(i, fmt.Sprint(f.clock), false); !strings.Contains(got, want) {
		f.Fatalf("%s is told %q, want %q", name(i), got, want)
	}
}

func (f *fleet) report(i int, progress netbootapi.Progress) {
	f.Helper()
	f.must(f.Report(netbootapi.Report{Name: name(i), Ticket: f.tickets[i], Progress: progress, Message: "no disk"}))
}

func (f *fleet) ready(i int) []string {
	f.cluster[name(i)] = Node{Ready: true, BootID: fmt.Sprint(f.clock)}
	return f.Observe(f.cluster, nil)
}

func (f *fleet) want(i int, stage Stage, bootsImage bool) {
	f.Helper()
	if got := f.records[name(i)]; got.Stage != stage {
		f.Fatalf("%s is %s (%s), want %s", name(i), got.Stage, got.Message, stage)
	}
	if got := f.Boot(Sighting{Hardware: hardware(i)}); (got.Role != "") != bootsImage {
		f.Fatalf("%s is sent to %+v", name(i), got)
	}
}

var roomy = Limits{Concurrency: 9, Wave: 9, MaxFailures: 9}

func TestAMachineIsInstalledOnceUntilTheOperatorSays(t *testing.T) {
	f := newFleet(t, 1, roomy)
	f.want(1, Expected, true)
	f.wantClaim(1, "API does not answer")
	f.Observe(f.cluster, nil)
	f.wantClaim(1, "go")
	if err := f.Report(netbootapi.Report{Name: name(1), Ticket: "guessed", Progress: netbootapi.Done}); !errors.Is(err, ErrNoTicket) {
		t.Errorf("an unknown machine's report: %v", err)
	}
	f.crash()
	f.report(1, netbootapi.Done)
	f.crash()
	f.want(1, Joining, false)
	f.wantClaim(1, "restart: m1 is installed")
	if spent := f.ready(1); len(spent) != 1 {
		t.Errorf("the spent tokens are %v", spent)
	}
	f.SetInventory(f.rows[:1])
	f.SetInventory(f.rows)
	f.want(1, Ready, false)

	first := f.records[name(1)].Installation
	f.must(f.Reinstall(name(1)))
	f.crash()
	f.Observe(f.cluster, nil)
	f.want(1, Expected, true)
	f.wantClaim(1, "go")
	f.report(1, netbootapi.Done)
	f.Observe(f.cluster, nil) // Its old Node is still Ready.
	f.want(1, Joining, false)
	f.ready(1)
	if f.records[name(1)].Installation == first {
		t.Error("it would find the old installation finished")
	}
	f.want(1, Ready, false)
}

func TestANodeThatCameAnotherWayIsNeverInstalled(t *testing.T) {
	f := newFleet(t, 1, roomy)
	if got := f.claim(0, "key", true); !strings.Contains(got, "is installed") {
		t.Errorf("a control plane with a system, and no API: %s", got)
	}
	f.ready(1)
	f.want(0, Joining, false)
	f.want(1, Ready, false)
}

func TestOnlyTheApprovedKeyGetsAControlPlanesConfig(t *testing.T) {
	f := newFleet(t, 0, roomy)
	f.claim(0, "real", false)
	f.claim(0, "forger", false)
	fingerprint := netbootapi.Fingerprint("real")
	for _, word := range []string{"m0", fingerprint[:14], hardware(0).MACs[0], netbootapi.Fingerprint("absent")} {
		if _, err := f.Approve(word); err == nil {
			t.Errorf("%q is enough", word)
		}
	}
	_, err := f.Approve(strings.ToUpper(strings.ReplaceAll(fingerprint, "-", " ")))
	f.must(err)
	f.crash()
	for _, step := range [][2]string{{"forger", "wait"}, {"real", "go"}, {"forger", "wait"}} {
		if got := f.claim(0, step[0], false); !strings.HasPrefix(got, step[1]) {
			t.Errorf("%s is told %q", step[0], got)
		}
	}
}

func TestWavesAndPauses(t *testing.T) {
	f := newFleet(t, 7, Limits{Concurrency: 2, Wave: 3, MaxFailures: 2})
	f.Observe(f.cluster, nil)
	f.wantClaim(1, "go")
	f.wantClaim(2, "go")
	f.wantClaim(3, "other machines are installing")
	f.wantClaim(2, "go") // after a power cut
	f.report(1, netbootapi.Done)
	f.wantClaim(3, "go")
	f.report(2, netbootapi.Failed)
	f.report(3, netbootapi.Done)
	f.ready(1)
	f.wantClaim(4, "wave 1 has yet to end")
	f.clock = f.clock.Add(2 * time.Hour)
	f.Observe(f.cluster, nil)
	f.must(f.Flush())
	f.crash()
	f.Observe(f.cluster, nil)
	f.want(3, Failed, false)
	f.wantClaim(4, "paused")
	f.ready(3)
	f.wantClaim(4, "go")
	f.report(4, netbootapi.Failed)
	f.wantClaim(5, "paused")
	for range maxTries - 1 {
		f.wantClaim(4, "go")
		f.report(4, netbootapi.Failed)
	}
	f.wantClaim(4, "m4 has failed: no disk")
	f.rows[4].Install.To = "bus=nvme"
	f.SetInventory(f.rows)
	f.wantClaim(4, "go")
	if excused, err := f.Resume(); excused != 2 || err != nil {
		t.Fatal(excused, err)
	}
	f.wantClaim(5, "go")
}

func TestAMachineThatIsOverdueStillShowsItsDiagnosis(t *testing.T) {
	f := newFleet(t, 1, roomy)
	f.Observe(f.cluster, nil)
	f.wantClaim(1, "go")
	f.report(1, netbootapi.Done)
	f.clock = f.clock.Add(2 * time.Hour)
	f.Observe(f.cluster, nil)
	for _, sentence := range []string{"containerd does not run", "there is no pod network"} {
		f.Observe(map[string]Node{name(1): {BootID: "first", Message: sentence}}, nil)
		if m := f.Status().Machines[1]; m.Stage != Failed || m.Message != "not Ready after 1h0m0s: "+sentence {
			t.Errorf("it is %s: %s", m.Stage, m.Message)
		}
	}
}

func TestADisklessWorkerComesBackDuringAPause(t *testing.T) {
	f := newFleet(t, 2, Limits{Concurrency: 1, Wave: 1, MaxFailures: 1})
	f.rows[1].Install.To = ""
	f.SetInventory(f.rows)
	f.Observe(f.cluster, nil)
	for round := range 2 * maxTries {
		f.wantClaim(1, "go")
		f.report(1, netbootapi.Done)
		f.Observe(f.cluster, nil)
		if f.records[name(1)].Stage != Joining {
			t.Fatal("its former self counts as Ready")
		}
		f.ready(1)
		if round == 0 {
			f.wantClaim(2, "go")
			f.report(2, netbootapi.Failed)
		}
		f.want(1, Ready, true)
	}
}

func TestLimitsHoldInAnyOrderOfEvents(t *testing.T) {
	limits := Limits{Concurrency: 3, Wave: 5, MaxFailures: 99}
	f, random := newFleet(t, 20, limits), rand.New(rand.NewPCG(1, 2))
	f.store.db.NoSync = true
	f.Observe(f.cluster, nil)
	for step := 0; f.Status().Stages[Ready] < 20; step++ {
		switch i := 1 + random.IntN(20); f.records[name(i)].Stage {
		case Installing:
			f.report(i, []netbootapi.Progress{netbootapi.Done, netbootapi.Done, netbootapi.Working, netbootapi.Failed}[random.IntN(4)])
		case Joining:
			f.ready(i)
		default:
			if got := f.claim(i, fmt.Sprint(step), false); got == "go" && f.cluster[name(i)].Ready {
				t.Fatalf("%s is installed twice", name(i))
			}
		}
		if count := f.count(); count.installing > limits.Concurrency || count.inWave > limits.Wave || step > 3000 {
			t.Fatalf("step %d: %+v", step, count)
		}
	}
	if f.wave != 4 {
		t.Errorf("it took %d waves", f.wave)
	}
}

func TestUnknownMachinesAreListedWithinBounds(t *testing.T) {
	f := newFleet(t, 1, roomy)
	for i := 2; i < maxUnknownMachines+50; i++ {
		if f.Boot(Sighting{Hardware: hardware(i), Model: "a\x1b[2J"}).Role != "" {
			t.Fatal("it boots an image")
		}
	}
	f.must(f.Flush())
	f.crash()
	if status := f.Status(); status.Unknown != maxUnknownMachines || status.Machines[2].Model != "a [2J" {
		t.Errorf("%d are listed, as %+v", status.Unknown, status.Machines[2])
	}
}

func TestALaterFormatIsRefused(t *testing.T) {
	f := newFleet(t, 0, roomy)
	f.must(errors.Join(f.store.write(row{metaBucket, versionKey, []byte("2")}), f.Close()))
	if _, err := Open(f.path, roomy, nil); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Error(err)
	}
}
