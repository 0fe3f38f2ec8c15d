package nsnode

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const cgroupPrefix = "imgbuild-node-"

// newCgroup makes a cgroup v2 directory below this process's own. No controller is delegated
// to it, so a node is the same on a hybrid host, where v1 has them all.
func newCgroup() (string, error) {
	parent, err := ownCgroup()
	if err != nil {
		return "", err
	}
	removeOrphans(parent)
	path := filepath.Join(parent, fmt.Sprintf("%s%d-%s", cgroupPrefix, os.Getpid(), rand.Text()[:8]))
	return path, os.Mkdir(path, 0o755)
}

// Tidy removes what the machines of a killed program have left in the kernel.
func Tidy() {
	if parent, err := ownCgroup(); err == nil {
		removeOrphans(parent)
	}
}

func ownCgroup() (string, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	_, own, _ := strings.Cut("\n"+string(memberships), "\n0::")
	own, _, _ = strings.Cut(own, "\n")
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var stat unix.Statfs_t
		if unix.Statfs(mount, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC {
			return filepath.Join(mount, own), nil
		}
	}
	return "", errors.New("cgroup v2 is not mounted")
}

// removeOrphans removes the empty cgroups of programs that were killed.
func removeOrphans(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		var pid int
		if _, err := fmt.Sscanf(entry.Name(), cgroupPrefix+"%d-", &pid); err == nil && errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			_ = removeCgroup(filepath.Join(parent, entry.Name()))
		}
	}
}

// removeCgroup removes a tree of cgroups that have no processes.
func removeCgroup(root string) error {
	var dirs []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	})
	for _, dir := range slices.Backward(dirs) {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}
