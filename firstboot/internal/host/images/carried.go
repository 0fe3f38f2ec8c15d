package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"imgbuild/pkg/nodeconfig"
)

// carried is complete for an image that a stick has brought. Prune leaves those alone.
const carried = "imgbuild/carried="

// SyncCarried is Sync for the images from a stick. fetch calls use with the archive of the image that has a name.
// Those of an earlier stick lose their pins, and stay until the kubelet needs the room.
func SyncCarried(ctx context.Context, root string, run Runner, wanted, ofOS []nodeconfig.Container, fetch func(name string, use func(archive string) error) error) error {
	listing, err := run.list(ctx)
	if err != nil {
		return err
	}
	var failures []error
	for _, image := range wanted {
		if hasName(ofOS, image.Name) || present(listing, image, carried) {
			continue
		}
		err := fetch(image.Name, func(archive string) error { return run.importArchive(ctx, root, archive) })
		if err == nil {
			_, err = run.ctr(ctx, "label", image.Name, pinned, carried+image.Digest)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("cannot get %s: %w", image.Name, err))
		}
	}
	for line := range strings.Lines(listing) {
		if name, _, _ := strings.Cut(line, " "); strings.Contains(line, carried) && !hasName(wanted, name) && !hasName(ofOS, name) {
			_, err := run.ctr(ctx, "label", name, strings.TrimSuffix(pinned, "pinned"), carried) // An empty value removes a label.
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

func hasName(all []nodeconfig.Container, name string) bool {
	return slices.ContainsFunc(all, func(image nodeconfig.Container) bool {
		return image.Name == name || slices.Contains(image.Aliases, name)
	})
}
