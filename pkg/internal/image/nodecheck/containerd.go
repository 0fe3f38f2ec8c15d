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
	"imgbuild/internal/text/problem"
)

const (
	criPlugin = "io.containerd.grpc.v1.cri"
	hostsDir  = "/etc/containerd/certs.d"
	useDropIn = "leave " + containerdconf.Path + " as it is, and put only your changes in " + containerdconf.DropInDir + "/NAME.toml"
)

// containerdConfig is the part of containerd's config that a node depends on, with the keys of version 2.
type containerdConfig struct {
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
	main, found := c.file(containerdconf.Path)
	if !found || main.Appended {
		own, _ := fs.ReadFile(firstboot.Files, containerdconf.Path[1:]) // It is embedded.
		main.Path, main.Text = containerdconf.Path, string(own)+main.Text
	}
	c.checkHostsFiles()

	files := c.importedBy(main)
	c.checkDropInsAreRead(main, files)

	merged := containerdconf.Table{}
	var config containerdConfig
	var broken error
	var blamed File
	for _, file := range files {
		if !file.hasText() {
			return
		}
		table, err := containerdconf.Parse([]byte(file.Text))
		if err != nil {
			c.report(file, problem.New("containerd would not start: "+err.Error(), "correct it; "+useDropIn))
			return
		}
		if err = c.checkConfigVersion(table); err == nil {
			merged.Merge(withKeysOfVersion2(table))
			config, err = decodeContainerd(merged)
		}
		if err != nil {
			c.report(file, err)
			return
		}
		before := broken
		broken = config.check()
		if broken != nil && !errors.Is(broken, before) {
			blamed = file
		}
	}
	c.report(blamed, broken)
	if !config.readsHostsDir() {
		for _, file := range c.matching(hostsDir) {
			c.refuse(file.Place, "nothing reads "+file.Path+", because containerd's config_path does not name "+hostsDir, useDropIn)
		}
	}
}

// importedBy returns the main file, and then those that it imports, in containerd's order.
func (c *checker) importedBy(main File) []File {
	files := []File{main}
	for _, pattern := range containerdconf.Imports(main.Text) {
		files = append(files, slices.SortedFunc(slices.Values(c.matching(pattern)), func(a, b File) int { return strings.Compare(a.Path, b.Path) })...)
	}
	return files
}

func (c *checker) checkDropInsAreRead(main File, imported []File) {
	for _, file := range c.matching(containerdconf.DropInDir + "/*.toml") {
		switch {
		case main.isOwn() && c.image.hasPath(containerdconf.UnreadNote):
			c.refuse(file.Place, "nothing reads "+file.Path+", because the image's blueprint replaces "+containerdconf.Path, useDropIn)
		case main.isOwn() && c.image.predatesDropIns():
			c.refuse(file.Place, "this image is of an earlier release, and does not read "+containerdconf.DropInDir, "build the image again")
		case !slices.ContainsFunc(imported, func(other File) bool { return other.Path == file.Path }):
			c.refuse(cmp.Or(file.Place, main.Place), "nothing reads "+file.Path+", because your "+main.Path+" replaces the one that imports it", useDropIn)
		}
	}
}

// newestConfigVersion is the last version of the config that containerd reads.
const newestConfigVersion = 4

func (c *checker) checkConfigVersion(table containerdconf.Table) error {
	version, _ := table["version"].(int64)
	switch {
	case version > newestConfigVersion:
		return problem.Errorf("containerd reads no config of version %d", version).WithRemedy("write version = 2, 3 or %d, with that version's keys", newestConfigVersion)
	case version > 2 && c.image.predatesDropIns():
		return problem.New("this image is of an earlier release, whose containerd reads only version 2 of the config", "build the image again")
	}
	return nil
}

// withKeysOfVersion2 moves the settings that version 3 has split over two plugins back into one. containerd
// takes either form in any file.
func withKeysOfVersion2(table containerdconf.Table) containerdconf.Table {
	plugins, _ := table["plugins"].(map[string]any)
	cri := containerdconf.Table{}
	for _, name := range []string{criPlugin, "io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images"} {
		if settings, found := plugins[name].(map[string]any); found {
			cri.Merge(settings)
			delete(plugins, name)
		}
	}
	if pinned, _ := cri["pinned_images"].(map[string]any); pinned["sandbox"] != nil {
		cri["sandbox_image"] = pinned["sandbox"]
	}
	if len(cri) > 0 {
		plugins[criPlugin] = map[string]any(cri)
	}
	return table
}

// readsHostsDir holds also where containerd falls back on that folder.
func (config containerdConfig) readsHostsDir() bool {
	registry := config.Plugins[criPlugin].Registry
	return strings.Contains(registry.ConfigPath, hostsDir) || registry.ConfigPath == "" && len(registry.Mirrors) == 0
}

// isOwn holds for the image's file, also with something appended.
func (f File) isOwn() bool { return f.Appended || f.Place == problem.Problem{} }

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
	for _, name := range slices.Sorted(maps.Keys(config.Plugins)) {
		if !strings.HasPrefix(name, "io.containerd.") {
			return problem.New(fmt.Sprintf("containerd has no plugin %.100q", name),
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
	case cri.Registry.ConfigPath != "" && len(cri.Registry.Mirrors) > 0 || hasTLS:
		return problem.New("containerd runs no pods with registry.mirrors beside config_path, and ignores a registry's tls",
			"put the mirror or the CA in "+hostsDir+`/REGISTRY/hosts.toml, as in [host."https://mirror.example.com"]`)
	case cri.SystemdCgroup:
		return problem.New("containerd no longer has the key systemd_cgroup", "remove it; the node uses systemd's cgroups already")
	case runtime.Type == "io.containerd.runc.v1" || runtime.Type == "io.containerd.runtime.v1.linux":
		return problem.New("containerd no longer has the runtime "+runtime.Type, "write io.containerd.runc.v2")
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
