package authorization

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const (
	// pollInterval is short, because a node that has taken over a name waits for it.
	pollInterval   = 250 * time.Millisecond
	retryInterval  = 2 * time.Second
	repairInterval = time.Minute
	// reloadTimeout allows for an API server that misses the change and finds it in its check each minute.
	reloadTimeout = 90 * time.Second
	reviewTimeout = 10 * time.Second

	// disconnectedPath lists the revocations for which the connections have been closed.
	disconnectedPath = "/var/lib/imgbuild/disconnected"
)

var errNotReloaded = problem.Errorf("the API server has not reloaded %s", ConfigPath).WithRemedy("see its log in /var/log/pods")

// Enforcer keeps the API server's config in step with the revocations on the machine.
type Enforcer struct {
	Root string
	// Denies asks this machine's API server about a user.
	Denies func(context.Context, kubeapi.Identity) (bool, error)
	// Disconnect closes the connections to that API server.
	Disconnect func(context.Context) error

	mutex sync.Mutex
}

// Run returns when ctx ends. report gets the result of each pass.
func (e *Enforcer) Run(ctx context.Context, report func(error)) {
	var seen string
	var due time.Time
	for {
		if state := e.sourceState(); state != seen || time.Now().After(due) {
			seen = state
			err := e.Sync(ctx)
			if ctx.Err() != nil {
				return
			}
			report(err)
			due = time.Now().Add(repairInterval)
			if err != nil {
				due = time.Now().Add(retryInterval)
			}
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return
		}
	}
}

// sourceState changes when one of the files does.
func (e *Enforcer) sourceState() string {
	var state strings.Builder
	for _, path := range sourcePaths {
		if info, err := os.Stat(filepath.Join(e.Root, path)); err == nil {
			fmt.Fprintln(&state, path, info.Size(), info.ModTime().UnixNano())
		}
	}
	return state.String()
}

// Sync returns once the API server denies all that is revoked, and has no connection from before.
func (e *Enforcer) Sync(ctx context.Context) error {
	var failure error
	err := backoff.Poll(ctx, reloadTimeout, func() error {
		failure = e.syncOnce(ctx)
		if errors.Is(failure, errNotReloaded) {
			return failure
		}
		return nil
	})
	if err != nil {
		return err
	}
	return failure
}

func (e *Enforcer) syncOnce(ctx context.Context) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	current, err := readDenials(e.Root)
	if err != nil {
		return err
	}
	if err := updateConfig(e.Root, current.authorizers()); err != nil {
		return err
	}

	revoked := current.revoked()
	done := strings.Split(fileio.Text(e.Root, disconnectedPath), "\n")
	var fresh []kubeapi.Identity
	for key, identity := range revoked {
		if !slices.Contains(done, key) {
			fresh = append(fresh, identity)
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	// A watch or an exec is authorized only when it begins. Closing it before the reload would let it begin again.
	if err := e.checkDenied(ctx, fresh); err != nil {
		return err
	}
	if err := e.Disconnect(ctx); err != nil {
		return fmt.Errorf("cannot close the connections to the API server: %w", err)
	}
	text := strings.Join(slices.Sorted(maps.Keys(revoked)), "\n") + "\n"
	_, err = fileio.Keep(filepath.Join(e.Root, disconnectedPath), []byte(text), 0o600)
	return err
}

func (e *Enforcer) checkDenied(ctx context.Context, identities []kubeapi.Identity) error {
	for _, identity := range identities {
		asking, cancel := context.WithTimeout(ctx, reviewTimeout)
		denied, err := e.Denies(asking, identity)
		cancel()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, kubeapi.ErrUnreachable):
			return nil // It reads the config when it starts.
		case err != nil:
			return fmt.Errorf("%w (%w)", errNotReloaded, err)
		case !denied:
			return errNotReloaded
		}
	}
	return nil
}

// Disconnect closes the connections that other machines and pods have to the API server's port.
// Nothing tells which of them belongs to a credential. Clients connect again at once, which
// costs much less than a restart. The control plane's own programs keep their connections.
func Disconnect(ctx context.Context, port uint16) error {
	own, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	filter := fmt.Sprintf("sport = :%d", port)
	for _, address := range own {
		network, ok := address.(*net.IPNet)
		switch {
		case !ok:
		case network.IP.To4() != nil:
			filter += " and not dst " + network.IP.String()
		default:
			filter += " and not dst [" + network.IP.String() + "]"
		}
	}
	return command.Run(ctx, "ss", "--kill", "--tcp", "--numeric", "state", "established", filter)
}
