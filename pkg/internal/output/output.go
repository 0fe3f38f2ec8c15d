// Package output holds the one rule for all that a command writes to a path of the user's:
// an output replaces only an unused output of the same kind and cluster, unless it is forced.
package output

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

// Kind names a kind of output in messages, as in "an etcd snapshot". It is empty for any other file.
type Kind string

// Content is what the rule needs to know of a file.
type Content struct {
	Kind Kind
	// Cluster identifies the cluster that it belongs to, mostly by its CA pins. It is empty if there is none.
	Cluster []string
	// AnyCluster is set for a new output that may replace one of any cluster.
	AnyCluster bool
	// Sealed is set for a sealed image. One forgotten flag must not turn it into a plain one.
	Sealed bool
	// Use says what has happened to it since it was written, as in "has booted". It is empty if nothing has.
	Use string
}

// Output is a file or a folder that a command is about to write.
type Output struct {
	Path    string
	Content Content
	// Force is the user's --force.
	Force bool
	// Inputs are files that the command reads. Not even Force replaces one.
	Inputs []string
	// Public keeps it visible to git in a cluster directory.
	Public bool
}

// Prepare applies the rule. Call it before slow work, and again before the output takes its name.
// It also clears what killed commands have left in the folder, and keeps the output out of a cluster's git repository.
func (o Output) Prepare() error {
	path := realPath(o.Path)
	clusterDir := clusterdir.Around(path)
	if err := o.check(path, clusterDir); err != nil {
		return err
	}
	atomicfile.RemoveStale(filepath.Dir(path))
	if clusterDir == "" || o.Public {
		return nil
	}
	return clusterdir.Ignore(clusterDir, path)
}

// IgnoreRedirect keeps a file out of a cluster's git repository that the shell has opened as a command's output.
func IgnoreRedirect(stdout io.Writer) error {
	file, isFile := stdout.(*os.File)
	if !isFile {
		return nil
	}
	// The link of a pipe leads nowhere, and that of a terminal to /dev.
	path := atomicfile.Follow(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	if clusterDir := clusterdir.Around(path); clusterDir != "" {
		return clusterdir.Ignore(clusterDir, path)
	}
	return nil
}

// PrepareAll reports the problems of all outputs at once.
func PrepareAll(outputs ...Output) error {
	var errs []error
	for _, o := range outputs {
		errs = append(errs, o.Prepare())
	}
	return errors.Join(errs...)
}

func (o Output) check(path, clusterDir string) error {
	existing, err := os.Stat(path)
	if err != nil {
		return nil //nolint:nilerr // Nothing is in the way, or writing will say what is wrong.
	}
	needed := o.Inputs
	if clusterDir != "" {
		needed = slices.Concat(needed, clusterdir.Files(clusterDir))
	}
	if slices.ContainsFunc(needed, func(other string) bool { return isSameFile(other, existing) }) {
		return o.refuse("a file that the cluster needs", "name another file")
	}
	if !existing.IsDir() && !existing.Mode().IsRegular() {
		return problem.Problem{File: o.Path, Cause: "this is not a regular file", Remedy: "name a file to write"}
	}
	old := Identify(path)
	if existing.IsDir() && (old.Kind == "" || old.Kind != o.Content.Kind) {
		return o.refuse("a folder that is not "+string(o.Content.Kind), "move it, or name another output")
	}
	old.Use = cmp.Or(old.Use, currentUse(path, existing))
	// In a cluster directory, even an empty file is somebody's work.
	if o.Force || old.Use == "" && clusterDir == "" && isBlank(path) {
		return nil
	}
	if loss := o.Content.lossOf(old); loss != "" {
		return o.refuse(loss, "name another output, or give --force to replace it")
	}
	return nil
}

// lossOf describes old if c may not replace it, and is otherwise empty.
func (c Content) lossOf(old Content) string {
	sameCluster := slices.ContainsFunc(old.Cluster, func(id string) bool { return slices.Contains(c.Cluster, id) })
	switch {
	case old.Use != "":
		return fmt.Sprintf("%s that %s", cmp.Or(old.Kind, "a file"), old.Use)
	case old.Kind == "":
		return fmt.Sprintf("a file that is not %s, or is damaged", c.Kind)
	case old.Kind != c.Kind:
		return fmt.Sprintf("%s with %s", old.Kind, c.Kind)
	case old.Sealed && !c.Sealed:
		return "a sealed image with one that is not sealed"
	case len(old.Cluster) == 0 || sameCluster || c.AnyCluster:
		return ""
	case len(c.Cluster) == 0:
		return fmt.Sprintf("%s that belongs to a cluster with one that belongs to none", old.Kind)
	case c.Kind == Snapshot:
		return "a snapshot of another cluster, or of this one before it was founded again"
	}
	return fmt.Sprintf("%s of another cluster", old.Kind)
}

func (o Output) refuse(loss, remedy string) error {
	return problem.Problem{File: o.Path, Cause: "this would overwrite " + loss, Remedy: remedy}
}

func isSameFile(path string, file fs.FileInfo) bool {
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, file)
}

// realPath is absolute and has no links. The end of path need not exist.
func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		if filepath.IsAbs(resolved) {
			return resolved
		}
		workingDir, _ := os.Getwd()
		return filepath.Join(atomicfile.Follow(workingDir), resolved)
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
}
