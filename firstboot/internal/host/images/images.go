// Package images puts the container images that ship in the OS into containerd.
package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const (
	// pinned keeps the kubelet from collecting an image that no registry could replace.
	pinned = "io.cri-containerd.pinned=pinned"
	// complete is put on last, with the digest. containerd lists an image before it has
	// unpacked it, so being listed does not show that an import finished.
	complete = "imgbuild/imported="
	storeDir = "/var/lib/containerd"
)

// Runner runs a program and returns its standard output.
type Runner func(ctx context.Context, program string, args ...string) (string, error)

// Sync imports and pins each image that is missing or has changed, and tells progress
// before it does. Those for which the kubelet need not wait come last. One that fails does not
// hold up the others.
func Sync(ctx context.Context, root string, run Runner, wanted []nodeconfig.Container, progress func(name string, urgent bool)) error {
	if len(wanted) == 0 {
		return nil
	}
	listing, err := run.list(ctx)
	if err != nil {
		return err
	}
	var urgent, later []nodeconfig.Container
	for _, image := range wanted {
		switch {
		case present(listing, image, complete):
		// An add-on's pod waits for its image, and never pulls one. But it would run an earlier OS's.
		case isAddOn(image) && !strings.Contains(listing, "\n"+image.Name+" "):
			later = append(later, image)
		default:
			urgent = append(urgent, image)
		}
	}
	// pause comes first in any case, and by itself is in place long before the kubelet has a pod.
	if len(urgent) == 1 && strings.HasPrefix(urgent[0].Name, nodeconfig.ImageRepository+"/pause:") {
		urgent, later = nil, append(urgent, later...)
	}
	var failures []error
	imports := map[string]error{} // Several images may be in one archive.
	for index, image := range append(urgent, later...) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		progress(image.Name, index < len(urgent) || len(failures) > 0)
		err, tried := imports[image.File]
		if !tried {
			err = run.importArchive(ctx, root, filepath.Join(root, nodeconfig.ContainerDir, image.File))
			imports[image.File] = err
		}
		if err == nil {
			_, err = run.ctr(ctx, "label", image.Name, pinned, complete+image.Digest)
		}
		if err != nil {
			failures = append(failures, problem.Errorf("cannot import %s (%w)", image.Name, err).WithRemedy("check the free space in /var"))
		}
	}
	return errors.Join(failures...)
}

func isAddOn(image nodeconfig.Container) bool {
	return strings.HasPrefix(image.Name, nodeconfig.ImageRepository+"/") && strings.HasSuffix(image.Name, ":node")
}

// Check fails unless Sync has nothing to do.
func Check(ctx context.Context, run Runner, wanted []nodeconfig.Container) error {
	listing, err := run.list(ctx)
	for _, image := range wanted {
		if err == nil && !present(listing, image, complete) {
			err = fmt.Errorf("the container image %s was not imported", image.Name)
		}
	}
	return err
}

// Prune removes the images that Sync has imported for another OS, which their pins keep from the
// kubelet's own collection. They go under all their names, since containerd adds one for the digest.
func Prune(ctx context.Context, run Runner, wanted []nodeconfig.Container) error {
	listing, err := run.list(ctx)
	if err != nil {
		return err
	}
	names, stale := map[string][]string{}, map[string]bool{}
	for line := range strings.Lines(listing) {
		if columns := strings.Fields(line); len(columns) > 3 {
			digest := columns[2]
			names[digest] = append(names[digest], columns[0])
			stale[digest] = stale[digest] || strings.Contains(columns[len(columns)-1], complete)
		}
	}
	for _, image := range wanted {
		delete(stale, image.Digest)
	}
	var unwanted []string
	for digest := range stale {
		if stale[digest] {
			unwanted = append(unwanted, names[digest]...)
		}
	}
	// One whose new content has yet to be imported is better than none.
	unwanted = slices.DeleteFunc(unwanted, func(name string) bool { return hasName(wanted, name) })
	if len(unwanted) > 0 {
		_, err = run.ctr(ctx, append([]string{"remove"}, slices.Sorted(slices.Values(unwanted))...)...)
	}
	return err
}

func (run Runner) ctr(ctx context.Context, args ...string) (string, error) {
	return run(ctx, "ctr", append([]string{"--namespace", "k8s.io", "--connect-timeout", "2m", "images"}, args...)...)
}

func (run Runner) importArchive(ctx context.Context, root, path string) error {
	if _, err := run.ctr(ctx, "import", path); err != nil {
		return err
	}
	return flush(filepath.Join(root, storeDir))
}

func (run Runner) list(ctx context.Context) (string, error) {
	listing, err := run.ctr(ctx, "list")
	if err != nil {
		return "", problem.Errorf("containerd does not answer (%w)", err).WithRemedy("see 'journalctl -u containerd'")
	}
	return listing, nil
}

// present reads ctr's table: REF TYPE DIGEST SIZE PLATFORMS LABELS.
func present(listing string, image nodeconfig.Container, mark string) bool {
	// An earlier release may have imported the same content under fewer names.
	if slices.ContainsFunc(image.Aliases, func(alias string) bool { return !strings.Contains(listing, "\n"+alias+" ") }) {
		return false
	}
	for line := range strings.Lines(listing) {
		if columns := strings.Fields(line); len(columns) > 3 && columns[0] == image.Name {
			labels := strings.Split(columns[len(columns)-1], ",")
			return columns[2] == image.Digest && slices.Contains(labels, pinned) && slices.Contains(labels, mark+image.Digest)
		}
	}
	return false
}

// flush makes the unpacked layers durable, which containerd does not.
func flush(dir string) error {
	handle, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // containerd was configured to keep its data elsewhere.
	} else if err != nil {
		return err
	}
	defer handle.Close()
	return unix.Syncfs(int(handle.Fd()))
}
