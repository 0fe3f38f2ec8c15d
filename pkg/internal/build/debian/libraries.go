package debian

import (
	"debug/elf"
	"errors"
	"io/fs"
	"path/filepath"
)

// librariesOf follows the dynamic links of a program below root. It returns the libraries
// that root has, by their path in an image, and the names of those that it lacks.
func librariesOf(root, program string, arch architecture) (found map[string]string, absent []string, err error) {
	found = map[string]string{}
	seen := map[string]bool{}
	queue, err := importedLibraries(filepath.Join(root, program))
	for ; err == nil && len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		if seen[name] {
			continue
		}
		seen[name] = true
		path := filepath.Join(arch.libraryDir, name)
		more, openErr := importedLibraries(filepath.Join(root, path))
		if errors.Is(openErr, fs.ErrNotExist) {
			absent = append(absent, name)
			continue
		}
		found[path], queue, err = filepath.Join(root, path), append(queue, more...), openErr
	}
	return found, absent, err
}

func importedLibraries(path string) ([]string, error) {
	file, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.ImportedLibraries()
}
