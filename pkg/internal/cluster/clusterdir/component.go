package clusterdir

import (
	"fmt"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/internal/input/tomlfile"
)

type apiServerTable struct {
	SANs   []string          `toml:"sans"`
	Args   map[string]string `toml:"args"`
	Mounts []mountTable      `toml:"mounts"`
}

type controllerManagerTable struct {
	Args   map[string]string `toml:"args"`
	Mounts []mountTable      `toml:"mounts"`
}

type mountTable struct {
	HostPath  string `toml:"host_path"`
	MountPath string `toml:"mount_path"`
	Writable  bool   `toml:"writable"`
}

// maxSANs keeps the certificate within what TLS clients take.
const maxSANs = 100

func checkSANs(d *tomlfile.Decoder, given *[]string) []string {
	if len(*given) > maxSANs {
		d.Fail(given, fmt.Sprintf("the list is past the limit of %d", maxSANs), "use a wildcard, such as *.example.com")
		return nil
	}
	var sans []string
	for i := range *given {
		if san := &(*given)[i]; d.Apply(san, parseSAN) && !slices.Contains(sans, *san) {
			sans = append(sans, *san)
		}
	}
	return sans
}

func parseSAN(text string) (string, error) {
	name := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), ".")
	if address, err := netip.ParseAddr(name); err == nil && address.Zone() == "" && !address.IsUnspecified() {
		return address.Unmap().String(), nil
	}
	if !isHostName(strings.TrimPrefix(name, "*.")) {
		return "", problem.New(fmt.Sprintf("%.80q is neither an IP address nor a DNS name", text),
			"write one, without a scheme, a port or a prefix length, as in api.example.com")
	}
	return name, nil
}

// component checks what the user adds to a static pod.
func component(d *tomlfile.Decoder, args *map[string]string, mounts []mountTable) clusterspec.Component {
	result := clusterspec.Component{Args: normalArgs(d, args)}
	seen := tomlfile.Seen{}
	for i := range mounts {
		m := &mounts[i]
		if !d.Required(m, "host_path", &m.HostPath, cleanPath) {
			continue
		}
		target := &m.MountPath
		if *target == "" {
			target = &m.HostPath
		}
		if !d.Apply(target, mountPath) {
			continue
		}
		d.Unique(seen, "the mount at "+*target, target)
		if m.Writable && field.Within(m.HostPath, "/usr") && !field.Within(m.HostPath, "/usr/local") {
			d.Fail(&m.Writable, "/usr is read-only on a node", "use a path below /var")
		}
		result.Mounts = append(result.Mounts, clusterspec.Mount{HostPath: m.HostPath, MountPath: *target, Writable: m.Writable})
	}
	return result
}

func cleanPath(text string) (string, error) {
	if !path.IsAbs(text) || slices.Contains(strings.Split(text, "/"), "..") || strings.ContainsFunc(text, unicode.IsControl) || len(text) > 1024 {
		return "", problem.New(fmt.Sprintf("%.80q is not an absolute path", text), "write a path on the control plane, from / and without ..")
	}
	return path.Clean(text), nil
}

// podPaths are what the static pods need to see: their program and kubeadm's mounts.
var podPaths = []string{
	pkiDirOnNode, "/etc/kubernetes/controller-manager.conf", "/etc/ssl/certs", "/etc/ca-certificates",
	"/usr/share/ca-certificates", "/usr/local/share/ca-certificates", "/usr/local/bin", "/proc", "/sys", "/dev",
}

func mountPath(text string) (string, error) {
	clean, err := cleanPath(text)
	if err != nil {
		return "", err
	}
	for _, needed := range podPaths {
		if field.Within(needed, clean) {
			return "", problem.New(fmt.Sprintf("a mount at %s would hide %s, which the pod has already", clean, needed),
				"mount a folder of its own, such as /etc/kubernetes/audit")
		}
	}
	return clean, nil
}

// fileFlag matches the flags that name a file to read.
var fileFlag = regexp.MustCompile(`-file$|-filepath-|config$|-certificate-authority$`)

// otherPodPaths are mounted only on some bases, or only in one of the pods.
var otherPodPaths = []string{"/etc/pki", "/var/lib/kubelet/volumeplugins"}

// checkFlagFiles refuses a flag whose file is not in the pod. Table is the component's name in cluster.toml.
func checkFlagFiles(table string, c clusterspec.Component) error {
	visible := slices.Concat(podPaths, otherPodPaths)
	for _, mount := range c.Mounts {
		visible = append(visible, mount.MountPath)
	}
	for _, flag := range slices.Sorted(maps.Keys(c.Args)) {
		file := path.Clean(c.Args[flag])
		// Without a cloud provider, cloud-config is not read.
		if !fileFlag.MatchString(flag) || flag == "cloud-config" || !path.IsAbs(file) {
			continue
		}
		if !slices.ContainsFunc(visible, func(dir string) bool { return field.Within(file, dir) }) {
			return problem.New(fmt.Sprintf("the pod cannot see %s, which %s names, because no mount holds it", file, flag),
				fmt.Sprintf("add %s to [[%s.mounts]] as a host_path", file, table))
		}
	}
	return nil
}
