package payload

import (
	"debug/elf"
	"maps"
	"slices"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/nodeconfig"
)

const (
	// pauseTag is the tag that the node's containerd config names.
	pauseTag = "3.10.1"
	// nodeTag never changes, so an add-on runs on each node the copy in that node's OS.
	nodeTag = "node"
)

// etcdTag tells the true version, because kubeadm picks etcd's flags by it.
func etcdTag(parts Parts) string { return parts.EtcdVersion + "-0" }

// clusterImage is a container image that is assembled around one program.
type clusterImage struct {
	name, tag, program string
	args               []string
	// tools are further files, which need glibc, by their path in the image.
	tools map[string]string
}

func clusterImages(request Request, programs map[string]string) []clusterImage {
	parts := request.Parts
	images := []clusterImage{
		{name: "pause", tag: pauseTag, program: parts.Pause, args: []string{"-P"}}, // catatonit then does what pause does
		{name: "kube-proxy", tag: nodeTag, program: programs["kube-proxy"], tools: parts.NFT},
		{name: "routes", tag: nodeTag, program: request.Guests.Routes},
		{name: "coredns", tag: nodeTag, program: request.Guests.CoreDNS},
	}
	for _, name := range staticPodPrograms[request.Role] {
		images = append(images, clusterImage{name: name, tag: "v" + request.Lock.Kubernetes.Version, program: programs[name]})
	}
	if request.Role == nodeconfig.ControlPlane {
		images = append(images, clusterImage{name: "etcd", tag: etcdTag(parts), program: parts.Etcd})
	}
	return images
}

func (i clusterImage) spec(request Request) (container.Spec, error) {
	entrypoint := "/usr/local/bin/" + i.name
	spec := container.Spec{
		Name: nodeconfig.ImageRepository + "/" + i.name + ":" + i.tag, Arch: request.Lock.Arch, Created: request.Lock.Created,
		Entrypoint: append([]string{entrypoint}, i.args...),
		Files:      append(sortedFiles(i.tools), container.File{Path: entrypoint, Source: i.program}),
	}
	dynamic, err := needsLoader(i.program)
	if dynamic || len(i.tools) > 0 {
		spec.Base = sortedFiles(request.Parts.Libraries)
	}
	return spec, err
}

func sortedFiles(sources map[string]string) (files []container.File) {
	for _, path := range slices.Sorted(maps.Keys(sources)) {
		files = append(files, container.File{Path: path, Source: sources[path]})
	}
	return files
}

func needsLoader(program string) (bool, error) {
	file, err := elf.Open(program)
	if err != nil {
		return false, problem.Errorf("%s is not a Linux program (%w)", program, err).WithRemedy("build or install it again")
	}
	defer file.Close()
	return slices.ContainsFunc(file.Progs, func(segment *elf.Prog) bool { return segment.Type == elf.PT_INTERP }), nil
}
