package payload

import (
	"debug/elf"
	"maps"
	"slices"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/internal/build/guest"
	"imgbuild/pkg/nodeconfig"
)

const (
	// pauseTag never changes, as a containerd config that a user has edited names it.
	pauseTag = "3.10.1"
	// nodeTag never changes, so an add-on runs on each node the copy in that node's OS.
	nodeTag = "node"
)

// etcdTag tells the true version, because kubeadm picks etcd's flags by it.
func etcdTag(programs Programs) string { return programs.Named("etcd").Version + "-0" }

// clusterImage is a container image that is assembled around one program.
type clusterImage struct {
	name, tag, program string
	args               []string
	// tools are further files, which need glibc, by their path in the image.
	tools map[string]string
}

// clusterImages returns the role's images. Those that are one binary are in one group, and share its layer.
func clusterImages(request Request) (groups [][]clusterImage) {
	parts, source := request.Parts, func(name string) string { return request.Programs.Named(name).Source }
	images := []clusterImage{
		{name: "pause", tag: pauseTag, program: parts.Pause, args: []string{"-P"}}, // catatonit then does what pause does
		{name: "kube-proxy", tag: nodeTag, program: source("kube-proxy"), tools: parts.NFT},
		{name: "routes", tag: nodeTag, program: source(guest.Routes.File), tools: parts.NFT},
		{name: "coredns", tag: nodeTag, program: source(guest.CoreDNS.File)},
	}
	if request.Role == nodeconfig.ControlPlane {
		for _, name := range staticPodPrograms {
			images = append(images, clusterImage{name: name, tag: "v" + request.Lock.Kubernetes.Version, program: source(name)})
		}
		images = append(images, clusterImage{name: "etcd", tag: etcdTag(request.Programs), program: source("etcd")},
			clusterImage{name: "metrics-server", tag: nodeTag, program: source(guest.MetricsServer.File)})
	}
	for _, image := range images {
		if i := slices.IndexFunc(groups, func(group []clusterImage) bool { return group[0].program == image.program }); i >= 0 {
			groups[i] = append(groups[i], image)
		} else {
			groups = append(groups, []clusterImage{image})
		}
	}
	return groups
}

// specsOf describes a group of images.
func specsOf(group []clusterImage, request Request) (specs []container.Spec, err error) {
	const bin = "/usr/local/bin/"
	program := []container.File{{Path: bin + group[0].name, Source: group[0].program}}
	for _, image := range group[1:] {
		program = append(program, container.File{Path: bin + image.name, Link: group[0].name})
	}
	dynamic, err := needsLoader(group[0].program)
	for _, image := range group {
		layers := [][]container.File{program}
		switch libraries := sortedFiles(request.Parts.Libraries); {
		case dynamic:
			layers = [][]container.File{libraries, program}
		case len(image.tools) > 0:
			layers = append(layers, libraries)
		}
		if len(image.tools) > 0 {
			layers = append(layers, sortedFiles(image.tools))
		}
		specs = append(specs, container.Spec{
			Name: nodeconfig.ImageRepository + "/" + image.name + ":" + image.tag, Arch: request.Lock.Arch, Created: request.Lock.Created,
			Entrypoint: append([]string{bin + image.name}, image.args...), Layers: layers,
		})
	}
	return specs, err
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
