package blueprint

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"imgbuild/internal/problem"
)

const (
	noInstaller = "remove it; write the raw image to the disk, or boot the ISO live"
	useButane   = "declare partitions and file systems in a Butane file, and pass it with --butane"
)

// osbuildKeys are the keys of osbuild's blueprints that imgbuild does not apply, with what
// to do instead.
var osbuildKeys = map[string]string{
	"modules":                  "list them under [[packages]]",
	"enabled_modules":          "Debian has no module streams, so list what you need under [[packages]]",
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
	"customizations.installation_device":       noInstaller,
	"customizations.installer":                 noInstaller,
	"customizations.ignition":                  "pass the config with --ignition or --butane",
	"customizations.firstboot":                 "run it from a unit in a Butane file, and pass that with --butane",
	"customizations.fdo":                       "remove it; a node finds its cluster through [join] or a stick",
	"customizations.openscap":                  "remove it; no OpenSCAP profile is run",
	"customizations.fips":                      "remove it; Debian has no FIPS mode",
	"customizations.repositories":              "remove it; packages come from Debian alone",
	"customizations.rpm":                       "remove it; Debian does not use RPM",
	"customizations.dnf":                       "remove it; Debian does not use DNF",
	"customizations.rhsm":                      "remove it; Debian needs no subscription",
	"customizations.containers-storage":        "remove it; [[containers]] go into containerd's store",
	"customizations.iso":                       "remove it; the ISO's identifiers are fixed",
}

// clusterKeys belong in cluster.toml, which also has a [network].
var clusterKeys = []string{"network.plugin", "network.mtu", "network.kube_proxy"}

// refuseKey explains a key that its table does not have. An osbuild key that asks for
// nothing, like the "modules = []" that composer-cli saves, passes.
func refuseKey(table, key string, v *value, valid []string) error {
	field := strings.TrimPrefix(table+"."+key, ".")
	if field == "install" {
		return problem.New("imgbuild has no installer", noInstaller)
	}
	if slices.Contains(clusterKeys, field) {
		return problem.New("this is a setting of the whole cluster, not of an image", "move it under [network] in the cluster's cluster.toml")
	}
	if remedy, known := osbuildKeys[field]; known {
		if v.empty() {
			return nil
		}
		return problem.New("imgbuild does not apply this osbuild key", remedy)
	}
	if _, near := problem.Nearest(key, valid); !near {
		if home, found := tableOf(key); found {
			return problem.New("this key is in the wrong table", "move it "+home)
		}
	}
	return problem.New("unknown key", problem.KeyRemedy(key, valid))
}

// tableOf finds the outermost table that has the key. In TOML a key belongs to the last
// header above it, which makes a misplaced one a common slip.
func tableOf(key string) (string, bool) {
	type table struct {
		name string
		typ  reflect.Type
	}
	for queue := []table{{typ: reflect.TypeFor[Blueprint]()}}; len(queue) > 0; queue = queue[1:] {
		next := queue[0]
		keys := tomlKeys(next.typ)
		if slices.Contains(keys, key) {
			if next.name == "" {
				return "to the top level, above the first [table]", true
			}
			return fmt.Sprintf("under [%s]", next.name), true
		}
		for i, name := range keys {
			typ := next.typ.Field(i).Type
			if typ.Kind() == reflect.Pointer {
				typ = typ.Elem()
			}
			if typ.Kind() == reflect.Struct {
				queue = append(queue, table{strings.TrimPrefix(next.name+"."+name, "."), typ})
			}
		}
	}
	return "", false
}
