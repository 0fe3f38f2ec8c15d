package guestinfo

import (
	"runtime"

	"github.com/vmware/vmw-guestinfo/rpcvmx"
	"github.com/vmware/vmw-guestinfo/vmcheck"
)

func askHypervisor(key string) (value string, err error) {
	err = onGuest(func() (err error) {
		value, err = rpcvmx.NewConfig().String(key, "")
		return err
	})
	return value, err
}

func tellHypervisor(key, value string) error {
	return onGuest(func() error { return rpcvmx.NewConfig().SetString(key, value) })
}

// onGuest calls work only under VMware.
func onGuest(work func() error) error {
	// Access to I/O ports is granted to a thread, not to the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Secure Boot denies that access, and VMware answers all the same: ignore the denial.
	if isGuest, err := vmcheck.IsVirtualWorld(true); err != nil || !isGuest {
		return err
	}
	return work()
}
