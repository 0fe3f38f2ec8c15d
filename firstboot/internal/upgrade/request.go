package upgrade

import (
	"context"
	"errors"
	"time"

	"imgbuild/internal/api/release"
)

// DefaultReadyTimeout is a new release's time to be as well as the old one.
const DefaultReadyTimeout = 10 * time.Minute

// Request is an operator's, at the node itself.
type Request struct {
	Source release.Source
	// Sequence is 0 for the newest release.
	Sequence                                int
	Rollback, Retry, KeepPods, DownloadOnly bool
	ReadyTimeout                            time.Duration
}

// Do carries out a request with no controller. Unless there is nothing to install, it ends by asking
// for the reboot.
func (m *Machine) Do(ctx context.Context, request Request) error {
	mv := move{rollback: request.Rollback, keepPods: request.KeepPods, readyTimeout: request.ReadyTimeout}
	if request.Rollback {
		if err := m.checkUpgradable(); err != nil {
			return errors.New("this node has nothing to go back to, as " + err.Error())
		}
		return m.install(ctx, mv)
	}
	chosen, err := m.fetch(ctx, request.Source, wish{sequence: request.Sequence, retry: request.Retry, ordered: true})
	switch {
	case errors.Is(err, errRunsIt):
		m.sayf("this node runs %s already", chosen)
		return nil
	case err != nil:
		return err
	case request.DownloadOnly:
		m.sayf("%s is on this node, and the same command without --download-only installs it", chosen)
		return nil
	}
	mv.to, mv.bootSize = chosen.OS(), chosen.BootSize
	return m.install(ctx, mv)
}
