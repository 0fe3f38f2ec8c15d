package upgrade

import (
	"context"

	"imgbuild/firstboot/internal/upgrade/loaders"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
)

// loadersSeenPath has the last commit whose boot loaders the ESP was compared with, so that other boots leave it unmounted.
const loadersSeenPath = "/var/lib/imgbuild/boot-loaders"

// hasLoadersToOffer holds once a release is kept. A disk that is as it was written has its OS's own loaders.
func (m *Machine) hasLoadersToOffer(s *situation) bool {
	return s.Trial == nil && s.Previous.Commit != "" && fileio.Exists(m.Root, bootlayout.LoadersInOS) && fileio.Text(m.Root, loadersSeenPath) != s.running.Commit
}

func (m *Machine) updateLoaders(ctx context.Context, s *situation) error {
	if !m.hasLoadersToOffer(s) {
		return nil
	}
	err := m.withESP(ctx, func(esp string) error {
		updated, err := loaders.Update(esp, m.path(bootlayout.LoadersInOS), m.Image.Arch, func(shim []byte) error { return loaders.CheckTrusted(m.Root, shim) })
		if updated && err == nil {
			m.sayf("the boot loaders are now those of %s", s.running)
		}
		return err
	})
	if err != nil {
		return err
	}
	return atomicfile.Write(m.path(loadersSeenPath), []byte(s.running.Commit+"\n"), 0o644)
}
