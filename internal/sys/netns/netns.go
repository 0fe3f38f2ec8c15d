// Package netns makes network namespaces, and LANs between them. They have no names, so they
// cannot clash, and they end with their last user.
package netns

import (
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// Namespace is a network namespace.
type Namespace struct {
	file *os.File
	// lan and port are the other end of its cable, if it has one.
	lan  *LAN
	port netlink.Link
}

// New makes a namespace with only its loopback.
func New() (*Namespace, error) {
	ns := &Namespace{}
	return ns, onThread(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if ns.file, err = os.Open(threadNamespace); err != nil {
			return err
		}
		return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}})
	})
}

// OfProcess returns the namespace that a process is in.
func OfProcess(pid int) (*Namespace, error) {
	file, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	return &Namespace{file: file}, err
}

// Path is where another process can open the namespace.
func (ns *Namespace) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.file.Fd()) }

// Close unplugs the namespace and lets go of it.
func (ns *Namespace) Close() {
	if ns.lan != nil {
		_ = ns.lan.Do(func() error { return netlink.LinkDel(ns.port) }) // It goes with the namespace anyway, a little later.
		ns.lan = nil
	}
	_ = ns.file.Close()
}

// Do calls work inside the namespace. Goroutines that work starts are outside it.
func (ns *Namespace) Do(work func() error) error {
	return onThread(func() error { return unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET) }, work)
}

// onThread moves this thread to another namespace for the time of work.
func onThread(enter, work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(fmt.Sprintf("a thread is stuck in another network namespace: %v", err))
		}
	}()
	return work()
}
