package lab

import (
	"context"
	"errors"
	"os"

	"imgbuild/internal/text/problem"
)

// Down removes all of the lab, and reports whether there was any. It asks no API server. The
// folder goes last, so a Down that fails can be run again.
func (l *Lab) Down(ctx context.Context, uri string) (found bool, err error) {
	release, err := l.owner.Claim()
	if err != nil {
		return false, err
	}
	defer release()
	if err := l.load(); err != nil && !errors.Is(err, errDamaged) {
		return false, err
	}
	_, statErr := os.Stat(l.dir)
	found = statErr == nil
	providers := []string{l.state.Provider}
	if !l.exists() { // Its tags may still be anywhere. The namespaces' sweep covers QEMU's processes too.
		providers, l.state.URI = []string{Namespace, Libvirt}, uri
	}
	for _, name := range providers {
		if err := l.connect(ctx, name); err != nil && (l.exists() || uri != "") {
			return found, err
		} else if err != nil {
			continue // This host has no libvirt.
		}
		existing, _ := l.machines(ctx) // Destroy has its own way past a damaged record.
		found = found || len(existing) > 0
		if err := l.provider.Destroy(ctx); err != nil {
			return found, problem.Errorf("%w", err).WithRemedy("run 'imgbuild lab down' again when that is repaired")
		}
	}
	return found, l.removeFolder()
}

func (l *Lab) removeFolder() error {
	if err := os.RemoveAll(l.path(stateFile)); err != nil {
		return err
	}
	return os.RemoveAll(l.dir)
}
