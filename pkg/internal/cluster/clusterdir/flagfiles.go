package clusterdir

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
)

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
