package yamlfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

const (
	// maxFiles bounds the files that Find returns.
	maxFiles = 5000
	// maxEntries bounds all files and folders that it looks at.
	maxEntries = 10 * maxFiles
)

// litter is what editors, merges and file managers leave, and notes for people.
var litter = regexp.MustCompile(`(?i)^[.#]|^~\$|~$|\.(bak|orig|rej|old|sw[a-p]|tmp|md)$|:Zone\.Identifier$|^(readme(\.txt)?|thumbs\.db|desktop\.ini|__MACOSX)$`)

// Find lists the YAML and JSON files below dir, by their paths from there. The notices name
// other files, litter aside. dir need not exist.
func Find(dir string) (names []string, notices problem.List, err error) {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, nil, problem.Problem{File: dir, Cause: "this is not a folder", Remedy: "make it one, and put the files into it"}
	}
	var problems problem.List
	entries := 0
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		full := filepath.Join(dir, name)
		switch entries++; {
		case entries > maxEntries:
			return problem.Problem{File: dir, Cause: fmt.Sprintf("it is past the limit of %d files and folders", maxEntries),
				Remedy: "move what does not belong here"}
		case err != nil:
			problems.Add(problem.Problem{File: full, Cause: fmt.Sprintf("it cannot be read (%v)", errors.Unwrap(err)), Remedy: "check its permissions"})
		case name != "." && litter.MatchString(entry.Name()):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.IsDir():
		case !isFile(full):
			problems.Add(problem.Problem{File: full, Cause: "this is neither a file nor a link to one", Remedy: "put a copy here instead"})
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name))):
			names = append(names, name)
		default:
			notices.Add(problem.Problem{File: full, Cause: "this file is skipped", Remedy: "only names that end in .yaml, .yml or .json are read"})
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	if len(names) > maxFiles {
		cause := fmt.Sprintf("it has %d YAML and JSON files, which is past the limit of %d", len(names), maxFiles)
		return nil, nil, problem.Problem{File: dir, Cause: cause, Remedy: "put several objects into one file, or move what does not belong here"}
	}
	return names, notices, problems.Err()
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
