package cli_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/command"
)

// checkout is one person's copy of the stage's cluster directory.
type checkout struct {
	*stage
	path string
}

func (s *stage) copyOf(dir string) checkout {
	c := checkout{s, filepath.Join(s.t.TempDir(), "lab")}
	s.must(os.CopyFS(c.path, os.DirFS(dir)))
	return c
}

// twoClones returns two checkouts with one commit in common.
func (s *stage) twoClones() (ann, bob checkout) {
	s.t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	ann = s.copyOf(s.dir)
	ann.git("init")
	ann.commit()
	return ann, s.copyOf(ann.path)
}

func (c checkout) git(args ...string) string {
	c.t.Helper()
	own := []string{"-C", c.path, "-c", "user.name=Test", "-c", "user.email=test@example.com"}
	output, err := command.Output(exec.CommandContext(c.t.Context(), "git", append(own, args...)...))
	c.must(err)
	return output
}

func (c checkout) commit() {
	c.git("add", "--all")
	c.git("commit", "--message", "Edit")
}

func (c checkout) pull(from checkout) { c.git("pull", "--rebase", "--autostash", from.path, "HEAD") }

func (c checkout) put(name, text string) {
	c.must(os.WriteFile(filepath.Join(c.path, name), []byte(text), 0o600))
}

func (c checkout) set(settings string) {
	initial, err := os.ReadFile(filepath.Join(c.dir, "cluster.toml"))
	c.must(err)
	c.put("cluster.toml", string(initial)+settings)
}

func (c checkout) setPassword(password string) {
	c.put("manifests/login.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: "+password+"}}")
}

func (c checkout) apply(wantCode int, flags ...string) string {
	c.t.Helper()
	return c.run(wantCode, append([]string{"cluster", "apply", "--no-wait", "--cluster", c.path}, flags...)...)
}

// wantRefused checks that nothing is pushed, and that the error has each phrase.
func (c checkout) wantRefused(phrases ...string) string {
	c.t.Helper()
	before := c.spec().Digest()
	c.apply(1, "--dry-run")
	_, refusal, _ := strings.Cut(c.apply(1, "--yes"), "nothing was pushed")
	for _, phrase := range append(phrases, "--force") {
		if !strings.Contains(refusal, phrase) {
			c.t.Errorf("the refusal lacks %q:\n%s", phrase, refusal)
		}
	}
	if c.spec().Digest() != before || strings.Contains(refusal, "hunter") {
		c.t.Errorf("something was pushed, or a Secret is shown:\n%s", refusal)
	}
	return refusal
}

func TestStaleCheckoutUndoesNothing(t *testing.T) {
	s := newStage(t)
	ann := s.copyOf(s.dir)
	ann.setPassword("hunter1")
	ann.put("inventory.csv", "name\nstolen\n")
	ann.apply(0)
	bob := s.copyOf(ann.path)

	ann.setPassword("hunter2")
	ann.apply(0)
	ann.set("[enrolment]\ninventory_only = true\n")
	ann.put("inventory.csv", "name\n")
	ann.apply(0)
	s.run(0, "cluster", "rotate-key", "--cluster", ann.path)

	bob.put("manifests/own.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: own}}")
	if refusal := bob.wantRefused("Secret login", "listed machines -> any machine", "row stolen"); strings.Contains(refusal, "own.yaml") {
		t.Errorf("the checkout's own edit undoes nothing:\n%s", refusal)
	}
	bob.apply(0, "--force", "--yes")
	if s.spec().InventoryOnly {
		t.Error("--force did not push")
	}
	ann.wantRefused("ConfigMap own")
}

func TestPullEditApply(t *testing.T) {
	for name, publish := range map[string]func(checkout){
		"apply, then commit": func(c checkout) { c.apply(0); c.commit() },
		"commit, then apply": func(c checkout) { c.commit(); c.apply(0) },
		"the commit is rewritten afterwards": func(c checkout) {
			c.commit()
			c.apply(0)
			c.git("commit", "--amend", "--message", "Better words")
		},
	} {
		t.Run(name, func(t *testing.T) {
			ann, bob := newStage(t).twoClones()
			for round := range 3 {
				ann.setPassword(fmt.Sprint("hunter", round%2))
				publish(ann)
				if status := ann.git("status", "--porcelain"); status != "" {
					t.Errorf("apply has left files for git:\n%s", status)
				}
				bob.wantRefused("Secret login")
				bob.pull(ann)
				ann, bob = bob, ann
			}
		})
	}
}

func TestAnOldCommitIsStaleEvenIfItOnceHadTheValue(t *testing.T) {
	ann, bob := newStage(t).twoClones()
	ann.put("inventory.csv", "name\nstolen\n")
	ann.commit()
	ann.apply(0)
	bob.pull(ann)
	ann.git("branch", "old")
	ann.git("revert", "--no-edit", "HEAD")
	ann.apply(0)
	bob.wantRefused("row stolen")
	ann.git("switch", "old")
	ann.wantRefused("row stolen")
}

func TestACheckoutThatGoesBackIsStale(t *testing.T) {
	for name, goBack := range map[string][2][]string{
		"detached, as in CI": {{"switch", "--detach"}, {"switch", "--detach", "HEAD~"}},
		"by a reset":         {{"status"}, {"reset", "--hard", "HEAD~"}},
	} {
		t.Run(name, func(t *testing.T) {
			ann, _ := newStage(t).twoClones()
			ann.git(goBack[0]...)
			for _, password := range []string{"hunter1", "hunter2"} {
				ann.setPassword(password)
				ann.commit()
				ann.apply(0)
			}
			ann.git(goBack[1]...)
			ann.wantRefused("Secret login")
		})
	}
}

func TestPullEditApplyThroughALink(t *testing.T) {
	s := newStage(t)
	s.t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	ann := s.copyOf(s.dir)
	s.must(os.Symlink("../../common.yaml", filepath.Join(ann.path, "manifests/login.yaml")))
	ann.setPassword("hunter1")
	ann.git("init", "..")
	ann.commit()
	bob := checkout{s, filepath.Join(s.copyOf(filepath.Dir(ann.path)).path, "lab")}
	ann.setPassword("hunter2")
	ann.commit()
	ann.apply(0)

	bob.wantRefused("Secret login")
	bob.git("pull", filepath.Dir(ann.path), "HEAD")
	bob.setPassword("hunter3")
	bob.apply(0)
}

func TestGitKeepsAManifestThatIsNamedSo(t *testing.T) {
	ann, _ := newStage(t).twoClones()
	ann.put("manifests/app.manifest.json", "{}")
	if status := ann.git("status", "--porcelain"); !strings.Contains(status, "app.manifest.json") {
		t.Errorf("git sees only %q", status)
	}
}

func TestEditsWithoutGitAndAfterARestore(t *testing.T) {
	s := newStage(t)
	ann, bob := s.copyOf(s.dir), s.copyOf(s.dir)
	ann.setPassword("hunter1")
	ann.apply(0)
	snapshot := *s.secret.DeepCopy()

	bob.setPassword("hunter1")
	bob.put("inventory.csv", "name\nbox\n")
	bob.apply(0)
	bob.setPassword("hunter2")
	bob.apply(0)

	s.secret = snapshot
	bob.apply(0)
	ann.wantRefused("Secret login", "row box")
}

func TestAClusterWithoutAHistoryTakesAnEdit(t *testing.T) {
	s := newStage(t)
	ann := s.copyOf(s.dir)
	ann.setPassword("hunter1")
	ann.apply(0)
	s.setSpec(s.spec()) // An earlier release stores the settings alone.
	bob := s.copyOf(s.dir)
	bob.setPassword("hunter2")
	bob.apply(0)
	ann.wantRefused("Secret login")
}

func TestACheckoutFromBeforeTheImageIsStale(t *testing.T) {
	s := newStage(t)
	ann, bob := s.twoClones()
	ann.set("[enrolment]\ninventory_only = true\n")
	ann.commit()
	seed := s.spec()
	seed.InventoryOnly = true
	hook := `{"apiVersion":"batch/v1","kind":"Job","metadata":{"name":"a","annotations":{"helm.sh/hook":"test"}}}`
	seed.Manifests = []clusterspec.Manifest{{File: "chart.yaml", Objects: []json.RawMessage{[]byte(hook)}}}
	s.setSpec(seed)
	s.secret.CreationTimestamp.Time = time.Now().Add(time.Minute)

	bob.setPassword("hunter1")
	if refusal := bob.wantRefused("listed machines -> any machine"); strings.Contains(refusal, "Secret login") {
		t.Errorf("the checkout's own edit undoes nothing:\n%s", refusal)
	}
	bob.pull(ann)
	bob.set("")
	bob.commit()
	bob.apply(0)
}

func TestDisruptiveEditsAsk(t *testing.T) {
	const tainted = "name,serial,taints\nw1,S1,repair:NoExecute\n"
	for phrase, edit := range map[string]func(checkout){
		"loses its network":   func(c checkout) { c.set("[network]\nplugin = \"none\"\n") },
		"kube-proxy":          func(c checkout) { c.set("[network]\nkube_proxy = false\n") },
		"evicts every pod on": func(c checkout) { c.put("inventory.csv", tainted) },
	} {
		s := newStage(t)
		s.setRecord("machine.w1", clusterstate.KindMachine, joinedWorker)
		c, before := s.copyOf(s.dir), s.spec().Digest()
		edit(c)
		c.apply(0, "--dry-run")
		said := c.apply(2)
		if !strings.Contains(said, phrase) || strings.Contains(said, "keep their network") || s.spec().Digest() != before {
			t.Errorf("it should have asked, with %q:\n%s", phrase, said)
		}
		c.apply(0, "--yes")
		c.apply(0)
	}
}

func TestEveryColumnOfARowIsCompared(t *testing.T) {
	s := newStage(t)
	s.setRecord("machine.w1", clusterstate.KindMachine, joinedWorker)
	cells := []string{"192.0.2.1", "192.0.2.53", "7", "eth0 eth1", "802.3ad", "largest", "a.bu"}
	const header = "name,serial,address,gateway,dns,vlan,bond,bond_mode,install_to,butane\nw1,S1,192.0.2.9/24,"
	s.write("a.bu", "variant: fcos\nversion: 1.5.0\n")
	s.write("b.bu", "variant: fcos\nversion: 1.5.0\n")
	s.write("inventory.csv", header+strings.Join(cells, ","))
	s.run(0, "cluster", "apply", "--no-wait")
	for i, cell := range []string{"192.0.2.2", "192.0.2.54", "8", "eth0 eth2", "active-backup", "none", "b.bu"} {
		cells[i] = cell
		s.write("inventory.csv", header+strings.Join(cells, ","))
		said := s.run(0, "cluster", "apply", "--no-wait")
		if !strings.Contains(said, "-> "+cell) || strings.Contains(said, "only when it is installed again") != (i >= 5) {
			t.Errorf("the edit to %s gives:\n%s", cell, said)
		}
	}
	s.says(0, "Nothing to change", "cluster apply --no-wait")
}

// An earlier release stored the rows without the columns that go into a machine's config.
func TestRowsOfAnEarlierReleaseAreUnchanged(t *testing.T) {
	s := newStage(t)
	spec := s.spec()
	s.must(json.Unmarshal([]byte(`{"inventory": [{"name": "w1", "role": "worker"}]}`), &spec))
	s.setSpec(spec)
	s.write("inventory.csv", "name\nw1\n")
	s.says(0, "Nothing to change", "cluster apply --no-wait")
	s.write("inventory.csv", "name,dns\nw1,192.0.2.53\n")
	s.says(0, "had no copy", "cluster apply --no-wait")
}

func TestRemovalsAreShownAndAsked(t *testing.T) {
	s := newStage(t)
	c := s.copyOf(s.dir)
	c.put("manifests/a.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}\n---\n{apiVersion: v1, kind: Service, metadata: {name: web}}")
	c.apply(0)
	c.put("manifests/a.yaml", "")
	if said := c.apply(2); !strings.Contains(said, "This deletes from the cluster: Service web.") || !strings.Contains(said, "--delete: namespace/shop") {
		t.Errorf("without --yes it says:\n%s", said)
	}
	s.members["cp-1"].status.HasAddOns = false
	if said := c.apply(1, "--yes"); !strings.Contains(said, "the release on cp-1 cannot delete") || len(s.spec().Manifests) != 1 {
		t.Errorf("to an earlier release it says:\n%s", said)
	}
	s.members["cp-1"].status.HasAddOns = true
	c.apply(0, "--yes", "--delete", "namespace/shop")
	if said := c.apply(0); fmt.Sprint(s.spec().Removals) != "[Namespace shop Service web]" || !strings.Contains(said, "Nothing to change") {
		t.Errorf("the removals are %v, and then it says:\n%s", s.spec().Removals, said)
	}
}
