package nodecheck

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"imgbuild/firstboot"
	"imgbuild/internal/osimage/containerdconf"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
)

const (
	criPlugin = "io.containerd.grpc.v1.cri"
	hostsDir  = "/etc/containerd/certs.d"
	useDropIn = "leave " + containerdconf.Path + " as it is, and put only your changes in " + containerdconf.DropInDir + "/NAME.toml"
)

// containerdConfig is the part of containerd's config, version 2, that a node depends on.
type containerdConfig struct {
	Version         int      `toml:"version"`
	Imports         []string `toml:"imports"`
	DisabledPlugins []string `toml:"disabled_plugins"`
	GRPC            struct {
		Address string `toml:"address"`
	} `toml:"grpc"`
	Plugins map[string]criConfig `toml:"plugins"`
}

type criConfig struct {
	SandboxImage  string `toml:"sandbox_image"`
	SystemdCgroup bool   `toml:"systemd_cgroup"`
	CNI           struct {
		ConfDir string `toml:"conf_dir"`
	} `toml:"cni"`
	Containerd struct {
		DefaultRuntime string `toml:"default_runtime_name"`
		Runtimes       map[string]struct {
			Type    string `toml:"runtime_type"`
			Options struct{ SystemdCgroup bool }
		} `toml:"runtimes"`
	} `toml:"containerd"`
	Registry struct {
		ConfigPath string              `toml:"config_path"`
		Mirrors    map[string]struct{} `toml:"mirrors"`
		Configs    map[string]struct {
			TLS *struct{} `toml:"tls"`
		} `toml:"configs"`
	} `toml:"registry"`
}

// checkContainerd merges the files as the node does, and blames the one after which the config stays broken.
func (c *checker) checkContainerd() {
	dropIns := c.matching(containerdconf.DropInDir + "/*.toml")
	slices.SortFunc(dropIns, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	main, found := c.file(containerdconf.Path)
	if !found || main.Appended {
		own, _ := fs.ReadFile(firstboot.Files, containerdconf.Path[1:]) // It is embedded.
		main.Path, main.Text = containerdconf.Path, string(own)+main.Text
	}
	c.checkHostsFiles()

	merged := containerdconf.Table{}
	var config containerdConfig
	var broken error
	var blamed File
	for i, file := range append([]File{main}, dropIns...) {
		if !file.hasText() {
			return
		}
		table, err := containerdconf.Parse([]byte(file.Text))
		if err != nil {
			c.report(file, problem.New("containerd would not start: "+err.Error(), "correct it; "+useDropIn))
			return
		}
		merged.Merge(table)
		if config, err = decodeContainerd(merged); err != nil {
			c.report(file, err)
			return
		}
		// Only containerd 2 reads version 3. Its keys are others, which are not checked.
		if i == 0 && config.Version == 3 && c.image.Distro == distro.Fedora {
			return
		}
		if i == 0 && !c.checkImports(file, config.Imports, dropIns) {
			return
		}
		before := broken
		broken = config.check()
		if broken != nil && !errors.Is(broken, before) {
			blamed = file
		}
	}
	c.report(blamed, broken)
	if registry := config.Plugins[criPlugin].Registry; !strings.Contains(registry.ConfigPath, hostsDir) {
		for _, file := range c.matching(hostsDir) {
			c.refuse(file.Place, "nothing reads "+file.Path+", because containerd's config_path does not name "+hostsDir, useDropIn)
		}
	}
}

// checkImports says whether the drop-ins are all that the main file imports.
func (c *checker) checkImports(main File, imports []string, dropIns []File) bool {
	merges := slices.Contains(imports, containerdconf.MergedImport) && (!main.isOwn() || !c.image.predatesDropIns())
	replaced := main.isOwn() && c.image.hasPath(containerdconf.UnreadNote)
	if slices.ContainsFunc(imports, func(pattern string) bool { return pattern != containerdconf.MergedImport && c.imported(pattern) }) {
		c.checkReplacedSections(imports)
		return false
	}
	for _, file := range dropIns {
		switch {
		case replaced:
			c.refuse(file.Place, "nothing reads "+file.Path+", because the image's blueprint replaces "+containerdconf.Path, useDropIn)
		case merges:
		case main.isOwn():
			c.refuse(file.Place, "this image is of an earlier release, and does not read "+containerdconf.DropInDir, "build the image again")
		default:
			c.refuse(cmp.Or(file.Place, main.Place), "nothing reads "+file.Path+", because your "+main.Path+" replaces the one that imports it", useDropIn)
		}
	}
	return merges && !replaced || len(dropIns) == 0
}

// isOwn holds for the image's file, also with something appended.
func (f File) isOwn() bool { return f.Appended || f.Place == problem.Problem{} }

func importPattern(pattern string) string {
	if path.IsAbs(pattern) {
		return pattern
	}
	return path.Join(path.Dir(containerdconf.Path), pattern)
}

func (c *checker) imported(pattern string) bool { return len(c.matching(importPattern(pattern))) > 0 }

// checkReplacedSections is for a user's own imports. In containerd 1.7 the last file with a CRI section replaces that section.
func (c *checker) checkReplacedSections(imports []string) {
	var last File
	var config containerdConfig
	for _, pattern := range imports {
		for _, file := range c.matching(importPattern(pattern)) {
			var imported containerdConfig
			if toml.Unmarshal([]byte(file.Text), &imported) != nil {
				continue
			}
			if _, replaces := imported.Plugins[criPlugin]; replaces {
				last, config = file, imported
			}
		}
	}
	config.Version = 2 // An import need not repeat it.
	if c.image.Distro != distro.Fedora && config.check() != nil {
		c.refuse(last.Place, "containerd replaces its whole CRI section with the one in the imported "+last.Path+", and so loses what pods need", useDropIn)
	}
}

func decodeContainerd(table containerdconf.Table) (containerdConfig, error) {
	var config containerdConfig
	text, err := toml.Marshal(table)
	if err == nil {
		err = toml.Unmarshal(text, &config)
	}
	if err != nil { // The library's message may quote a value.
		return config, problem.New("containerd would not start: a value has the wrong type",
			"check the quotes round numbers, true and false")
	}
	return config, nil
}

// check returns the first reason why pods would not run.
func (config containerdConfig) check() error {
	if config.Version != 2 {
		return problem.New("the node's containerd config has version 2",
			"start the file with version = 2, and use that version's keys; "+useDropIn)
	}
	for _, name := range slices.Sorted(maps.Keys(config.Plugins)) {
		if !strings.HasPrefix(name, "io.containerd.") || strings.HasPrefix(name, "io.containerd.cri.v1.") {
			return problem.New(fmt.Sprintf("version 2 of containerd's config has no plugin %.100q", name),
				fmt.Sprintf("write [plugins.%q]", criPlugin))
		}
	}
	cri := config.Plugins[criPlugin]
	runtime := cri.Containerd.Runtimes[cmp.Or(cri.Containerd.DefaultRuntime, "runc")]
	hasTLS := false
	for _, registry := range cri.Registry.Configs {
		hasTLS = hasTLS || registry.TLS != nil
	}
	switch {
	case slices.Contains(config.DisabledPlugins, criPlugin) || slices.Contains(config.DisabledPlugins, "cri"):
		return problem.New("the kubelet needs containerd's CRI plugin", "take it out of disabled_plugins")
	case cri.Registry.ConfigPath != "" && (len(cri.Registry.Mirrors) > 0 || hasTLS):
		return problem.New("containerd runs no pods with registry.mirrors or a registry's tls beside config_path",
			"put the mirror or the CA in "+hostsDir+`/REGISTRY/hosts.toml, as in [host."https://mirror.example.com"]`)
	case cri.SystemdCgroup:
		return problem.New("containerd runs no pods with the old key systemd_cgroup", "remove it; the node uses systemd's cgroups already")
	case runtime.Type == "" || strings.Contains(runtime.Type, ".runc.") && !runtime.Options.SystemdCgroup:
		return problem.New("the default runtime needs a runtime_type and the option SystemdCgroup = true, or pods restart without end", "set both; "+useDropIn)
	case cri.SandboxImage == "":
		return problem.New("without sandbox_image, no pod starts until a public registry answers", useDropIn)
	case path.Clean(cmp.Or(cri.CNI.ConfDir, "/etc/cni/net.d")) != "/etc/cni/net.d":
		return problem.New("the pod network's config is in /etc/cni/net.d", "remove conf_dir")
	case !strings.HasSuffix(cmp.Or(config.GRPC.Address, containerdSocket), containerdSocket):
		return problem.New("the kubelet and the agent look for containerd at "+containerdSocket, "remove grpc.address")
	}
	return nil
}

const containerdSocket = "/run/containerd/containerd.sock"

func (c *checker) checkHostsFiles() {
	for _, file := range c.matching(hostsDir) {
		name := path.Base(file.Path)
		inRegistry := path.Dir(path.Dir(file.Path)) == hostsDir
		switch {
		case name == "hosts.toml" && inRegistry:
			if _, err := containerdconf.Parse([]byte(file.Text)); err != nil {
				c.report(file, problem.New(err.Error(), "correct it"))
			}
		case inRegistry && listed(".crt .cert .key", path.Ext(name)), file.Link != "", c.mentions(name, file.Path):
		default:
			c.refuse(file.Place, "containerd does not read "+file.Path,
				"name it "+hostsDir+"/REGISTRY/hosts.toml, or for a CA, REGISTRY/ca.crt")
		}
	}
}
