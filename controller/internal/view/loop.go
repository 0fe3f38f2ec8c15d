package view

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"imgbuild/internal/kube/records"
)

// Loop has work done for each key that is added, one at a time for a key, until it succeeds.
type Loop struct {
	workqueue.TypedRateLimitingInterface[string]
	// Timeout bounds one piece of work.
	Timeout time.Duration

	what string
	work func(ctx context.Context, key string) error
}

// NewLoop returns a loop that has not started. what completes "cannot ..." in the log.
func NewLoop(what string, work func(ctx context.Context, key string) error) *Loop {
	delays := workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, 15*time.Second)
	return &Loop{workqueue.NewTypedRateLimitingQueue(delays), time.Minute, what, work}
}

// Run returns when ctx ends.
func (l *Loop) Run(ctx context.Context, workers int) {
	context.AfterFunc(ctx, l.ShutDown)
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, over := l.Get(); !over; key, over = l.Get() {
				l.do(ctx, key)
			}
		})
	}
	running.Wait()
}

func (l *Loop) do(ctx context.Context, key string) {
	defer l.Done(key)
	bounded, cancel := context.WithTimeout(ctx, l.Timeout)
	defer cancel()
	err := l.work(bounded, key)
	if err == nil {
		l.Forget(key)
		return
	}
	if ctx.Err() == nil && !records.LostRace(err) {
		slog.Warn("cannot "+l.what, "of", key, "cause", err)
	}
	l.AddRateLimited(key)
}

// Retry repeats work until it succeeds or ctx ends.
func Retry(ctx context.Context, what string, work func() error) error {
	var reported string
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) {
		err := work()
		if err != nil && !records.LostRace(err) && err.Error() != reported {
			reported = err.Error()
			slog.Warn("cannot "+what+" yet", "cause", err)
		}
		return err == nil, nil
	})
}
