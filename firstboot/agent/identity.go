package agent

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/text/problem"
)

const (
	agentUnit = "imgbuild-firstboot.service"
	// interfaceWait is how many ticks a known network interface may take to appear.
	interfaceWait = 20
	// rebootWait is how many ticks the agent stands still for a reboot that it asked for.
	rebootWait = 600
)

// claimDisk runs before anything that would act under the identity on the disk.
func (a *agent) claimDisk(ctx context.Context) error {
	machine := hardware.ReadID(a.root)
	for i := 0; i < interfaceWait && machine.UUID == "" && !a.state.Machine.SameMachine(machine); i++ {
		if !backoff.Sleep(ctx, a.tick) {
			return ctx.Err()
		}
		machine = hardware.ReadID(a.root)
	}
	moved, err := identity.Claim(a.root, a.state, machine)
	if err != nil {
		return err
	}
	if a.isClone() {
		former := a.state.SetAside[len(a.state.SetAside)-1]
		a.report.Notice("copied disk", fmt.Errorf("it was %s on other hardware, so that identity is set aside (*%s) and this machine asks to join under a new name; "+
			"if only the mainboard was changed, run 'imgbuild-firstboot restore-identity'", former.Name, former.Suffix))
	}
	if moved {
		a.report.Set(status.Starting, "rebooting once, since the machine ID and the host keys have changed")
		if err := a.host.Reboot(ctx); err != nil {
			a.report.Notice("reboot", problem.Errorf("%w", err).WithRemedy("reboot the machine, which still runs with the old machine ID"))
		} else {
			backoff.Sleep(ctx, rebootWait*a.tick)
		}
	}
	// A joined node runs without the key, so a fault here does not stop it.
	_, err = identity.DeviceKey(a.root)
	a.report.Notice("device key", err)
	return nil
}

func (a *agent) isClone() bool { return len(a.state.SetAside) > 0 }

// nameNode gives the machine a name from the start, although a stick may still change it.
func (a *agent) nameNode(context.Context) error {
	if certified, err := kubelet.LoadIdentity(a.root); err == nil {
		return a.setName(certified.Name, true)
	}
	if a.state.NameFixed {
		return a.setName(a.state.Name, true)
	}
	return a.setName(a.chooseName(), false)
}

func (a *agent) chooseName() string {
	return identity.ChooseName(a.root, a.state, a.config.Name, a.image.Role)
}

func (a *agent) setName(name string, fixed bool) error {
	a.state.Name, a.state.NameFixed = name, fixed
	if err := a.state.Save(a.root); err != nil {
		return err
	}
	a.report.Identify(name, "")
	if fixed {
		if _, err := nodefile.Keep(filepath.Join(a.root, identity.HostnamePath), []byte(name+"\n"), 0o644); err != nil {
			a.report.Notice(identity.HostnamePath, err)
		}
	}
	// The kubelet is told its name, so it can do without.
	a.report.Notice("host name", a.host.SetHostname(name))
	return nil
}

func restoreIdentity(ctx context.Context, root string, host host, out io.Writer) error {
	saved, err := state.Load(root)
	if err != nil {
		return err
	}
	if len(saved.SetAside) == 0 {
		return identity.ErrNothingSetAside
	}
	for _, unit := range []string{agentUnit, kubelet.Unit} {
		if err := host.Stop(ctx, unit); err != nil {
			return err
		}
	}
	// The agent may have written since.
	if saved, err = state.Load(root); err != nil {
		return err
	}
	if err := identity.Restore(root, saved, hardware.ReadID(root)); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "This machine is %s again. Make sure that no other machine runs under that name, then reboot.\n", saved.Name)
	return err
}
