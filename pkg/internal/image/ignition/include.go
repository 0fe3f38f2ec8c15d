package ignition

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/input/field"
)

// maxIncludes bounds the number of files that one Butane file includes.
const maxIncludes = 10_000

// includer looks at local includes before Butane reads them. Butane follows links out of
// the folder, reads without a limit, and takes units and keys in UTF-8 only.
type includer struct {
	*Config
	dir          string
	bytes, files int64
}

// resolveIncludes says whether all includes are safe for Butane to read.
func (c *Config) resolveIncludes(dir string) bool {
	before := len(c.problems)
	(&includer{Config: c, dir: dir}).walk(c.root, nil)
	return len(c.problems) == before
}

func (in *includer) walk(node *yaml.Node, at location) {
	for i, item := range items(node) {
		in.walk(item, at.with(i))
	}
	hasKeyFiles := false
	for key, value := range pairs(node) {
		switch here := at.with(key.Value); {
		case isNull(value):
		case key.Value == "local":
			_, err := in.resolve(value.Value, slices.Contains(at, any("trees")))
			in.report(here, err)
		case key.Value == "contents_local":
			// With contents beside it, the key stays for Butane to refuse.
			if contents, ok := in.readText(value.Value, here); ok && valueOf(node, "contents") == nil {
				key.Value, *value = "contents", *textNode(contents, value.Line)
			}
		case key.Value == "ssh_authorized_keys_local":
			hasKeyFiles = true
		default:
			in.walk(value, here)
		}
	}
	if hasKeyFiles {
		in.inlineKeys(node, at.with("ssh_authorized_keys_local"))
	}
}

// inlineKeys moves the keys in a user's key files to ssh_authorized_keys.
func (in *includer) inlineKeys(user *yaml.Node, at location) {
	const inline, local = "ssh_authorized_keys", "ssh_authorized_keys_local"
	keys := &yaml.Node{Kind: yaml.SequenceNode, Content: items(valueOf(user, inline))}
	for i, name := range items(valueOf(user, local)) {
		if contents, ok := in.readText(name.Value, at.with(i)); ok {
			lines, err := field.SSHKeys(contents)
			in.report(at.with(i), err)
			for _, line := range lines {
				keys.Content = append(keys.Content, textNode(line, name.Line))
			}
		}
	}
	content := []*yaml.Node{textNode(inline, user.Line), keys}
	for key, value := range pairs(user) {
		if key.Value != inline && key.Value != local {
			content = append(content, key, value)
		}
	}
	user.Content = content
}

func (in *includer) readText(name string, at location) (string, bool) {
	path, err := in.resolve(name, false)
	var contents []byte
	if err == nil {
		contents, err = textfile.Read(path, MaxSize)
	}
	in.report(at, err)
	return string(contents), err == nil
}

// resolve returns the path of an included file, or of a tree's folder.
func (in *includer) resolve(name string, tree bool) (string, error) {
	const remedy = "put it in that folder or below and give its path from there, or name another folder with --files-dir"
	outside := problem.New(fmt.Sprintf("%.200q leads out of the folder %s", name, in.dir), remedy)
	if name != "" && !filepath.IsLocal(name) {
		return "", outside
	}
	dir, err := realPath(in.dir)
	if err != nil {
		return "", problem.New("cannot find the folder "+in.dir, "correct --files-dir")
	}
	path, err := realPath(filepath.Join(dir, name))
	if err != nil {
		return "", problem.New(fmt.Sprintf("cannot find %.200q in %s", name, in.dir), remedy)
	}
	if relative, err := filepath.Rel(dir, path); err != nil || !filepath.IsLocal(relative) {
		return "", outside
	}
	switch info, err := os.Stat(path); {
	case err != nil:
		return "", err
	case tree && !info.IsDir():
		return "", problem.New(name+" is not a folder", "include a single file under storage.files")
	case !tree && !info.Mode().IsRegular():
		return "", problem.New(fmt.Sprintf("%.200q is not a regular file", name), "include a folder under storage.trees")
	}
	return path, filepath.WalkDir(path, in.count)
}

func (in *includer) count(_ string, entry fs.DirEntry, err error) error {
	if err != nil {
		return problem.New(err.Error(), "check its permissions")
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	in.files++
	if info.Mode().IsRegular() {
		in.bytes += info.Size()
	}
	if in.files > maxIncludes || in.bytes > maxExpanded {
		return problem.New(fmt.Sprintf("the local includes are past the limit of %d files or %s", maxIncludes, humanize.IBytes(maxExpanded)),
			"let the node fetch large content from a URL, with source")
	}
	return nil
}

func realPath(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}
