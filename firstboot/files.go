// Package firstboot holds the units and configs that the node agent needs in an image.
// The agent itself is package agent.
package firstboot

import (
	"embed"
	"io/fs"
)

//go:embed files
var embedded embed.FS

// Files is laid out like the root of a node. Both roles get all of it.
var Files fs.FS = func() fs.FS {
	files, err := fs.Sub(embedded, "files")
	if err != nil {
		panic(err) // Sub fails only for a malformed constant.
	}
	return files
}()
