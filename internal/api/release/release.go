// Package release is the format of a release repository, which the builder writes and nodes read.
//
// The repository is an ostree archive with one more file, the index. That holds a signed statement
// for each release, which ties a commit to its role, its number and the digests of its deltas. The
// number is not in the commit, so a release has the same commit as the images of its build, and a
// machine that was flashed from one of those takes a delta from the start.
package release

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// Version is the format version of the index and of a statement.
const Version = 1

// StickDir is the repository's place on a stick.
const StickDir = "imgbuild/releases"

// Release is one OS that nodes may move to.
type Release struct {
	Version int `json:"version"`
	// Sequence counts through the repository. Builds that were released together share it.
	Sequence int             `json:"sequence"`
	Role     nodeconfig.Role `json:"role"`
	// Name and Label are the blueprint's name and version. Replaces names other blueprints whose
	// nodes take this release too.
	Name       string   `json:"name"`
	Label      string   `json:"label"`
	Replaces   []string `json:"replaces,omitempty"`
	Distro     string   `json:"distro"`
	Arch       string   `json:"arch"`
	Kubernetes string   `json:"kubernetes"`
	Etcd       string   `json:"etcd,omitempty"`
	// ManagesKeys is that of nodeconfig.Image.
	ManagesKeys bool `json:"managesKeys,omitempty"`
	// Created is the time of the build's lock.
	Created   time.Time `json:"created"`
	Published time.Time `json:"published"`
	Commit    string    `json:"commit"`
	// CommitSignature is of the commit object, as ostree makes them.
	CommitSignature []byte `json:"commitSignature"`
	// Whole is the most that a node without a delta fetches, as single objects.
	Whole Cost `json:"whole"`
	// BootSize is the size of the kernel and the initramfs.
	BootSize int64   `json:"bootSize"`
	Deltas   []Delta `json:"deltas,omitempty"`
	// BootImage is set for a sealed build.
	BootImage BootImage `json:"bootImage,omitzero"`
}

// MaxBootImageOutline bounds the file of a BootImage, which has a boot stub, signatures and some keys.
const MaxBootImageOutline = 4 << 20

// BootImage names the outline of a signed boot image.
type BootImage struct {
	// SealingKey is the ID of the key that has signed the image.
	SealingKey string `json:"sealingKey"`
	SHA256     string `json:"sha256"`
}

// Path is where a repository keeps the outline.
func (b BootImage) Path() string { return "boot/" + b.SHA256 + ".json" }

// CheckSealedWith fails unless a machine with that sealing key can boot the release.
func (r Release) CheckSealedWith(keyID string) error {
	switch r.BootImage.SealingKey {
	case keyID:
		return nil
	case "":
		return problem.Errorf("%s is not sealed, and this node boots only signed images", r).WithRemedy("release a build that was made with --sealed")
	}
	return problem.Errorf("%s is signed with the sealing key %s, and this node has %s", r, r.BootImage.SealingKey, keyID).
		WithRemedy("build it with the node's key")
}

// Cost is in bytes.
type Cost struct {
	Download int64 `json:"download"`
	// Room is what the new files take on a node, with their container images unpacked.
	Room int64 `json:"room"`
}

// Delta is one of ostree's static deltas, in a single file.
type Delta struct {
	// From is a commit.
	From string `json:"from"`
	Cost
	SHA256 string `json:"sha256"`
}

func (r Release) String() string { return fmt.Sprint("release ", r.Sequence) }

// IsFor reports whether a node that runs an OS takes the release, by its role, architecture and blueprint.
func (r Release) IsFor(node OS) bool {
	return r.Role == node.Role && r.Arch == node.Arch && (r.Name == node.Name || slices.Contains(r.Replaces, node.Name))
}

// DeltaFrom returns the delta for a node that has a commit.
func (r Release) DeltaFrom(commit string) (Delta, bool) {
	if i := slices.IndexFunc(r.Deltas, func(d Delta) bool { return d.From == commit }); i >= 0 {
		return r.Deltas[i], true
	}
	return Delta{}, false
}

// DeltaPath is where ostree keeps the delta between two commits.
func DeltaPath(from, to string) string {
	encode := func(commit string) string {
		raw, _ := hex.DecodeString(commit) // A statement's commits have been checked.
		return strings.ReplaceAll(base64.RawStdEncoding.EncodeToString(raw), "/", "_")
	}
	start := encode(from)
	return "deltas/" + start[:2] + "/" + start[2:] + "-" + encode(to) + "/superblock"
}

// CommitPath is where ostree keeps a commit object.
func CommitPath(commit string) string { return "objects/" + commit[:2] + "/" + commit[2:] + ".commit" }

// IsDigest reports whether text is a SHA-256 as ostree writes one.
func IsDigest(text string) bool {
	return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == ""
}
