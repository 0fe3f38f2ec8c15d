package clusterdir

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/input/field"
)

func (c Checkout) git(ctx context.Context, args ...string) (string, error) {
	return command.Output(exec.CommandContext(ctx, "git", append([]string{"-C", c.dir}, args...)...))
}

const detached = "HEAD"

func (c Checkout) head(ctx context.Context) string {
	id, _ := c.git(ctx, "rev-parse", "--verify", "--quiet", "HEAD")
	return strings.TrimSpace(id)
}

// hasLeft reports whether the checkout has gone back from a commit, or without a branch has gone elsewhere.
// A rebase or an amendment on a branch is neither.
func (c Checkout) hasLeft(ctx context.Context, commit string) bool {
	isAncestor := func(older, newer string) bool {
		_, err := c.git(ctx, "merge-base", "--is-ancestor", "--end-of-options", older, newer)
		return err == nil
	}
	return !isAncestor(commit, "HEAD") && (isAncestor("HEAD", commit) || c.branch(ctx) == detached)
}

// sources returns git's pathspecs for the directory, and for its shared folder and what its links lead to, if those are in the repository.
func (c Checkout) sources(ctx context.Context) []string {
	paths := []string{"."}
	top, _ := c.git(ctx, "rev-parse", "--show-toplevel")
	if shared := c.settings.sharedDir(); shared != "" {
		if inside, found := strings.CutPrefix(atomicfile.Follow(absolute(shared)), strings.TrimSpace(top)+"/"); found {
			paths = append(paths, ":(top,literal)"+inside)
		}
	}
	entries, _ := c.git(ctx, "ls-files", "-z", "--stage")
	for entry := range strings.SplitSeq(entries, "\x00") {
		_, name, _ := strings.Cut(entry, "\t")
		if !strings.HasPrefix(entry, gitLinkMode) {
			continue
		}
		target, _ := filepath.EvalSymlinks(filepath.Join(absolute(c.dir), name))
		if inside, found := strings.CutPrefix(target, strings.TrimSpace(top)+"/"); found {
			paths = append(paths, ":(top,literal)"+inside)
		}
	}
	return paths
}

const gitLinkMode = "120000"

// branch returns detached for a checkout without one, and "" outside git.
func (c Checkout) branch(ctx context.Context) string {
	name, _ := c.git(ctx, "rev-parse", "--abbrev-ref", "HEAD")
	return strings.TrimSpace(name)
}

// Commits returns the latest git commits that changed the directory, children before parents.
// A directory outside git has none.
func (c Checkout) Commits(ctx context.Context, limit int) []string {
	ids, _ := c.revList(ctx, "--topo-order", "--max-count", strconv.Itoa(limit))
	return strings.Fields(ids)
}

// CommitBefore returns the last of Commits that was made before a time, or "".
func (c Checkout) CommitBefore(ctx context.Context, when time.Time) string {
	id, _ := c.revList(ctx, "--max-count=1", "--before="+when.Format(time.RFC3339))
	return strings.TrimSpace(id)
}

func (c Checkout) revList(ctx context.Context, flags ...string) (string, error) {
	return c.git(ctx, slices.Concat([]string{"rev-list"}, flags, []string{"HEAD", "--"}, c.sources(ctx))...)
}

// SpecAt compiles the directory as it was in one of its Commits.
func (c Checkout) SpecAt(ctx context.Context, commit string) (clusterspec.Spec, error) {
	temp, err := os.MkdirTemp("", "imgbuild-commit-")
	if err != nil {
		return clusterspec.Spec{}, err
	}
	defer os.RemoveAll(temp)
	dir, err := c.checkOut(ctx, commit, absolute(temp))
	if err != nil {
		return clusterspec.Spec{}, err
	}
	// Git has no secrets/, and charts and registries may name files there.
	_ = os.Symlink(filepath.Join(absolute(c.dir), secretsDir), filepath.Join(dir, secretsDir)) // It fails if git does have them.
	earlier, err := Open(dir)
	if err != nil {
		return clusterspec.Spec{}, err
	}
	if shared := earlier.settings.sharedDir(); field.Within(shared, atomicfile.Follow(absolute(temp))) {
		_ = os.Symlink(filepath.Join(absolute(c.settings.sharedDir()), secretsDir), filepath.Join(shared, secretsDir))
	}
	return earlier.Spec()
}

// checkOut writes a commit's sources below temp, and returns the cluster directory among them.
// It uses an index of its own, so the user's stays as it is.
func (c Checkout) checkOut(ctx context.Context, commit, temp string) (string, error) {
	git := func(input string, args ...string) (string, error) {
		process := exec.CommandContext(ctx, "git", append([]string{"-C", c.dir}, args...)...)
		process.Env = append(os.Environ(), "GIT_INDEX_FILE="+filepath.Join(temp, "index"))
		process.Stdin = strings.NewReader(input)
		return command.Output(process)
	}
	if _, err := git("", "read-tree", commit); err != nil {
		return "", err
	}
	names, err := git("", append([]string{"ls-files", "-z", "--"}, c.sources(ctx)...)...)
	if err != nil {
		return "", err
	}
	if _, err := git(names, "checkout-index", "-z", "--stdin", "--prefix="+temp+"/tree/"); err != nil {
		return "", err
	}
	prefix, err := git("", "rev-parse", "--show-prefix")
	return filepath.Join(temp, "tree", strings.TrimSuffix(prefix, "\n")), err
}
