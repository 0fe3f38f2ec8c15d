// Package backoff spaces out attempts that never give up.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Backoff doubles a delay from First up to Max.
type Backoff struct {
	First, Max time.Duration
	current    time.Duration
}

// Next returns the next delay, less up to a half, so that a rack of machines that were
// switched on together do not ask together.
func (b *Backoff) Next() time.Duration {
	b.current = min(max(2*b.current, b.First), b.Max)
	return b.current - rand.N(b.current/2+1)
}

// Wait sleeps for the next delay. It returns false if ctx ends first.
func (b *Backoff) Wait(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Sleep returns false if ctx ends before the delay does.
func Sleep(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
	return ctx.Err() == nil
}

// Default suits anything that a node keeps trying.
func Default() Backoff { return Backoff{First: 2 * time.Second, Max: time.Minute} }

// Poll calls try twice a second until it succeeds. After timeout it returns the last failure.
func Poll(ctx context.Context, timeout time.Duration, try func() error) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		err = try()
		return err == nil, nil
	})
	return err
}
