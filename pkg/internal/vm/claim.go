package vm

import (
	"errors"
	"net"
	"syscall"

	"imgbuild/internal/text/problem"
)

// Claim keeps other commands on this host from changing the owner's machines. It is a socket
// without a file, so it ends with its process and leaves nothing behind.
func (o Owner) Claim() (release func(), err error) {
	listener, err := net.Listen("unix", "@"+o.String())
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, problem.Errorf("another imgbuild is changing the %s %s", o.Kind, o.Name).WithRemedy("wait for it, or stop it")
	} else if err != nil {
		return nil, err
	}
	return func() { _ = listener.Close() }, nil
}
