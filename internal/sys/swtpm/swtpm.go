// Package swtpm runs the software TPM of a virtual machine. It uses only Unix sockets.
package swtpm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/tpm"
	"imgbuild/internal/text/problem"
)

// Program is swtpm's name, and that of its Debian package.
const Program = "swtpm"

// TPM is the folder with a TPM's state. An empty one is a new TPM. Its path must be short enough for a socket.
type TPM string

// Socket is where QEMU finds the TPM that Start has started.
func (t TPM) Socket() string { return filepath.Join(string(t), "tpm.sock") }

// Process is a TPM that has power.
type Process struct{ cmd *exec.Cmd }

// Start returns once QEMU can connect.
func (t TPM) Start(ctx context.Context) (*Process, error) {
	return t.start(ctx, "--ctrl", "type=unixio,path="+t.Socket())
}

func (t TPM) start(ctx context.Context, args ...string) (*Process, error) {
	if err := fileio.Remove(t.Socket()); err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, Program, append([]string{"socket", "--tpm2", "--tpmstate", "dir=" + string(t)}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, problem.Errorf("cannot start the software TPM (%w)", err).WithRemedy("install the package %s", Program)
	}
	process := &Process{cmd}
	if err := backoff.Poll(ctx, time.Minute, func() error { return unix.Access(t.Socket(), unix.F_OK) }); err != nil {
		process.Stop()
		return nil, fmt.Errorf("%s does not start: %w", Program, err)
	}
	return process, nil
}

// Stop cuts the TPM's power.
func (p *Process) Stop() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait() // It says that it was killed.
}

// Opener starts the TPM for each use, without a machine.
func (t TPM) Opener(ctx context.Context) tpm.Opener {
	return func() (transport.TPMCloser, error) {
		process, err := t.start(ctx, "--server", "type=unixio,path="+t.Socket(), "--flags", "not-need-init,startup-clear")
		if err != nil {
			return nil, err
		}
		var conn net.Conn
		err = backoff.Poll(ctx, time.Minute, func() (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", t.Socket())
			return err
		})
		if err != nil {
			process.Stop()
			return nil, err
		}
		return connection{transport.FromReadWriter(conn), conn, process}, nil
	}
}

type connection struct {
	transport.TPM
	conn    net.Conn
	process *Process
}

func (c connection) Close() error {
	defer c.process.Stop()
	_, err := tpm2.Shutdown{ShutdownType: tpm2.TPMSUClear}.Execute(c)
	return errors.Join(err, c.conn.Close())
}

// Clear does what "Clear TPM" in a firmware's settings does: all that was sealed to the TPM is lost.
func (t TPM) Clear(ctx context.Context) error {
	device, err := t.Opener(ctx)()
	if err != nil {
		return err
	}
	_, err = tpm2.Clear{AuthHandle: tpm2.AuthHandle{Handle: tpm2.TPMRHPlatform, Auth: tpm2.PasswordAuth(nil)}}.Execute(device)
	return errors.Join(err, device.Close())
}
