package debian

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/progress"
)

// Archive is Debian's package archive, reached through the host's apt with a state of its
// own. It reads the signed index when first needed.
type Archive struct {
	Cache    *cache.Cache
	Progress *progress.Display
	Arch     string

	mutex sync.Mutex
	dir   string
	// sibling is the archive of the other architecture, once it is needed.
	sibling *Archive
}

func (a *Archive) other() *Archive {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.sibling == nil {
		a.sibling = &Archive{Cache: a.Cache, Progress: a.Progress, Arch: cpuarch.Other(a.Arch)}
	}
	return a.sibling
}

// hostCommand makes a command that ends with all its children when ctx does.
func hostCommand(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

func (a *Archive) apt(ctx context.Context, dir, program string, args ...string) (string, error) {
	cmd := hostCommand(ctx, program, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Env, "APT_CONFIG="+filepath.Join(a.dir, "apt.conf"))
	return command.Output(cmd)
}

// versions returns the versions that the archive has of each name, the newest first.
func (a *Archive) versions(ctx context.Context, names []string) (map[string][]string, error) {
	table, err := a.apt(ctx, a.dir, "apt-cache", append([]string{"madison", "--"}, names...)...)
	versions := map[string][]string{}
	for line := range strings.Lines(table) {
		if columns := strings.Split(line, "|"); len(columns) == 3 {
			name := strings.TrimSpace(columns[0])
			versions[name] = append(versions[name], strings.TrimSpace(columns[1]))
		}
	}
	return versions, err
}

// Download brings the packages that the cache lacks into it. They may be of both architectures.
func (a *Archive) Download(ctx context.Context, packages []lock.Package) error {
	var own, foreign []lock.Package
	for _, pkg := range packages {
		if pkg.Arch == cpuarch.Other(a.Arch) {
			foreign = append(foreign, pkg)
		} else {
			own = append(own, pkg)
		}
	}
	if err := a.download(ctx, own); err != nil {
		return err
	}
	return a.other().download(ctx, foreign)
}

// download is Download for the archive's own architecture.
func (a *Archive) download(ctx context.Context, packages []lock.Package) error {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	var names, requests []string
	var size int64
	missing := map[string]lock.Package{}
	for _, pkg := range packages {
		_, cached := a.Cache.Blob(pkg.SHA256)
		if _, listed := missing[pkg.SHA256]; !cached && !listed {
			missing[pkg.SHA256] = pkg
			names, requests, size = append(names, pkg.Name), append(requests, pkg.Name+"="+pkg.Version), size+pkg.Size
		}
	}
	if len(missing) == 0 {
		return nil
	}
	if err := a.open(ctx); err != nil {
		return err
	}
	served, err := a.versions(ctx, names)
	if err != nil {
		return err
	}
	if gone := matching(missing, func(pkg lock.Package) bool { return !slices.Contains(served[pkg.Name], pkg.Version) }); gone != "" {
		return problem.Errorf("the mirror no longer has the locked %s", gone).
			WithRemedy("run 'imgbuild lock --update' with the same --blueprint and --lock, or 'imgbuild cache import' an export that has it")
	}
	dir, remove, err := a.Cache.Scratch()
	if err != nil {
		return err
	}
	defer remove()
	step := fmt.Sprintf("Downloading %d packages (%d MB)", len(missing), size/1e6)
	err = a.Progress.Measured(step, func() float64 { return float64(folderSize(dir)) / float64(size) }, func() error {
		_, err := a.apt(ctx, dir, "apt-get", append([]string{"download", "--quiet", "--"}, requests...)...)
		// What did arrive is kept for the next try.
		return errors.Join(err, a.store(dir))
	})
	if err != nil {
		return err
	}
	if changed := matching(missing, func(pkg lock.Package) bool { _, ok := a.Cache.Blob(pkg.SHA256); return !ok }); changed != "" {
		return problem.Errorf("the mirror's %s differs from the lock's digest", changed).WithRemedy("if you trust the mirror, run 'imgbuild lock --update'")
	}
	return nil
}

func (a *Archive) store(dir string) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range files {
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		_, err = a.Cache.PutBlob(file, "")
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// matching lists the packages for which test holds, for a message.
func matching(packages map[string]lock.Package, test func(lock.Package) bool) string {
	var found []string
	for _, pkg := range packages {
		if test(pkg) {
			found = append(found, pkg.Name+" "+pkg.Version)
		}
	}
	slices.Sort(found)
	return strings.Join(found, ", ")
}

func folderSize(dir string) (size int64) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
	}
	return size
}

// archiveKeyring holds the only keys that may sign the index. The host's apt trusts other vendors too.
var archiveKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

var errNoKey = problem.New("this machine has no key for Debian 13's archive",
	"install debian-archive-keyring (on Fedora: debian-keyring), version 2023.3 or later")

// CheckKeyring says whether the host has a key that signs Debian 13's index. Debian 12's
// signs it too.
func CheckKeyring() error {
	for _, release := range []string{suite, "bookworm"} {
		if keys, _ := filepath.Glob(filepath.Dir(archiveKeyring) + "/debian-archive-" + release + "-automatic.*"); len(keys) > 0 {
			return nil
		}
	}
	return errNoKey
}
