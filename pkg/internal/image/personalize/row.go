package personalize

import (
	"cmp"
	"path/filepath"
	"slices"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/nodeconfig"
)

// ForRow returns the site of a machine in the inventory of the cluster directory dir.
func (s Site) ForRow(dir string, m inventory.Machine) (*Site, error) {
	if s.node.Name == "" { // Without --name, the command serves other rows too.
		s.shared = sharing{image: true, configs: slices.Clone(s.configs)}
	}
	s.node.Name = m.Name
	s.row, s.rowHasTPM = rowConfig(m), m.TPM != ""
	var problems problem.List
	s.configs = slices.Clone(s.configs)
	for _, name := range m.Butane {
		config, err := ignition.Read(ignition.Debian, filepath.Join(dir, name))
		problems.Add(err)
		s.configs = append(s.configs, config)
		if err != nil || len(ignition.Identities(config.Spec())) == 0 {
			continue
		}
		isShared, err := isInOtherRow(dir, m, name)
		problems.Add(err)
		if isShared {
			s.shared.configs = append(s.shared.configs, config)
		}
	}
	return &s, problems.Err()
}

func rowConfig(m inventory.Machine) nodeconfig.Config {
	row := nodeconfig.Config{Network: m.OwnNetwork(), Install: nodeconfig.Install{To: m.InstallTo}}
	if m.Diskless {
		row.Install.To = noDisk
	}
	return row
}

// InstallFor returns where a live medium with the settings of image would install itself on m.
func (s Site) InstallFor(m inventory.Machine, image nodeconfig.Install) nodeconfig.Install {
	s.row = rowConfig(m)
	return s.installOf(image)
}

// installOf lays the flags and the row over an image's settings. The row's selector goes before
// that of the flags, and --wipe holds for every machine of the command.
func (s *Site) installOf(image nodeconfig.Install) nodeconfig.Install {
	install := overlayInstall(image, nodeconfig.Install{To: s.selector(), Wipe: s.node.Install.Wipe})
	if install.To == noDisk {
		return nodeconfig.Install{}
	}
	return install
}

// selector returns the disk selector that this command gives, if any.
func (s *Site) selector() string { return cmp.Or(s.row.Install.To, s.node.Install.To) }

// overlayInstall starts a new selector without wipe, which was meant for the old selector's disk.
func overlayInstall(install, over nodeconfig.Install) nodeconfig.Install {
	if over.To != "" {
		return over
	}
	install.Wipe = install.Wipe || over.Wipe
	return install
}

// settleInstall leaves an installation only in a medium that can carry one out.
func (r *renderer) settleInstall(image nodeconfig.Install) nodeconfig.Install {
	install := r.installOf(image)
	// The installer of an RPM base takes its disk from the blueprint, and --wipe belongs to that.
	if bp := r.target.Blueprint; bp != nil && bp.Customizations.InstallationDevice != "" && install.To == "" {
		return nodeconfig.Install{}
	}
	switch asked := r.node.Install; {
	case r.target.Live && install.To == "" && asked.Wipe && r.row.Install.To != noDisk:
		r.problems.Add(problem.New("--wipe belongs to an installation, and there is none", "add --install-to, or leave it out"))
	case r.target.Live:
		return install
	case r.target.Blueprint != nil && install.To != "":
		// A release is built from the same blueprint as the installer.
		if !r.target.ForAnyCluster {
			r.note("only the formats iso and pxe install themselves: the others are the system itself")
		}
	case asked.To != "" && asked.To != noDisk || asked.Wipe:
		r.problems.Add(problem.New("--install-to and --wipe are for an ISO, and this image is the system itself",
			"leave them out, and write it to the disk with 'imgbuild flash'"))
	}
	return nodeconfig.Install{}
}

// checkLiveCluster refuses a medium that would found a cluster in memory, unless the user has asked for that.
// old is the config of the image that is being personalised.
func (r *renderer) checkLiveCluster(old nodeconfig.Config) {
	if !r.runsLive() || r.Node.Cluster == nil || r.selector() == noDisk {
		return
	}
	chosenBefore := old.Cluster != nil && old.Install.To == "" && r.Node.Join.Continues(old.Join)
	if !chosenBefore {
		r.problems.Add(problem.New("this control plane would run live, and lose its cluster at power-off",
			"give --install-to a disk selector such as any, build the image with --format=raw, or say --install-to none for a cluster to throw away"))
	}
}
