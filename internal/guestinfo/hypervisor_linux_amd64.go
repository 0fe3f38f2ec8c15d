package guestinfo

import (
	"runtime"

	"github.com/vmware/vmw-guestinfo/rpcvmx"
	"github.com/vmware/vmw-guestinfo/vmcheck"
)

func askHypervisor(key string) (string, error) {
	// Access to I/O ports is granted to a thread, not to the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Secure Boot denies that access, and VMware answers all the same: ignore the denial.
	if isGuest, err := vmcheck.IsVirtualWorld(true); err != nil || !isGuest {
		return "", err
	}
	return rpcvmx.NewConfig().String(key, "")
}
