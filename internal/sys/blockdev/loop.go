package blockdev

import (
	"io/fs"
	"os"
	"path/filepath"
)

// LoopsOn returns the loop devices that a file is attached to.
func LoopsOn(file fs.FileInfo) []Disk {
	var loops []Disk
	dirs, _ := filepath.Glob("/sys/block/loop*")
	for _, dir := range dirs {
		if backing, err := os.Stat(text(dir, "loop/backing_file")); err == nil && os.SameFile(backing, file) {
			loops = append(loops, Read("/", filepath.Base(dir)))
		}
	}
	return loops
}
