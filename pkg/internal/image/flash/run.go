package flash

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"imgbuild/pkg/internal/progress"
)

// Run writes all targets at once, each with its patch, and returns what became of each.
func Run(ctx context.Context, image *Image, targets []*Target, patches []Patch, verify bool, display *progress.Display) []error {
	errs := make([]error, len(targets))
	var running sync.WaitGroup
	for i, target := range targets {
		running.Go(func() {
			job := newJob(image, target.file, target.Disk.Size, patches[i], verify)
			err := display.Measured("Writing "+target.Path, job.fraction, func() error { return job.write(ctx) })
			if err == nil && verify {
				err = display.Measured("Verifying "+target.Path, job.fraction, func() error { return job.readBack(ctx) })
			}
			if err != nil {
				errs[i] = fmt.Errorf("%s: %w", target.Path, err)
			}
			_ = unix.IoctlSetInt(int(target.file.Fd()), unix.BLKRRPART, 0) // It is a courtesy, which a file has no use for.
		})
	}
	running.Wait()
	return errs
}
