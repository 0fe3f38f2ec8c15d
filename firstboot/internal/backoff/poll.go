package backoff

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Poll calls try twice a second until it succeeds. After timeout it returns the last failure.
func Poll(ctx context.Context, timeout time.Duration, try func() error) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		err = try()
		return err == nil, nil
	})
	return err
}
