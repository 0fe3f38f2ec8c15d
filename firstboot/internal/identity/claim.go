package identity

import (
	"context"
	"fmt"
	"time"

	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
)

const (
	// interfaceTimeout is how long a known network interface may take to appear.
	interfaceTimeout = 20 * time.Second
	// rebootTimeout is how long the agent stands still for a reboot that it asked for.
	rebootTimeout = 10 * time.Minute
)

// ClaimDisk runs before anything that would act under the identity on the disk.
func (n *Node) ClaimDisk(ctx context.Context) error {
	machine := hardware.ReadID(n.Root)
	for start := time.Now(); time.Since(start) < interfaceTimeout && machine.UUID == "" && !n.State.Machine.SameMachine(machine); {
		if !backoff.Sleep(ctx, time.Second) {
			return ctx.Err()
		}
		machine = hardware.ReadID(n.Root)
	}
	moved, err := Claim(n.Root, n.State, machine)
	if err != nil {
		return err
	}
	if n.IsClone() {
		former := n.State.SetAside[len(n.State.SetAside)-1]
		n.Report.Notice("copied disk",
			fmt.Errorf("it was %s on other hardware, so that identity is set aside (*%s) and this machine asks to join under a new name; "+
				"if only the mainboard was changed, run 'imgbuild-firstboot restore-identity'", former.Name, former.Suffix))
	}
	if moved {
		n.Report.Set(status.Starting, "rebooting once, since the machine ID and the host keys have changed")
		if err := n.Host.Reboot(ctx); err != nil {
			n.Report.Notice("reboot", problem.Errorf("%w", err).WithRemedy("reboot the machine, which still runs with the old machine ID"))
		} else {
			backoff.Sleep(ctx, rebootTimeout)
		}
	}
	// A joined node runs without the key, so a fault here does not stop it.
	if n.Sealed == nil { // A TPM is slow, and is asked when the key is needed.
		_, err = fileKey(n.Root)
		n.Report.Notice("device key", err)
	}
	return nil
}
