package installs

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/nodeconfig"
)

// maxUnknownMachines bounds the list of machines that no row matches. The oldest makes room.
const maxUnknownMachines = 1000

// unknownMachine is a machine that has asked to boot, and has no row.
type unknownMachine struct {
	Since   time.Time `json:"since"`
	Serial  string    `json:"serial,omitempty"`
	Address string    `json:"address,omitempty"`
	Model   string    `json:"model,omitempty"`
	Message string    `json:"message,omitempty"`
}

// Sighting is what a machine's firmware or boot loader says about it.
type Sighting struct {
	// Hardware has the MAC of the asking interface first.
	clusterspec.Hardware
	Address, Model, Arch string
	// Unserved are the roles that have no image for that architecture.
	Unserved []nodeconfig.Role
}

// Direction is where a boot loader is to go.
type Direction struct {
	// Role is the role of the image to boot. Empty means the machine's own disk.
	Role nodeconfig.Role
	// Installation is the installation on that disk, if it is known.
	Installation string
}

// Notice records that a machine's firmware has asked, and why it cannot be served, if so.
func (r *Rollout) Notice(mac, blocker string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	name, listed := r.byMAC[mac]
	switch {
	case !listed && r.unknownMachines[mac] == nil:
		r.noteUnknown(mac, unknownMachine{Message: cmp.Or(blocker, "it has not run the boot loader; if it stays so, turn Secure Boot off, or for a sealed image put it in setup mode")})
	case listed && r.records[name].Stage == Expected:
		r.records[name].heard = r.now()
		r.set(name, Seen, blocker)
	}
}

// Boot answers a boot loader.
func (r *Rollout) Boot(s Sighting) Direction {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	entry, listed := r.match(s.Hardware)
	if !listed {
		r.noteUnknown(s.MACs[0], unknownMachine{Serial: short(s.Serial), Address: s.Address, Model: short(s.Model),
			Message: "it is not in the inventory, and boots from its own disk: to install it, add a row with its MAC"})
		return Direction{}
	}
	r.forgetUnknown(s.MACs[0])
	rec := r.records[entry.Name]
	rec.Address, rec.Model, rec.heard = s.Address, short(s.Model), r.now()
	switch r.touch(entry.Name); {
	case rec.Installed:
		return Direction{Installation: rec.Installation}
	case entry.Blocker != "":
		r.set(entry.Name, Failed, entry.Blocker)
		return Direction{}
	case slices.Contains(s.Unserved, entry.Role):
		r.set(entry.Name, Failed, fmt.Sprintf("there is no %s image for %s: build one with --format=pxe --arch=%[2]s, and start the server again", entry.Role, s.Arch))
		return Direction{}
	case rec.Stage != Failed: // Its cause stays in sight until it gets another try.
		r.set(entry.Name, Booting, "")
	}
	return Direction{Role: entry.Role}
}

func (r *Rollout) noteUnknown(mac string, s unknownMachine) {
	known := r.unknownMachines[mac]
	s.Since = r.now()
	if known != nil {
		s.Since = known.Since
	} else if len(r.unknownMachines) == maxUnknownMachines {
		oldest := ""
		for other, o := range r.unknownMachines {
			if oldest == "" || o.Since.Before(r.unknownMachines[oldest].Since) {
				oldest = other
			}
		}
		r.forgetUnknown(oldest)
	}
	if known != nil && *known == s {
		return
	}
	if s.Address != "" && len(r.unknownMachines) < maxUnknownMachines-1 { // A flood stays out of the log.
		r.say(fmt.Sprintf("%s: %s (serial number %q, %s)", mac, s.Message, s.Serial, s.Address))
	}
	r.unknownMachines[mac] = &s
	r.dirty.unknownMachines = append(r.dirty.unknownMachines, mac)
}

func (r *Rollout) forgetUnknown(mac string) {
	if r.unknownMachines[mac] != nil {
		delete(r.unknownMachines, mac)
		r.dirty.unknownMachines = append(r.dirty.unknownMachines, mac)
	}
}

func short(text string) string { return fmt.Sprintf("%.128s", plain(text)) }
