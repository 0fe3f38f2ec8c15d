package joinfile

import (
	"io/fs"
	"path"
	"strings"

	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/text/problem"
)

// readBeside reads a file that a kubeconfig refers to. Like Windows, it minds neither the
// letter case nor the kind of slash, and it sees through the ".txt" that Notepad adds.
func readBeside(folder fs.FS, name string) ([]byte, error) {
	const remedy = "put the file beside the kubeconfig and give its name alone, or embed it with 'kubectl config view --flatten'"
	clean := path.Clean(strings.ReplaceAll(name, `\`, "/"))
	if folder == nil || !fs.ValidPath(clean) || strings.Contains(clean, ":") {
		return nil, problem.New("the path leads outside the folder that the kubeconfig came in", remedy)
	}
	found := "."
	for part := range strings.SplitSeq(clean, "/") {
		entry := findEntry(folder, found, part)
		if entry == nil {
			return nil, problem.New("there is no such file beside the kubeconfig", remedy)
		}
		if !entry.IsDir() && !entry.Type().IsRegular() {
			return nil, problem.New("the path is a link or a device, which could lead outside the folder", remedy)
		}
		found = path.Join(found, entry.Name())
	}
	return detect.ReadFile(folder, found)
}

func findEntry(folder fs.FS, dir, name string) fs.DirEntry {
	entries, _ := fs.ReadDir(folder, dir)
	var similar fs.DirEntry
	for _, entry := range entries {
		if entry.Name() == name {
			return entry
		}
		if similar == nil && (strings.EqualFold(entry.Name(), name) || strings.EqualFold(entry.Name(), name+".txt")) {
			similar = entry
		}
	}
	return similar
}
