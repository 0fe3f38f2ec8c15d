package upgrade

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/api/release"
	"imgbuild/internal/osimage/bootcount"
	"imgbuild/pkg/nodeconfig"
)

var worker = imageOf(nodeconfig.Worker, "1.33.4")

func expectError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Fatalf("got %v, want an error with %q", err, phrase)
	}
}

func TestUpgradeKeepsEditsAndPrunes(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		old, next := worker, worker
		old.KernelArgs, next.KernelArgs = []string{"both", "old=1"}, []string{"both", "new=1"}
		b := newBox(t, old)
		b.Write(b.own("etc/mine"), "edit")
		second := b.repo.add(next)
		must(t, b.upgrade(Request{}))
		if !b.rebooting || !b.cordoned || bootcount.Read(b.Path("esp")) != tries {
			t.Fatalf("rebooting %t, cordoned %t, tries %d", b.rebooting, b.cordoned, bootcount.Read(b.Path("esp")))
		}
		b.settle()
		b.expectAtRest(second.Commit)
		args, err := b.machine().system().KernelArgs(0)
		if want := []string{"from.ignition", "both", "new=1"}; err != nil || !slices.Equal(args, want) {
			t.Errorf("the kernel arguments are %q (%v), want %q", args, err, want)
		}

		third := b.repo.add(next)
		must(t, b.upgrade(Request{}))
		b.settle()
		b.expectAtRest(third.Commit)
		if _, err := b.machine().system().CommitObject(b.first.Commit); err == nil || len(b.menu()) != 2 || b.Has(downloadDir) {
			t.Errorf("release 1 or a download is still there, with the menu %q", b.menu())
		}

		b.Write(b.own("etc/later"), "edit")
		must(t, b.upgrade(Request{Rollback: true}))
		b.settle()
		b.expectAtRest(second.Commit)
		if got := b.Read(b.own("etc/mine")) + b.Read(b.own("etc/later")) + b.Read(b.own("etc/default")); got != "editedit2" {
			t.Errorf("/etc has %q", got)
		}
		expectError(t, b.upgrade(Request{Rollback: true}), "no release before release 2")
		_, err = b.machine().fetch(nodetest.Context(t), release.Source(b.repo.dir), wish{})
		expectError(t, err, "release 3 was rolled back, as an operator asked for that")
	})
}

func TestAPodWithoutAControllerOutlastsAnUpgradeAndItsRollback(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		b.barePod = true
		second := b.repo.add(worker)
		must(t, b.upgrade(Request{}))
		b.settle()
		b.expectAtRest(second.Commit)
		must(t, b.machine().Do(nodetest.Context(t), Request{Rollback: true}))
		b.settle()
		if !b.barePod || strings.HasPrefix(b.booted, second.Commit) {
			t.Errorf("the pod runs: %t, and the node has booted %s", b.barePod, b.booted)
		}
	})
}

// A child has a copy of each descriptor from its fork until its exec.
func TestTheLockEndsAlthoughItsDescriptorHasACopy(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		m := newBox(t, worker).machine()
		must(t, m.locked(nodetest.Context(t), func(*situation) error {
			descriptors, _ := filepath.Glob("/proc/self/fd/*")
			for _, name := range descriptors {
				if target, _ := os.Readlink(name); target == m.path(lockPath) {
					number, _ := strconv.Atoi(filepath.Base(name))
					copied, err := unix.FcntlInt(uintptr(number), unix.F_DUPFD_CLOEXEC, 0)
					t.Cleanup(func() { _ = unix.Close(copied) })
					return err
				}
			}
			return errors.New("the lock is not open")
		}))
		must(t, m.locked(nodetest.Context(t), func(*situation) error { return nil }))
	})
}

func TestRefusalsChangeNothing(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		second, third := b.repo.add(worker), b.repo.add(worker)
		must(t, b.upgrade(Request{Sequence: 2}))
		b.settle()
		_, stranger, _ := ed25519.GenerateKey(nil)
		deltaPath := filepath.Join(b.repo.dir, release.DeltaPath(second.Commit, third.Commit))
		delta, err := os.ReadFile(deltaPath)
		must(t, err)
		signed := func(change func(*release.Release)) func() {
			return func() {
				changed := third
				change(&changed)
				b.repo.publish(b.repo.sign(changed))
			}
		}
		stored := func(change func(*release.Signed)) func() {
			return func() {
				changed := b.repo.sign(third)
				change(&changed)
				b.repo.publish(changed)
			}
		}
		for phrase, damage := range map[string]func(){
			"is not signed":                 stored(func(s *release.Signed) { s.Signature = nil }),
			"which this node was not given": stored(func(s *release.Signed) { *s, _ = release.Sign(third, stranger) }),
			"changed since it was signed": stored(func(s *release.Signed) {
				s.Statement = []byte(strings.Replace(string(s.Statement), `"sequence":3`, `"sequence":4`, 1))
			}),
			"for the role controlplane":       signed(func(r *release.Release) { r.Role = nodeconfig.ControlPlane }),
			"is of the blueprint other":       signed(func(r *release.Release) { r.Name = "other" }),
			"and this node is amd64":          signed(func(r *release.Release) { r.Arch = "arm64" }),
			"release 2 is no newer than":      signed(func(r *release.Release) { r.Sequence = 2 }),
			"release 1 is no newer than":      func() { b.repo.publish(b.repo.index.Releases[0]) },
			"lacks its signature":             signed(func(r *release.Release) { r.CommitSignature = second.CommitSignature }),
			"which is not what was signed":    signed(func(r *release.Release) { r.Kubernetes = "1.33.5" }),
			"in /boot, which has":             signed(func(r *release.Release) { r.BootSize = 1 << 60 }),
			"in /ostree, which has":           signed(func(r *release.Release) { r.Deltas, r.Whole.Room = nil, 1<<60 }),
			"is cut short, at":                func() { must(t, os.WriteFile(deltaPath, delta[:len(delta)/2], 0o644)) },
			"not the one that was signed":     func() { must(t, os.WriteFile(deltaPath, make([]byte, len(delta)), 0o644)) },
			"missing or cut short":            func() { must(t, os.Remove(deltaPath)) },
			"releases.json is damaged or cut": func() { must(t, os.Truncate(filepath.Join(b.repo.dir, release.IndexFile), 500)) },
		} {
			b.repo.publish(b.repo.index.Releases...)
			must(t, errors.Join(os.WriteFile(deltaPath, delta, 0o644), os.RemoveAll(b.Path(downloadDir))))
			damage()
			err := b.upgrade(Request{})
			if _, refused := errors.AsType[Refusal](err); !refused || !strings.Contains(err.Error(), phrase) || b.rebooting || b.record().Fetched != "" {
				t.Errorf("got %v, want a refusal with %q", err, phrase)
			}
			b.expectAtRest(second.Commit)
		}
	})
}

func TestImageKnowsAnOlderReleaseByItsIndexOrItsDate(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		older := worker
		older.Created = lockDate.Add(-time.Hour)
		second := b.repo.add(older)
		b.repo.publish(b.repo.sign(second))
		expectError(t, b.upgrade(Request{}), "older than this node's")
		// Once it has seen its own commit as release 3, no index that hides that takes it back.
		second.Created, b.first.Sequence = lockDate, 3
		b.repo.publish(b.repo.sign(second), b.repo.sign(b.first))
		must(t, b.upgrade(Request{}))
		b.repo.publish(b.repo.sign(second))
		expectError(t, b.upgrade(Request{}), "release 2 is no newer than release 3")
	})
}

func TestDownloadResumes(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		second := b.repo.add(worker)
		delta, err := os.ReadFile(filepath.Join(b.repo.dir, release.DeltaPath(b.first.Commit, second.Commit)))
		must(t, err)
		asked := make(chan string, 10)
		server := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "superblock") {
				asked <- r.Header.Get("Range")
				if len(asked) == 1 {
					w.Header().Set("Content-Length", fmt.Sprint(len(delta)))
					_, _ = w.Write(delta[:300])
					return
				}
			}
			http.FileServer(http.Dir(b.repo.dir)).ServeHTTP(w, r)
		})
		request := Request{Source: server, DownloadOnly: true}
		expectError(t, b.upgrade(request), "broke off")
		// A power cut may leave a part that is damaged. That costs one more download.
		b.Write(filepath.Join(downloadDir, second.Deltas[0].SHA256), strings.Repeat("\x00", 300))
		must(t, b.upgrade(request))
		must(t, b.upgrade(request))
		if got := fmt.Sprintf("%q", []string{<-asked, <-asked, <-asked}); got != `["" "bytes=300-" ""]` || len(asked) > 0 || b.rebooting {
			t.Errorf("it asked for the ranges %s and %d more", got, len(asked))
		}
	})
}

// The part is a sparse file that is larger than the disk, so only the rest can fit.
func TestAResumedDownloadNeedsRoomOnlyForItsRest(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		second := b.repo.add(worker)
		delta := &second.Deltas[0]
		delta.Download = 8 << 40
		b.repo.publish(b.repo.sign(second))
		expectError(t, b.upgrade(Request{}), "in /ostree, which has")

		part := filepath.Join(downloadDir, delta.SHA256)
		b.Write(part, "")
		must(t, os.Truncate(b.Path(part), delta.Download-100))
		expectError(t, b.upgrade(Request{}), "cut short")
	})
}

func TestWithoutADeltaTheObjectsAreFetched(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		b := newBox(t, worker)
		second := b.repo.add(worker)
		second.Deltas = nil
		b.repo.publish(b.repo.sign(second))
		stick := t.TempDir()
		must(t, os.Link(filepath.Join(b.repo.dir, release.IndexFile), filepath.Join(stick, release.IndexFile)))
		expectError(t, b.upgrade(Request{Source: release.Source(stick)}), "write the stick with --whole")
		must(t, b.upgrade(Request{}))
		b.settle()
		b.expectAtRest(second.Commit)
	})
}

// The power fails before each command in turn, of the install and then of the judge.
func TestPowerCutAtEveryCommand(t *testing.T) {
	for name, fault := range map[string]Health{"good": well, "bad": {Fault: "the kubelet is broken", Crashing: true}} {
		t.Run(name, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				b := newBox(t, worker)
				second := b.repo.add(worker)
				for fuse := 1; b.booted[:64] != second.Commit; fuse++ {
					b.fuse = fuse
					if err := b.upgrade(Request{}); err == nil || b.menu()[0] != b.booted {
						b.boot()
						continue
					}
					b.settle()
					b.expectAtRest(b.first.Commit)
					if len(b.record().Rejected) > 0 {
						t.Fatalf("a cut after %d commands has had the release rejected", fuse)
					}
				}
				want := second.Commit
				b.health = fault
				if fault.Crashing {
					want = b.first.Commit
				}
				for fuse := 1; b.record().Trial != nil || b.cordoned; fuse++ {
					b.fuse = fuse
					if fuse > 40 {
						t.Fatalf("it does not settle: %q", b.said)
					}
					b.judge(500)
					if left := bootcount.Read(b.Path("esp")); left == 0 && b.record().Trial != nil && b.record().Trial.Failure == "" {
						must(t, bootcount.Write(b.Path("esp"), tries)) // So many cuts would use up the tries.
					}
					b.boot()
				}
				b.expectAtRest(want)
				if (len(b.record().Rejected) == 1) != fault.Crashing {
					t.Errorf("it has rejected %v", b.record().Rejected)
				}
			})
		})
	}
}
