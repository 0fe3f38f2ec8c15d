// Package disk finds a file system that a node depends on and that is full.
package disk

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"imgbuild/internal/api/diagnosis"
)

// folders may each be a file system of their own. /var is first, as it usually holds the others.
var folders = []string{"/var", "/var/lib/etcd", "/var/lib/containerd", "/var/lib/kubelet", "/var/log"}

const (
	// minFreeBytes is the size of one file of etcd's log. A small file system needs minFreePercent.
	minFreeBytes   = 64 << 20
	minFreePercent = 5
	minFreeInodes  = 100
)

// Check names the first folder under root that is full, or returns the zero value.
func Check(root string) diagnosis.Diagnosis {
	for _, folder := range folders {
		var usage unix.Statfs_t
		if unix.Statfs(filepath.Join(root, folder), &usage) != nil {
			continue // A worker has no folder for etcd.
		}
		if found := checkUsage(folder, usage); found.Found() {
			return found
		}
	}
	return diagnosis.Diagnosis{}
}

func checkUsage(folder string, usage unix.Statfs_t) diagnosis.Diagnosis {
	size := usage.Blocks * uint64(usage.Bsize)
	switch {
	case freeBytes(usage) < min(minFreeBytes, size/100*minFreePercent):
		remedy := "delete what 'du -xh -d 3 " + folder + " | sort -h' shows to be large and not needed, or give the machine a larger disk"
		return diagnosis.New(diagnosis.DiskFull, remedy, "%s is full", folder)
	case usage.Files > 0 && usage.Ffree < minFreeInodes: // Some file systems do not count them.
		remedy := "delete files where 'du -x --inodes -d 3 " + folder + " | sort -n' shows many"
		return diagnosis.New(diagnosis.DiskFull, remedy, "%s is full, as it has no inodes left", folder)
	}
	return diagnosis.Diagnosis{}
}

// freeBytes leaves out the reserve for root, since most pods cannot use that.
func freeBytes(usage unix.Statfs_t) uint64 { return usage.Bavail * uint64(usage.Bsize) }
