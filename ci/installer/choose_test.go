//go:build integration

package installer

import (
	"testing"

	"imgbuild/boot/install"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/pkg/nodeconfig"
)

func TestWhatTheInstallerDoesWithEachDisk(t *testing.T) {
	var (
		blank        = blankDisk(t, 4)
		own          = diskWith(t, 5, system{nodeconfig.Worker, "this", true})
		ownUnbooted  = diskWith(t, 5, system{nodeconfig.Worker, "this", false})
		worker       = diskWith(t, 6, system{nodeconfig.Worker, "other", true})
		unbooted     = diskWith(t, 6, system{nodeconfig.Worker, "other", false})
		flashed      = diskWith(t, 6, system{nodeconfig.Worker, "", true})
		controlPlane = diskWith(t, 6, system{nodeconfig.ControlPlane, "other", true})
	)
	type disks = []blockdev.Disk
	plan := func(to string) install.Plan {
		return install.Plan{Install: nodeconfig.Install{To: to}, Installation: "this"}
	}
	plain, wiping, ordered := plan("any"), plan("any"), plan("any")
	wiping.Wipe, ordered.Replace = true, true

	for _, c := range []struct {
		name   string
		plan   install.Plan
		disks  disks
		want   blockdev.Disk
		action install.Action
	}{
		{"a blank disk is written", plain, disks{blank}, blank, install.WriteDisk},
		{"its own work is started", plain, disks{own}, own, install.StartFinished},
		{"its own work is started before the first boot", plain, disks{ownUnbooted}, ownUnbooted, install.StartFinished},
		{"wipe does not repeat", wiping, disks{own}, own, install.StartFinished},
		{"an order does not repeat", ordered, disks{own}, own, install.StartFinished},
		{"its own work is found on any disk", plan("smallest"), disks{blank, worker, own}, own, install.StartFinished},
		{"a worker that has run is started", plain, disks{worker}, worker, install.StartEarlier},
		{"a flashed worker that has run is started", plain, disks{flashed}, flashed, install.StartEarlier},
		{"a control plane that has run is started", plain, disks{controlPlane}, controlPlane, install.StartEarlier},
		{"a node that has got a second disk is started", plain, disks{blank, worker}, worker, install.StartEarlier},
		{"a system that has never run is replaced", plain, disks{unbooted}, unbooted, install.WriteDisk},
		{"wipe with a new image replaces", wiping, disks{worker}, worker, install.WriteDisk},
		{"an order replaces", ordered, disks{controlPlane}, controlPlane, install.WriteDisk},
		{"an old system on a disk that is not asked for stays", plan("size<5G"), disks{worker, blank}, blank, install.WriteDisk},
	} {
		t.Run(c.name, func(t *testing.T) {
			disk, action, err := c.plan.ChooseAmong(t.Context(), c.disks)
			if err != nil || disk.Name != c.want.Name || action != c.action {
				t.Errorf("got action %d on %s (%v), want %d on %s", action, disk.Name, err, c.action, c.want.Name)
			}
		})
	}
	if disk, _, err := plain.ChooseAmong(t.Context(), disks{worker, controlPlane}); err == nil {
		t.Errorf("of two systems that match, it took %s", disk.Name)
	}
}
