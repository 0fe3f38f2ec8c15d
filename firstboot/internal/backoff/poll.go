package backoff

import (
	"context"
	"time"
)

// Poll calls try twice a second until it succeeds or patience runs out.
func Poll(ctx context.Context, patience time.Duration, try func() error) error {
	for start := time.Now(); ; {
		if err := try(); err == nil || time.Since(start) >= patience {
			return err
		}
		if !Sleep(ctx, 500*time.Millisecond) {
			return ctx.Err()
		}
	}
}
