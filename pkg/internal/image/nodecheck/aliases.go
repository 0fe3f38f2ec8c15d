package nodecheck

import (
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
)

// defaultFiles are the image's own that match every wired interface. systemd uses only the first file that matches.
var defaultFiles = map[string]string{".network": "80-imgbuild-dhcp.network", ".link": "99-default.link"}

// alias returns the second name that a file needs for the node to read it.
func (c Config) alias(file File) (name string, needed bool) {
	below, forNetworkd := strings.CutPrefix(file.Path, networkdDir+"/")
	// A drop-in goes with the file that its folder is named after.
	main, _, _ := strings.Cut(below, ".d/")
	first, hasDefault := defaultFiles[path.Ext(main)]
	switch {
	case file.Link == "/dev/null":
		return "", false
	case forNetworkd && hasDefault && main > first && c.has(path.Join(networkdDir, main)):
		name = path.Join(networkdDir, "79-"+below)
	case file.Path == "/etc/sysconfig/kubelet":
		name = kubeletDefaults
	default:
		return "", false
	}
	return name, !c.has(name)
}

// Links gives the files of Butane and Ignition configs the second names that they need.
func (c Config) Links() []types.Link {
	var links []types.Link
	for _, file := range c.Files {
		if name, needed := c.alias(file); needed && !file.FromBlueprint && file.Place != (problem.Problem{}) {
			link := types.Link{Node: types.Node{Path: name, Overwrite: new(true)}}
			link.Target = new(file.Path)
			links = append(links, link)
		}
	}
	return links
}

// AddCopies is Links for a blueprint. Its copies are a part of the OS, and so reach nodes with a release.
func AddCopies(bp *blueprint.Blueprint) {
	var config Config
	config.AddBlueprint(bp)
	for _, file := range slices.Clone(bp.Customizations.Files) {
		if name, needed := config.alias(File{Path: file.Path}); needed {
			file.Path = name
			bp.Customizations.Files = append(bp.Customizations.Files, file)
		}
	}
}
