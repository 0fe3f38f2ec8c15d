package cache

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"time"
)

const helloSHA256 = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824"

const hangVariable = "IMGBUILD_TEST_HANG_IN_FILL"

// TestMain doubles as a build that hangs half way through an entry, to be killed there.
func TestMain(m *testing.M) {
	if os.Getenv(hangVariable) == "" {
		os.Exit(m.Run())
	}
	c, err := Open()
	if err == nil {
		_, err = c.LastingEntry(context.Background(), "tree", KeyOf(1), func(dir string) error {
			if err := fillReadOnly(dir); err != nil {
				return err
			}
			fmt.Println(dir)
			_, _ = io.Copy(io.Discard, os.Stdin)
			return errors.New("nobody killed me")
		})
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCache(t *testing.T) *Cache {
	t.Helper()
	home := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", home)
	t.Cleanup(func() { must(t, removeTree(home)) })
	return openAgain(t)
}

func openAgain(t *testing.T) *Cache {
	t.Helper()
	c, err := Open()
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func fillReadOnly(dir string) error {
	usr := filepath.Join(dir, "usr")
	return errors.Join(os.Mkdir(usr, 0o755), os.WriteFile(filepath.Join(usr, "file"), []byte("x"), 0), os.Chmod(usr, 0o555), os.Chmod(dir, 0o555))
}

func assertNoLeftovers(t *testing.T, c *Cache) {
	t.Helper()
	if left, err := os.ReadDir(c.work.Path()); err != nil || len(left) > 0 {
		t.Errorf("the work folder holds %v (%v)", left, err)
	}
}

func TestBlobIsStoredUnderItsDigest(t *testing.T) {
	c := newCache(t)
	if digest, err := c.PutBlob(strings.NewReader("hello"), ""); err != nil || digest != helloSHA256 {
		t.Fatalf("PutBlob = %s, %v", digest, err)
	}
	path, _ := openAgain(t).Blob(helloSHA256)
	if data, err := os.ReadFile(path); string(data) != "hello" {
		t.Errorf("the blob holds %q (%v)", data, err)
	}
	if _, ok := c.Blob("../blobs/" + helloSHA256); ok {
		t.Error("a path passed for a digest")
	}
}

func TestWrongOrBrokenContentIsNotStored(t *testing.T) {
	c := newCache(t)
	_, err := c.PutBlob(strings.NewReader("other"), helloSHA256)
	if _, ok := errors.AsType[*MismatchError](err); !ok {
		t.Errorf("other content gave %v", err)
	}
	if _, err := c.PutBlob(io.MultiReader(strings.NewReader("hello"), iotest.ErrReader(io.ErrUnexpectedEOF)), ""); err == nil {
		t.Error("a broken download was accepted")
	}
	if stored, _ := os.ReadDir(c.path(blobsDir)); len(stored) > 0 {
		t.Errorf("stored %v", stored)
	}
	assertNoLeftovers(t, c)
}

func TestEditedBlobIsAMissUntilStoredAgain(t *testing.T) {
	c := newCache(t)
	_, err := c.PutBlob(strings.NewReader("hello"), "")
	must(t, err)
	path, _ := c.Blob(helloSHA256)
	must(t, errors.Join(os.Chmod(path, 0o644), os.WriteFile(path, []byte("jello"), 0)))
	if _, ok := c.Blob(helloSHA256); ok {
		t.Fatal("the edited blob was served")
	}
	_, err = c.PutBlob(strings.NewReader("hello"), helloSHA256)
	must(t, err)
	if data, _ := os.ReadFile(path); string(data) != "hello" {
		t.Errorf("the blob holds %q", data)
	}
}

func TestConcurrentBuildsFillAnEntryOnce(t *testing.T) {
	newCache(t)
	var fills atomic.Int32
	var builds sync.WaitGroup
	for range 8 {
		c := openAgain(t)
		builds.Go(func() {
			dir, err := c.LastingEntry(t.Context(), "tree", KeyOf(1), func(dir string) error {
				fills.Add(1)
				return fillReadOnly(dir)
			})
			if err != nil || !exists(filepath.Join(dir, "usr/file")) {
				t.Errorf("Entry = %s, %v", dir, err)
			}
		})
	}
	builds.Wait()
	if fills.Load() != 1 {
		t.Errorf("filled %d times", fills.Load())
	}
}

func TestWaitingForAnEntryCanBeCancelled(t *testing.T) {
	first, second := newCache(t), openAgain(t)
	_, err := first.LastingEntry(t.Context(), "tree", KeyOf(1), func(string) error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*lockPollInterval)
		defer cancel()
		if _, err := second.LastingEntry(ctx, "tree", KeyOf(1), fillReadOnly); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the waiting build got %v", err)
		}
		_, err := second.LastingEntry(t.Context(), "tree", KeyOf(2), fillReadOnly)
		return err
	})
	must(t, err)
}

func TestFailedOrInterruptedFillLeavesNothing(t *testing.T) {
	c := newCache(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	_, err := c.LastingEntry(ctx, "tree", KeyOf(1), func(dir string) error { return errors.Join(fillReadOnly(dir), syscall.ENOSPC) })
	if !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("a full disk gave %v", err)
	}
	_, err = c.LastingEntry(ctx, "tree", KeyOf(1), func(dir string) error {
		interrupt()
		return fillReadOnly(dir)
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("an interruption gave %v", err)
	}
	if _, ok := c.Lookup("tree", KeyOf(1)); ok {
		t.Error("the entry exists")
	}
	assertNoLeftovers(t, c)
}

func TestKilledBuildIsSweptAndALiveOneIsNot(t *testing.T) {
	newCache(t)
	build := exec.CommandContext(t.Context(), os.Args[0])
	build.Env = append(os.Environ(), hangVariable+"=1")
	_, err := build.StdinPipe()
	must(t, err)
	output, err := build.StdoutPipe()
	must(t, err)
	must(t, build.Start())
	line, err := bufio.NewReader(output).ReadString('\n')
	must(t, err)
	halfMade := strings.TrimSpace(line)

	openAgain(t)
	if !exists(halfMade) {
		t.Error("the folder of a running build was swept")
	}
	must(t, build.Process.Kill())
	_ = build.Wait()
	c := openAgain(t)
	if exists(halfMade) {
		t.Error("the folder of a dead build was not swept")
	}
	filled := false
	_, err = c.LastingEntry(t.Context(), "tree", KeyOf(1), func(string) error { filled = true; return nil })
	if err != nil || !filled {
		t.Errorf("the next build: filled %v, error %v", filled, err)
	}
}

func TestRemoveDropsOneEntry(t *testing.T) {
	c := newCache(t)
	for key := range 2 {
		_, err := c.LastingEntry(t.Context(), "tree", KeyOf(key), fillReadOnly)
		must(t, err)
	}
	must(t, errors.Join(c.Remove("tree", KeyOf(0)), c.Remove("tree", KeyOf(0))))
	_, first := c.Lookup("tree", KeyOf(0))
	_, second := c.Lookup("tree", KeyOf(1))
	if first || !second {
		t.Errorf("removed entry found: %v; other entry found: %v", first, second)
	}
	assertNoLeftovers(t, c)
}

func TestDigestIsRememberedUntilTheFileChanges(t *testing.T) {
	c := newCache(t)
	path := filepath.Join(t.TempDir(), "program")
	must(t, os.WriteFile(path, []byte("hello"), 0o644))
	state, err := stateOf(path)
	must(t, err)
	written, memo := time.Unix(0, state.Changed), c.path(digestsDir, string(KeyOf(state)))

	if digest, _ := c.digestAt(path, written); digest != helloSHA256 || exists(memo) {
		t.Fatalf("a fresh file: digest %s, remembered %v", digest, exists(memo))
	}
	if digest, _ := c.digestAt(path, written.Add(time.Hour)); digest != helloSHA256 || !exists(memo) {
		t.Fatalf("a settled file: digest %s, remembered %v", digest, exists(memo))
	}
	marker := strings.Repeat("0", 64)
	must(t, os.WriteFile(memo, []byte(marker), 0o644))
	if digest, _ := c.Digest(path); digest != marker {
		t.Error("an unchanged file was read again")
	}
	must(t, os.WriteFile(path, []byte("hello!"), 0o644))
	if digest, err := c.Digest(path); err != nil || digest == marker || digest == helloSHA256 {
		t.Errorf("a changed file gave %s, %v", digest, err)
	}
}

func TestBlobHasItsDigestWhileAnotherBuildUsesIt(t *testing.T) {
	c, other := newCache(t), openAgain(t)
	want, err := c.PutBlob(strings.NewReader(strings.Repeat("x", 8<<20)), "")
	must(t, err)
	path, _ := c.Blob(want)
	ctx, stop := context.WithCancel(t.Context())
	var using sync.WaitGroup
	defer using.Wait()
	defer stop()
	using.Go(func() {
		for ctx.Err() == nil {
			other.Blob(want)
		}
	})
	for range 20 {
		if digest, err := c.Digest(path); err != nil || digest != want {
			t.Fatalf("Digest = %s, %v", digest, err)
		}
	}
}

func TestPruneGoesByLastUse(t *testing.T) {
	c := newCache(t)
	longAgo := time.Now().Add(-48 * time.Hour)
	var entries, blobs []string
	for i, content := range []string{"hello", "unused"} {
		dir, err := c.LastingEntry(t.Context(), "tree", KeyOf(i), fillReadOnly)
		must(t, err)
		digest, err := c.PutBlob(strings.NewReader(content), "")
		must(t, err)
		blob, _ := c.Blob(digest)
		must(t, os.Chtimes(c.path(locksDir, "tree", string(KeyOf(i))), longAgo, longAgo))
		must(t, os.Chtimes(blob, longAgo, sealed))
		entries, blobs = append(entries, dir), append(blobs, blob)
	}
	c.Lookup("tree", KeyOf(0))
	c.Blob(helloSHA256)
	must(t, c.Close())

	removed, err := Prune(t.Context(), time.Now().Add(-24*time.Hour))
	must(t, err)
	if len(removed) != 2 || !exists(entries[0]) || !exists(blobs[0]) || exists(entries[1]) || exists(blobs[1]) {
		t.Errorf("removed %+v", removed)
	}
}

func TestCleanSparesARunningBuild(t *testing.T) {
	c := newCache(t)
	dir, err := c.LastingEntry(t.Context(), "tree", KeyOf(1), fillReadOnly)
	must(t, err)
	must(t, os.Mkdir(filepath.Join(c.Dir(), "v0"), 0o755))
	if _, err := Clean(t.Context()); !errors.Is(err, ErrInUse) || !exists(dir) {
		t.Fatalf("cleaning under a build gave %v", err)
	}
	must(t, c.Close())
	_, err = Clean(t.Context())
	must(t, err)
	if left, err := Measure(); err != nil || len(left) > 0 {
		t.Errorf("left %+v (%v)", left, err)
	}
}
