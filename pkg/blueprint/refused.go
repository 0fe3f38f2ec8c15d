package blueprint

import (
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/tomlfile"
)

const (
	useInstall = `pick the disk under [install], as in to = "bus=nvme"`
	useButane  = "declare partitions and file systems in a Butane file, and pass it with --butane"
)

// osbuildKeys are the keys of osbuild's blueprints that imgbuild does not apply, with what
// to do instead.
var osbuildKeys = map[string]string{
	"modules":                  "list them under [[packages]]",
	"enabled_modules":          "module streams are not applied, so list what you need under [[packages]]",
	"groups":                   "list a package group's members under [[packages]]; a group of users is [[customizations.group]]",
	"containers.local-storage": `save the image to a file and use source = "oci-archive:FILE"`,

	"customizations.kernel.name":               "remove it; the image has the distribution's standard kernel",
	"customizations.user.expiredate":           "remove it, or run chage from a unit in a Butane file",
	"customizations.user.force_password_reset": "remove it, or run chage from a unit in a Butane file",
	"customizations.files.uri":                 "put the content in data, or deliver the file with --butane",
	"customizations.firewall.services":         `list what to open in ports, as in ports = ["ssh:tcp"]; all else is closed`,
	"customizations.firewall.zones":            "remove it; the firewall has no zones, and ports are open to every source",
	"customizations.locale":                    "remove it, or write /etc/locale.conf with [[customizations.files]]",
	"customizations.sshd":                      "write a file in /etc/ssh/sshd_config.d with [[customizations.files]]",
	"customizations.filesystem":                useButane,
	"customizations.disk":                      useButane,
	"customizations.partitioning_mode":         useButane,
	"customizations.installer":                 useInstall,
	"customizations.ignition":                  "pass the config with --ignition or --butane",
	"customizations.firstboot":                 "run it from a unit in a Butane file, and pass that with --butane",
	"customizations.fdo":                       "remove it; a node finds its cluster through [join] or a stick",
	"customizations.openscap":                  "remove it; no OpenSCAP profile is run",
	"customizations.fips":                      "remove it; no base is put in FIPS mode",
	"customizations.repositories.priority":     "remove it; give a package's version to choose between repositories",
	"customizations.repositories.filename":     "remove it; a repository serves the build, and is not set up on the node",
	"customizations.rpm":                       "remove it; the keys of a repository go in its gpgkeys",
	"customizations.dnf":                       "remove it; a node does not use DNF",
	"customizations.rhsm":                      "remove it; no base needs a subscription",
	"customizations.containers-storage":        "remove it; [[containers]] go into containerd's store",
	"customizations.iso":                       "remove it; the ISO's identifiers are fixed",
}

// clusterKeys belong in cluster.toml, which also has a [network].
var clusterKeys = []string{"network.plugin", "network.mtu", "network.kube_proxy"}

// otherNames are what people call a key, though its spelling is not near, or is nearer to another's.
var otherNames = map[string]string{"arch": "architecture", "network.wifi_psk": "wifi_password", "network.wifi_key": "wifi_password"}

// refuseKey explains a key that its table does not have. An osbuild key that asks for
// nothing, like the "modules = []" that composer-cli saves, passes.
func refuseKey(field string, v *tomlfile.Value, unknown error) error {
	if strings.HasPrefix(field, "install.") {
		return problem.New("unknown key", `[install] has wipe = true, and a disk selector such as to = "serial=S4EV*,size>=100G"`)
	}
	if slices.Contains(clusterKeys, field) {
		return problem.New("this is a setting of the whole cluster, not of an image", "move it under [network] in the cluster's cluster.toml")
	}
	if key, known := otherNames[field]; known {
		return problem.New("unknown key", "did you mean "+key+"?")
	}
	if remedy, known := osbuildKeys[field]; known {
		if v.Empty() {
			return nil
		}
		return problem.New("imgbuild does not apply this osbuild key", remedy)
	}
	return unknown
}
