package publish

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/nodeconfig"
)

// bsdiffLimit, in megabytes, is of two versions of a file together. It takes in imgbuild's own
// programs. On larger ones bsdiff needs minutes and gigabytes, and gains little.
const bsdiffLimit = 64

// file is a regular file of a commit.
type file struct {
	Path   string `json:"path"`
	Object string `json:"object"`
	Size   int64  `json:"size"`
}

func filesPath(commit string) string { return "tmp/" + commit + ".files.json" }

// task is one piece of ostree's work on the repository, which is the sandbox's output.
type task struct {
	// Import takes Commit from the input "build". Otherwise a delta is made From another, if that is set.
	Import       bool
	Commit, From string
}

var job = sandbox.Job[task]{Name: "release", Work: work}

func init() { job.Serve() }

func (t task) run(ctx context.Context, tools, repo, build string) error {
	mounts := sandbox.Mounts{Tools: tools, Output: repo}
	if t.Import {
		mounts.Inputs = map[string]string{"build": build}
	}
	return job.Run(ctx, mounts, time.Now(), t)
}

const repoFlag = "--repo=" + sandbox.OutputDir

func work(ctx context.Context, t task) error {
	switch {
	case t.Import:
		if err := command.Run(ctx, "ostree", repoFlag, "pull-local", "--untrusted", sandbox.InputDir+"/build", t.Commit); err != nil {
			return err
		}
	case t.From != "":
		// One file with nothing left out is what a stick can carry, and a download resume.
		return command.Run(ctx, "ostree", repoFlag, "static-delta", "generate", "--inline", "--min-fallback-size=0",
			fmt.Sprint("--max-bsdiff-size=", bsdiffLimit), "--from="+t.From, "--to="+t.Commit)
	}
	return listFiles(ctx, t.Commit)
}

var listedFile = regexp.MustCompile(`^-\d+ \d+ \d+ +(\d+) ([0-9a-f]{64}) (.*)`)

func listFiles(ctx context.Context, commit string) error {
	listing, err := command.Output(exec.CommandContext(ctx, "ostree", repoFlag, "ls", "--recursive", "--checksum", commit))
	if err != nil {
		return err
	}
	var files []file
	for line := range strings.Lines(listing) {
		if match := listedFile.FindStringSubmatch(line); match != nil {
			size, _ := strconv.ParseInt(match[1], 10, 64)
			files = append(files, file{match[3], match[2], size})
		}
	}
	return writeList(sandbox.OutputDir, filesPath(commit), files)
}

// room is what files take on a node that has others already.
func room(files, had []file) (size int64) {
	const block = 4096
	seen := map[string]bool{}
	for _, f := range had {
		seen[f.Object] = true
	}
	for _, f := range files {
		if !seen[f.Object] {
			seen[f.Object] = true
			size += (f.Size + block - 1) / block * block
			if path.Dir(f.Path) == nodeconfig.ContainerDir {
				size += 2 * f.Size // containerd keeps the archive's content, and unpacks it.
			}
		}
	}
	return size
}

func bootSize(files []file) (size int64) {
	for _, f := range files {
		if name := path.Base(f.Path); path.Dir(path.Dir(f.Path)) == "/usr/lib/modules" && (name == "vmlinuz" || name == "initramfs.img") {
			size += f.Size
		}
	}
	return size
}

// objectsOf lists a build's objects by their paths, with their total size. It has one commit.
func objectsOf(build string) (paths []string, size int64, err error) {
	err = fs.WalkDir(os.DirFS(build), "objects", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !objectPath.MatchString(name) {
			return err
		}
		info, err := os.Stat(filepath.Join(build, name))
		if err == nil {
			paths, size = append(paths, name), size+info.Size()
		}
		return err
	})
	if err == nil && len(paths) == 0 {
		err = errors.New("it has no objects")
	}
	return paths, size, err
}

var objectPath = regexp.MustCompile(`^objects/[0-9a-f]{2}/[0-9a-f]{62}\.(commit|dirtree|dirmeta|filez)$`)
