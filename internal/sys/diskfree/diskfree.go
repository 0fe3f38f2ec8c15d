// Package diskfree tells how much room a folder has.
package diskfree

import (
	"golang.org/x/sys/unix"

	"imgbuild/internal/text/problem"
)

// Bytes returns 0 for a folder that is missing. It leaves out the reserve for root.
func Bytes(folder string) int64 {
	var usage unix.Statfs_t
	if unix.Statfs(folder, &usage) != nil {
		return 0
	}
	return int64(usage.Bavail) * usage.Bsize
}

// Check fails unless a file of that size would leave three quarters of the room, which pods and etcd need more.
func Check(folder string, size int64) error {
	if free := Bytes(folder); size > free/4 {
		return problem.Errorf("%s has %d MiB free, which is too little for %d MiB more", folder, free>>20, size>>20+1).WithRemedy("free some room there")
	}
	return nil
}
