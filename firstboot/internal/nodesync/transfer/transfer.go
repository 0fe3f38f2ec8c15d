// Package transfer moves large files between a node and the member port of its control planes, in the background:
// a worker's copy of a backup, and the container images that a stick has brought.
package transfer

import (
	"context"
	"crypto/tls"
	"sync"
	"time"

	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/memberapi"
)

const (
	retryInterval = 15 * time.Second
	timeout       = time.Hour
)

// errand is work that is repeated until it succeeds, and then each time that it changes.
type errand struct {
	mutex   sync.Mutex
	running bool
	// done and failed name the work that has last ended so.
	done, failed string
	failure      error
	ended        time.Time
}

// run starts the work unless some is under way, and returns how it has last ended. Work that has succeeded is done
// again after a rest. wake is called after each try.
func (e *errand) run(ctx context.Context, name string, rest time.Duration, wake func(), work func(context.Context) error) (done bool, err error) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	switch name {
	case e.failed:
		rest, err = retryInterval, e.failure
	case e.done:
		done = true
	default:
		rest = 0
	}
	if e.running || time.Since(e.ended) < rest {
		return done, err
	}
	e.running = true
	go func() {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		failure := work(ctx)
		e.mutex.Lock()
		defer e.mutex.Unlock()
		e.running, e.ended, e.failure, e.done, e.failed = false, time.Now(), failure, name, ""
		if failure != nil {
			e.done, e.failed = "", name
		}
		wake()
	}()
	return done, err
}

// clientOf calls control planes as the kubelet.
func clientOf(certified kubelet.Identity) (*memberapi.Client, error) {
	pair, err := tls.X509KeyPair(certified.Access.ClientCert, certified.Access.ClientKey)
	return memberapi.NewClient(pair, trust.Pins(certified.Access.CA)), err
}
