package netboot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"imgbuild/internal/kube/label"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/netboot/installs"
	"imgbuild/pkg/nodeconfig"
)

// inventoryWatch takes each new inventory that is good.
type inventoryWatch struct {
	*server
	// taken and seen are the files' stamps when they were last read, and last looked at.
	taken, seen string
	// butane are the files that the rows name.
	butane []string
}

// start refuses a bad inventory, unless an earlier run has left a good one.
func (w *inventoryWatch) start() error {
	earlier := w.fleet.Entries()
	w.taken = w.stamp()
	err := w.reload()
	if err != nil && earlier != nil {
		var machines []inventory.Machine
		for _, entry := range earlier {
			machines = append(machines, entry.Machine)
		}
		w.take(machines) // The flags and the images may be others now.
		w.keep(err)
		return nil
	}
	return err
}

// look waits until the files have rested for one turn, as an editor may be half way through.
func (w *inventoryWatch) look() {
	stamp := w.stamp()
	if stamp == w.seen && stamp != w.taken {
		w.taken = stamp
		if err := w.reload(); err != nil {
			w.keep(err)
		}
	}
	w.seen = stamp
}

func (w *inventoryWatch) keep(cause error) {
	w.fleet.KeepInventory(cause)
	w.say("The last good inventory stays in use: " + cause.Error())
}

func (w *inventoryWatch) stamp() (stamp string) {
	for _, path := range append(inventory.Find(w.cluster.Dir()), w.butane...) {
		if info, err := os.Stat(path); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			stamp += fmt.Sprintln(path, stat.Ino, stat.Size, stat.Ctim)
		}
	}
	return stamp
}

func (w *inventoryWatch) reload() error {
	file, err := w.cluster.Inventory()
	if err == nil && file.Path == "" {
		err = problem.Errorf("%s has no %s, which says what each machine boots", w.cluster.Dir(), inventory.CSVName).WithRemedy("write one")
	}
	if err != nil {
		return err
	}
	machines, checked := file.Machines(), map[string]bool{}
	var errs []error
	w.butane = nil
	for _, m := range machines {
		for _, name := range m.Butane {
			if path := filepath.Join(w.cluster.Dir(), name); !checked[path] {
				_, err := ignition.Read(ignition.Debian, path)
				checked[path], w.butane, errs = true, append(w.butane, path), append(errs, err)
			}
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	w.take(machines)
	return nil
}

func (w *inventoryWatch) take(machines []inventory.Machine) {
	entries, installs, diskless, withSecrets := make([]installs.Entry, len(machines)), 0, 0, 0
	holdsSecret := w.secretFinder()
	for i, m := range machines {
		entries[i] = w.entry(m)
		if !entries[i].NeedsApproval && !w.options.TrustLAN && holdsSecret(m) {
			entries[i].NeedsApproval = true
			withSecrets++
		}
		switch {
		case entries[i].Blocker != "":
		case entries[i].Install.To != "":
			installs++
		default:
			diskless++
		}
	}
	w.fleet.SetInventory(entries)
	w.fixLeases(entries)
	w.say(fmt.Sprintf("The inventory has %d machines: %d to install, %d to run live for want of a disk selector, %d that cannot be served.",
		len(entries), installs, diskless, len(entries)-installs-diskless))
	if withSecrets > 0 {
		w.say(fmt.Sprintf("%d workers need 'imgbuild nodes approve', as their configs hold secrets and anyone can claim a MAC. "+
			"If you trust everything on this LAN, give --trust-lan.", withSecrets))
	}
}

// secretFinder returns a function that says whether a machine's configs hold a secret. It reads each file once.
func (s *server) secretFinder() func(inventory.Machine) bool {
	inAll := s.site.HoldsSecret()
	inFile := map[string]bool{}
	return func(m inventory.Machine) bool {
		return inAll || slices.ContainsFunc(m.Butane, func(name string) bool {
			if _, known := inFile[name]; !known {
				// A file that cannot be read goes into no config.
				config, err := ignition.Read(ignition.Debian, filepath.Join(s.cluster.Dir(), name))
				inFile[name] = err == nil && config.HoldsSecret()
			}
			return inFile[name]
		})
	}
}

func (s *server) entry(m inventory.Machine) installs.Entry {
	entry := installs.Entry{Machine: m, NeedsApproval: m.Role == nodeconfig.ControlPlane}
	for key := range m.Labels {
		// A token for one name vouches for its holder, which a MAC alone must not earn.
		entry.NeedsApproval = entry.NeedsApproval || label.NeedsVouching(key)
	}
	served := s.images.ofRole(m.Role)
	if len(served) > 0 {
		entry.Install = s.site.InstallFor(m, served[0].node.Install)
	}
	switch {
	case !m.IsKnownAtBoot():
		entry.Blocker = "its row has no MAC and no serial number to know it by: add one"
	case len(served) == 0:
		entry.Blocker = fmt.Sprintf("%s has no %s image: build one with --format=pxe, and start the server again", s.options.Images, m.Role)
	case m.Role == nodeconfig.ControlPlane && entry.Install.To == "":
		entry.Blocker = "a control plane needs a disk: fill in its row's install_to, or start the server with --install-to"
	}
	return entry
}
