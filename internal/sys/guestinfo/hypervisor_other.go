//go:build !(linux && amd64)

package guestinfo

// The channel to the host is an x86 I/O port, so elsewhere every key is unset.
func askHypervisor(string) (string, error) { return "", nil }

func tellHypervisor(string, string) error { return nil }
