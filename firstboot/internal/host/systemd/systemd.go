// Package systemd starts and stops units, over D-Bus or else systemd's private socket.
package systemd

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
)

// jobTimeout only guards against a lost reply. A job may wait long behind containerd's.
const jobTimeout = 5 * time.Minute

// Manager is the system's service manager. It connects for each call, so a restart of
// D-Bus does not matter.
type Manager struct{}

// Start starts a unit unless it is running.
func (Manager) Start(ctx context.Context, unit string) error {
	return runJob(ctx, "start", unit, (*dbus.Conn).StartUnitContext)
}

// Restart starts a unit, stopping it first if it is running.
func (Manager) Restart(ctx context.Context, unit string) error {
	return runJob(ctx, "restart", unit, (*dbus.Conn).RestartUnitContext)
}

// Stop stops a unit.
func (Manager) Stop(ctx context.Context, unit string) error {
	return runJob(ctx, "stop", unit, (*dbus.Conn).StopUnitContext)
}

// ActiveState returns "active" for a running unit, "inactive" for a stopped one, and
// "activating" for one that has exited and waits to be started again.
func (Manager) ActiveState(ctx context.Context, unit string) (state string, err error) {
	err = connected(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		property, err := conn.GetUnitPropertyContext(ctx, unit, "ActiveState")
		if err == nil {
			state, _ = property.Value.Value().(string)
		}
		return err
	})
	return state, err
}

// Restarts returns how often a service has been started again after an exit, since it was
// last started by hand.
func (Manager) Restarts(ctx context.Context, unit string) (count uint32, err error) {
	err = connected(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		property, err := conn.GetServicePropertyContext(ctx, unit, "NRestarts")
		if err == nil {
			count, _ = property.Value.Value().(uint32)
		}
		return err
	})
	return count, err
}

// Reboot begins an orderly reboot, unless one has begun. It goes through logind, which waits while the kubelet
// stops its pods. If logind does not answer, systemctl reboots without it.
func (Manager) Reboot(ctx context.Context) error { return shutDown(ctx, "reboot", false) }

// RebootKeepingPods begins an orderly reboot that the kubelet does not hear of. systemd stops the containers,
// and the pods start again with the node. After Reboot they have ended for good.
func (Manager) RebootKeepingPods(ctx context.Context) error { return shutDown(ctx, "reboot", true) }

// PowerOff is one of those two for a machine that stays off.
func (Manager) PowerOff(ctx context.Context, keepPods bool) error {
	return shutDown(ctx, "poweroff", keepPods)
}

func shutDown(ctx context.Context, verb string, keepPods bool) error {
	switch {
	case isShuttingDown(ctx):
		return nil // The kubelet is stopping its pods, and must not be cut short.
	case !keepPods:
		return command.Run(ctx, "systemctl", verb, "--check-inhibitors=no")
	}
	return connected(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		_, err := conn.StartUnitContext(ctx, verb+".target", "replace-irreversibly", nil)
		return err
	})
}

func isShuttingDown(ctx context.Context) bool {
	pending, _ := command.Output(exec.CommandContext(ctx, "busctl", "get-property",
		"org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager", "PreparingForShutdown"))
	return strings.TrimSpace(pending) == "b true"
}

type queueJob func(conn *dbus.Conn, ctx context.Context, unit, mode string, result chan<- string) (int, error)

func runJob(ctx context.Context, verb, unit string, queue queueJob) error {
	err := connected(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		results := make(chan string, 1)
		if _, err := queue(conn, ctx, unit, "replace", results); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case result := <-results:
			if result != "done" {
				return fmt.Errorf("the job ended as %q", result)
			}
			return nil
		}
	})
	if err != nil {
		return problem.Errorf("cannot %s %s (%w)", verb, unit, err).WithRemedy("see 'journalctl -u %s'", unit)
	}
	return nil
}

func connected(ctx context.Context, use func(context.Context, *dbus.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	conn, err := dbus.NewWithContext(ctx)
	if err != nil {
		return fmt.Errorf("cannot reach systemd: %w", err)
	}
	defer conn.Close()
	return use(ctx, conn)
}

// The units that several parts of the agent name.
const (
	AgentUnit      = "imgbuild-firstboot.service"
	ContainerdUnit = "containerd.service"
)
