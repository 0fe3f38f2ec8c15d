// Package firstboot holds the units and configs that the node agent needs in an image.
// The agent itself is package agent.
package firstboot

import (
	"embed"
	"io/fs"
)

//go:embed files controlplane-files
var embedded embed.FS

// These trees are laid out like the root of a node.
var (
	// Files goes to both roles.
	Files = subtree("files")
	// ControlPlaneFiles goes to control planes only.
	ControlPlaneFiles = subtree("controlplane-files")
)

func subtree(dir string) fs.FS {
	files, err := fs.Sub(embedded, dir)
	if err != nil {
		panic(err) // Sub fails only for a malformed constant.
	}
	return files
}
