package rpmostree

import (
	"bytes"
	"embed"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"text/template"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/payload"
	"imgbuild/pkg/internal/build/rpmrepo"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

//go:embed files extra installer
var embedded embed.FS

// System is what makes the distribution a node.
type System struct {
	// Packages hold all that goes under /usr.
	Packages []rpmrepo.Spec
	// Etc goes in by osbuild's own stages, since it may replace a file of another package.
	Etc      []rpmrepo.File
	Services blueprint.Services
}

// Assemble sorts the payload and the blueprint into packages. Each holds what changes together.
func Assemble(bp *blueprint.Blueprint, node payload.Payload) (System, error) {
	system := System{Services: services(bp, node.Units)}
	files, err := ownFiles(bp, node)
	if err != nil {
		return system, err
	}
	addBlueprintFiles(files, bp.Customizations)
	files[presetPath] = rpmrepo.File{Mode: 0o644, Data: preset(system.Services)}

	image := node.Image
	spec := func(name, version, summary string) *rpmrepo.Spec {
		return &rpmrepo.Spec{Name: name, Version: version, Summary: summary, Created: image.Created}
	}
	release := strings.ReplaceAll(image.Release, "-", "_")
	programs, containers := spec("imgbuild-kubernetes", image.Kubernetes,
		"Kubernetes and the container runtime for a "+string(image.Role)), spec("imgbuild-containers", image.Kubernetes, "The container images of a node")
	own := spec("imgbuild-node", release, "The agent, units and configs of a "+string(image.Role))
	own.Requires = append(Requires(), programs.Name, containers.Name)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := files[name]
		switch file.Path = name; {
		case field.Within(name, "/etc"):
			system.Etc = append(system.Etc, file)
		case field.Within(name, nodeconfig.ContainerDir):
			containers.Files = append(containers.Files, file)
		case file.Source != "" && !strings.HasPrefix(path.Base(name), "imgbuild-"):
			programs.Files = append(programs.Files, file)
		default:
			own.Files = append(own.Files, file)
		}
	}
	system.Packages = []rpmrepo.Spec{*containers, *programs, *own}
	return system, nil
}

func ownFiles(bp *blueprint.Blueprint, node payload.Payload) (map[string]rpmrepo.File, error) {
	// The agent looks for the CNI programs where Debian has them.
	files := map[string]rpmrepo.File{nodeconfig.CNIDir: {Link: "../libexec/cni", Mode: 0o777}}
	text := func(name string, data []byte) { files[name] = rpmrepo.File{Mode: 0o644, Data: data} }
	for name, data := range node.Texts {
		text(name, data)
	}
	for _, file := range node.Files {
		mode := uint32(0o644)
		if file.Executable {
			mode = 0o755
		}
		// rpm cannot put a file below a link.
		if path.Dir(file.Path) == nodeconfig.CNIDir {
			file.Path = "/usr/libexec/cni/" + path.Base(file.Path)
		}
		files[file.Path] = rpmrepo.File{Source: file.Source, Digest: file.Digest, Mode: mode}
	}
	for name, target := range node.Links {
		files[name] = rpmrepo.File{Link: target, Mode: 0o777}
	}
	err := fs.WalkDir(embedded, "files", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := embedded.ReadFile(name)
		text(strings.TrimPrefix(name, "files"), data)
		return err
	})
	if firewall := bp.Customizations.Firewall; firewall != nil {
		for _, t := range template.Must(template.ParseFS(embedded, "extra/firewalld.tmpl")).Templates() {
			var rules bytes.Buffer
			_ = t.Execute(&rules, struct { // It cannot fail on this type.
				ControlPlane bool
				Ports        []blueprint.PortRange
			}{node.Image.Role == nodeconfig.ControlPlane, firewall.OpenPorts()})
			if path.IsAbs(t.Name()) {
				text(t.Name(), rules.Bytes())
			}
		}
	}
	return files, err
}

// addBlueprintFiles leaves those out that are state or another user's, which Ignition writes.
func addBlueprintFiles(files map[string]rpmrepo.File, custom blueprint.Customizations) {
	if certificates := custom.CACerts.PEMCerts; len(certificates) > 0 {
		files["/usr/share/pki/ca-trust-source/anchors/imgbuild-blueprint.crt"] = rpmrepo.File{Mode: 0o644, Data: []byte(strings.Join(certificates, "\n") + "\n")}
	}
	for _, dir := range custom.Directories {
		if dir.InOS() && dir.User.IsRoot() && dir.Group.IsRoot() {
			files[field.RealPath(dir.Path)] = rpmrepo.File{Dir: true, Mode: dir.UnixMode()}
		}
	}
	for _, file := range custom.Files {
		if file.InOS() && file.User.IsRoot() && file.Group.IsRoot() {
			files[field.RealPath(file.Path)] = rpmrepo.File{Data: []byte(file.Data), Mode: file.UnixMode()}
		}
	}
}

// greenbootCheck reboots a node that cannot look up the distribution's servers, and ends the trial of a
// release before it is judged. Drop-ins in files skip greenboot's other units, which differ between its versions.
const greenbootCheck = "greenboot-healthcheck.service"

// services lets the blueprint's word go before ours, and gives SSH the name that it has here.
func services(bp *blueprint.Blueprint, payloadUnits []string) blueprint.Services {
	rename := func(units []string) (renamed []string) {
		for _, unit := range units {
			if unit == "ssh.service" {
				unit = "sshd.service"
			}
			renamed = append(renamed, unit)
		}
		return renamed
	}
	asked := bp.Customizations.Services
	s := blueprint.Services{Disabled: rename(asked.Disabled), Masked: rename(asked.Masked)}
	s.Enabled = slices.Concat(payloadUnits, []string{"imgbuild-ca-trust.service", "systemd-resolved.service"}, rename(asked.Enabled))
	// As on Debian, there is a firewall only where the blueprint asks for one.
	if bp.Customizations.Firewall == nil && !slices.Contains(s.Enabled, "firewalld.service") {
		s.Disabled = append(s.Disabled, "firewalld.service")
	}
	s.Disabled, s.Masked = append(s.Disabled, greenbootCheck), append(s.Masked, greenbootCheck)
	s.Enabled = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(s.Enabled))), func(unit string) bool {
		return slices.Contains(s.Disabled, unit) || slices.Contains(s.Masked, unit)
	})
	return s
}

// presetPath sorts after Ignition's, and before the distribution's.
const presetPath = "/usr/lib/systemd/system-preset/30-imgbuild.preset"

// preset is needed because systemd applies all presets at the first boot, over what the build has enabled.
func preset(s blueprint.Services) []byte {
	var lines []string
	for _, unit := range s.Enabled {
		// An instance is written after its template.
		if name, instance, _ := strings.Cut(strings.TrimSuffix(unit, path.Ext(unit)), "@"); instance != "" {
			unit = name + "@" + path.Ext(unit) + " " + instance
		}
		lines = append(lines, "enable "+unit+"\n")
	}
	for _, unit := range s.Disabled {
		lines = append(lines, "disable "+unit+"\n")
	}
	return []byte(strings.Join(lines, ""))
}
