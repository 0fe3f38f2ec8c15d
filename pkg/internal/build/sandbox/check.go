package sandbox

import (
	"context"
	"os"
	"time"
)

var checkJob = Job[struct{}]{Name: "check", Work: func(context.Context, struct{}) error {
	return os.Chown(WorkDir, idCount-1, idCount-1)
}}

func init() { checkJob.Serve() }

// Check starts an empty sandbox. Its error says what this machine lacks.
func Check(ctx context.Context) error {
	return checkJob.Run(ctx, Mounts{}, time.Time{}, struct{}{})
}
