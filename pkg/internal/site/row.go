package site

import (
	"path/filepath"
	"slices"

	"imgbuild/internal/problem"
	"imgbuild/pkg/internal/ignition"
	"imgbuild/pkg/internal/inventory"
	"imgbuild/pkg/nodeconfig"
)

// ForRow returns the site of a machine in the inventory of the cluster directory dir.
func (s Site) ForRow(dir string, m inventory.Machine) (*Site, error) {
	s.node.Name = m.Name
	s.row = rowConfig(m)
	var problems problem.List
	s.configs = slices.Clone(s.configs)
	for _, name := range m.Butane {
		config, err := ignition.Read(ignition.Debian, filepath.Join(dir, name))
		problems.Add(err)
		s.configs = append(s.configs, config)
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

// installOf lets a row go before the flags, which are for all machines.
func (s *Site) installOf(image nodeconfig.Install) nodeconfig.Install {
	for _, over := range []nodeconfig.Install{s.node.Install, s.row.Install} {
		image = overlayInstall(image, over)
	}
	if image.To == noDisk {
		return nodeconfig.Install{}
	}
	return image
}

func overlayInstall(install, over nodeconfig.Install) nodeconfig.Install {
	if over.To != "" {
		install.To = over.To
	}
	install.Wipe = install.Wipe || over.Wipe
	return install
}

// settleInstall leaves an installation only in a medium that can carry one out.
func (r *renderer) settleInstall(image nodeconfig.Install) nodeconfig.Install {
	install := r.installOf(image)
	switch asked := r.node.Install; {
	case r.target.Live && install.To == "" && asked.Wipe && r.row.Install.To != noDisk:
		r.problems.Add(problem.New("--wipe belongs to an installation, and there is none", "add --install-to, or leave it out"))
	case r.target.Live:
		return install
	case r.target.Blueprint != nil && install.To != "":
		r.note("only the formats iso and pxe install themselves: the others are the system itself")
	case asked.To != "" && asked.To != noDisk || asked.Wipe:
		r.problems.Add(problem.New("--install-to and --wipe are for an ISO, and this image is the system itself", "leave them out, and write it to the disk with 'imgbuild flash'"))
	}
	return nodeconfig.Install{}
}
