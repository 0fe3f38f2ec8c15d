package agent

import (
	"context"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"imgbuild/firstboot/internal/controlplane"
	"imgbuild/firstboot/internal/systemd"
	"imgbuild/internal/command"
	"imgbuild/internal/guestinfo"
)

// host is all that the agent does to a machine other than through files and the network.
type host interface {
	Start(ctx context.Context, unit string) error
	Restart(ctx context.Context, unit string) error
	Stop(ctx context.Context, unit string) error
	ActiveState(ctx context.Context, unit string) (string, error)
	Reboot(ctx context.Context) error
	SetHostname(name string) error
	Run(ctx context.Context, program string, args ...string) (string, error)
	Guestinfo(key string) (string, error)
	EnsureControlPlane(ctx context.Context, options controlplane.Options) error
}

type realHost struct{ systemd.Manager }

func (realHost) SetHostname(name string) error { return unix.Sethostname([]byte(name)) }

func (realHost) Run(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = 5 * time.Second
	return command.Output(cmd)
}

func (realHost) Guestinfo(key string) (string, error) { return guestinfo.Get(key) }

func (realHost) EnsureControlPlane(ctx context.Context, options controlplane.Options) error {
	return controlplane.Ensure(ctx, options)
}
