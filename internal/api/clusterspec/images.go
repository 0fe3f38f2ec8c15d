package clusterspec

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"imgbuild/pkg/nodeconfig"
)

// Image is a container image that a USB stick has brought. The control plane that read the stick has its archive.
type Image struct {
	nodeconfig.Container
	// Arch is the architecture of the nodes that take it. Empty means any.
	Arch string `json:"arch,omitempty"`
	// SHA256 and Size are those of the archive.
	SHA256 string `json:"sha256"`
	Size   int64  `json:"size"`
}

// DigestOfImages changes whenever the list does. That of no images is empty.
func DigestOfImages(images []Image) string {
	if len(images) == 0 {
		return ""
	}
	text, _ := json.Marshal(images) // Strings and numbers cannot fail.
	return fmt.Sprintf("%.12x", sha256.Sum256(text))
}
