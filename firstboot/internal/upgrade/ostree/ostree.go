// Package ostree runs the ostree commands that an upgrade needs.
package ostree

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"imgbuild/internal/api/release"
	"imgbuild/internal/osimage/bootmenu"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// BootedPath exists on a system that has booted a deployment.
const BootedPath = "/run/ostree-booted"

const (
	// ownRefs are the image's refs, and keptRef. Once they are gone, only deployments keep a commit.
	ownRefs = "imgbuild"
	keptRef = ownRefs + "/fetched"
	remote  = "imgbuild-releases"
)

// System is the ostree system under Root.
type System struct {
	Root string
	Run  func(ctx context.Context, program string, args ...string) (string, error)
}

// Deployment is one entry of the boot menu.
type Deployment struct {
	StateRoot, Commit string
	Booted            bool
}

// Deployments are in the order of the boot menu.
type Deployments []Deployment

// Booted returns the index of the one that runs.
func (d Deployments) Booted() int {
	return slices.IndexFunc(d, func(one Deployment) bool { return one.Booted })
}

// Has reports whether one of them is of a commit.
func (d Deployments) Has(commit string) bool {
	return slices.ContainsFunc(d, func(one Deployment) bool { return one.Commit == commit })
}

var statusLine = regexp.MustCompile(`(?m)^([* ]) (\S+) ([0-9a-f]{64})\.\d+`)

// Deployments fails unless one of them runs.
func (s System) Deployments(ctx context.Context) (Deployments, error) {
	status, err := s.Run(ctx, "ostree", "admin", "status", "--sysroot="+s.Root)
	var all Deployments
	for _, match := range statusLine.FindAllStringSubmatch(status, -1) {
		all = append(all, Deployment{StateRoot: match[2], Commit: match[3], Booted: match[1] == "*"})
	}
	if err == nil && all.Booted() < 0 {
		err = problem.New("this machine has booted none of ostree's deployments", "see 'ostree admin status'")
	}
	return all, err
}

// RepoDir is the repository's folder.
func (s System) RepoDir() string { return filepath.Join(s.Root, "ostree/repo") }

func (s System) repo(ctx context.Context, args ...string) error {
	_, err := s.Run(ctx, "ostree", append([]string{"--repo=" + s.RepoDir()}, args...)...)
	return err
}

func (s System) admin(ctx context.Context, verb string, args ...string) error {
	_, err := s.Run(ctx, "ostree", append([]string{"admin", verb, "--sysroot=" + s.Root}, args...)...)
	return err
}

// ApplyDelta adds a delta's objects. It checks no signature.
func (s System) ApplyDelta(ctx context.Context, file string) error {
	return s.repo(ctx, "static-delta", "apply-offline", file)
}

// Pull fetches the objects of a commit that the repository lacks, and checks each one's digest.
func (s System) Pull(ctx context.Context, url, commit string) error {
	if err := s.repo(ctx, "remote", "add", "--force", "--no-gpg-verify", remote, url); err != nil {
		return err
	}
	err := s.repo(ctx, "pull", "--untrusted", "--disable-static-deltas", remote, commit)
	return errors.Join(err, s.repo(context.WithoutCancel(ctx), "remote", "delete", remote))
}

// Keep saves one commit from being pruned before it is deployed.
func (s System) Keep(ctx context.Context, commit string) error {
	return s.repo(ctx, "refs", "--force", "--create="+keptRef, commit)
}

// CommitObject returns what a commit's signature is of.
func (s System) CommitObject(commit string) ([]byte, error) {
	return os.ReadFile(filepath.Join(s.RepoDir(), release.CommitPath(commit)))
}

// Image returns the description in a commit.
func (s System) Image(ctx context.Context, commit string) (nodeconfig.Image, error) {
	text, err := s.Run(ctx, "ostree", "--repo="+s.RepoDir(), "cat", commit, nodeconfig.ImagePath)
	if err != nil {
		return nodeconfig.Image{}, err
	}
	return nodeconfig.ParseImage([]byte(text))
}

// CheckOut copies one file of a commit into a folder.
func (s System) CheckOut(ctx context.Context, commit, path, dir string) error {
	return s.repo(ctx, "checkout", "--union", "--force-copy", "--subpath="+path, commit, dir)
}

// KernelArgs returns the kernel arguments of the deployment at an index, without ostree's own.
func (s System) KernelArgs(index int) ([]string, error) {
	entries, err := bootmenu.Read(filepath.Join(s.Root, "boot/loader"))
	if err != nil || index >= len(entries) {
		return nil, errors.Join(errors.New("cannot read the running system's boot entry"), err)
	}
	return slices.DeleteFunc(entries[index].Args, regexp.MustCompile(`^ostree=`).MatchString), nil
}

// Deploy puts a commit first in the boot menu, with the changes that the running system has in
// /etc. The running deployment becomes the second, and any other is dropped.
func (s System) Deploy(ctx context.Context, stateRoot, commit string, kernelArgs []string) error {
	args := []string{"--os=" + stateRoot, "--karg-none"}
	for _, arg := range kernelArgs {
		args = append(args, "--karg-append="+arg)
	}
	return s.admin(ctx, "deploy", append(args, commit)...)
}

// Undeploy takes the deployment at an index out of the menu.
func (s System) Undeploy(ctx context.Context, index int) error {
	return s.admin(ctx, "undeploy", fmt.Sprint(index))
}

// Prune removes every object that no deployment has, nor the commit kept, which may be empty.
func (s System) Prune(ctx context.Context, kept string) error {
	if err := s.repo(ctx, "refs", "--delete", ownRefs); err != nil {
		return err
	}
	if kept != "" {
		if err := s.Keep(ctx, kept); err != nil {
			return err
		}
	}
	return s.admin(ctx, "cleanup")
}
