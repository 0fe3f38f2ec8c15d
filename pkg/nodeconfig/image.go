package nodeconfig

import (
	"encoding/json"
	"time"

	"imgbuild/internal/text/problem"
)

// What every image ships in its read-only /usr.
const (
	ImagePath = "/usr/lib/imgbuild/image.json"
	// ContainerDir holds the OCI archives that Image.Containers names.
	ContainerDir = "/usr/share/imgbuild/containers"
	// CNIDir holds the CNI programs that are copied to /opt/cni/bin at each boot.
	CNIDir = "/usr/lib/cni"
)

// What the initramfs leaves for the running system.
const (
	// LiveMarkerPath exists when the system runs from an ISO or the network, and keeps nothing.
	LiveMarkerPath = "/run/imgbuild/live"
	// ConfigPartitionPath links to the booted disk's config partition.
	ConfigPartitionPath = "/run/imgbuild/disk/config"
)

// ImageRepository prefixes the container images that imgbuild assembles. No registry
// serves it, so a missing image is never replaced by a stranger's.
const ImageRepository = "localhost/imgbuild"

// Role is the job of a node.
type Role string

// The roles.
const (
	Worker       Role = "worker"
	ControlPlane Role = "controlplane"
)

// ParseRole reads a role as a user writes it.
func ParseRole(text string) (Role, error) {
	if role := Role(text); role == Worker || role == ControlPlane {
		return role, nil
	}
	return "", problem.Errorf("%q is not a role", text).WithRemedy("use %s or %s", Worker, ControlPlane)
}

// Image describes an OS tree. It holds nothing about a site.
type Image struct {
	Version int  `json:"version"`
	Role    Role `json:"role"`
	// Name and Release are the blueprint's name and version.
	Name    string `json:"name"`
	Release string `json:"release"`
	Distro  string `json:"distro"`
	Arch    string `json:"arch"`
	// Kubernetes is the version of the programs, without a leading "v".
	Kubernetes string `json:"kubernetes"`
	// EtcdTag is the tag of the etcd container image, on a control plane.
	EtcdTag string `json:"etcdTag,omitempty"`
	// ManagesKeys says that the agent can encrypt Secrets, and follow a rotation of the cluster's keys.
	ManagesKeys bool `json:"managesKeys,omitempty"`
	// Created is the time of the lock. No correct clock is earlier.
	Created    time.Time   `json:"created"`
	Containers []Container `json:"containers,omitempty"`
	// KernelArgs are the blueprint's kernel arguments. An upgrade replaces these, and leaves the machine's others.
	KernelArgs []string `json:"kernelArgs,omitempty"`
	// Sealed says that the OS can boot from a signed image and an encrypted disk.
	Sealed bool `json:"sealed,omitempty"`
}

// Container is a container image that ships in the OS.
type Container struct {
	// Name is the full reference, as containerd knows it.
	Name string `json:"name"`
	// Aliases are its other references: by its digest, its index's digest or its tag.
	Aliases []string `json:"aliases,omitempty"`
	// Digest is the digest of the manifest.
	Digest string `json:"digest"`
	// File is the archive's name in ContainerDir. Images that share layers may share an archive.
	File string `json:"file"`
}

// ParseImage reads the file at ImagePath.
func ParseImage(data []byte) (Image, error) {
	var image Image
	if err := json.Unmarshal(data, &image); err != nil {
		return Image{}, problem.Errorf("the image description is not valid JSON (%w)", err).WithRemedy("build the image again")
	}
	if err := checkVersion("image description", image.Version); err != nil {
		return Image{}, err
	}
	return image, nil
}
