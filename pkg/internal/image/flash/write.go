package flash

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image/blockmap"
	"imgbuild/pkg/internal/progress"
)

const (
	sectorSize = 512
	chunkSize  = 4 << 20
	// tableSize covers a partition table, at either end of a disk.
	tableSize = 1 << 20
	// inFlight chunks keep a disk busy while the next is read.
	inFlight = 2
)

// Patch replaces a part of the image, for one target.
type Patch struct {
	Offset int64
	Data   []byte
}

type medium interface {
	io.ReaderAt
	io.WriterAt
	Sync() error
}

// job is the writing of one target.
type job struct {
	image   *Image
	to      medium
	size    int64
	patches []Patch
	// chunks are in the order of writing, which ends with the partition table.
	chunks []blockmap.Range
	done   atomic.Int64
}

func newJob(image *Image, to medium, size int64, patch Patch, verify bool) *job {
	j := &job{image: image, to: to, size: size, patches: []Patch{patch}}
	j.chunks = blockmap.Split(image.used, chunkSize)
	first := j.chunks[0]
	// An earlier backup table, at the end of the disk, would contradict the image's.
	past := inBlocks(image.Size)
	if end := size / blockmap.BlockSize * blockmap.BlockSize; end > past {
		start := max(past, end-tableSize)
		j.chunks = append(j.chunks, blockmap.Range{Start: start, Size: size - start})
		// A stick that is smaller than it says maps these onto others, or forgets them.
		for offset := start - blockmap.BlockSize; offset >= past && verify; offset = lowerPowerOfTwo(offset) {
			stamp := Patch{offset, make([]byte, blockmap.BlockSize)}
			_, _ = rand.Read(stamp.Data) // It never fails.
			j.patches, j.chunks = append(j.patches, stamp), append(j.chunks, blockmap.Range{Start: offset, Size: blockmap.BlockSize})
		}
	}
	j.chunks = append(j.chunks[1:], first)
	return j
}

func inBlocks(size int64) int64 {
	return (size + blockmap.BlockSize - 1) / blockmap.BlockSize * blockmap.BlockSize
}

func lowerPowerOfTwo(n int64) int64 {
	power := int64(1)
	for power*2 < n {
		power *= 2
	}
	return power
}

// fraction is how much of the present pass is done.
func (j *job) fraction() float64 { return float64(j.done.Load()) / float64(blockmap.Total(j.chunks)) }

// write leaves a disk without a partition table until all else is on it.
func (j *job) write(ctx context.Context) error {
	last := len(j.chunks) - 1
	write := func(chunk blockmap.Range, want, _ []byte) error {
		_, err := j.to.WriteAt(want, chunk.Start)
		return err
	}
	for _, step := range []func() error{
		j.eraseTable,
		func() error { return j.each(ctx, j.chunks[:last], write) }, j.to.Sync,
		func() error { return j.each(ctx, j.chunks[last:], write) }, j.to.Sync,
	} {
		if err := step(); err != nil {
			return explain(err)
		}
	}
	return nil
}

// readBack reads all back. A disk that fails is left without a partition table, so that it cannot be taken for good.
func (j *job) readBack(ctx context.Context) error {
	j.done.Store(0)
	err := j.each(ctx, j.chunks, func(chunk blockmap.Range, want, got []byte) error {
		if _, err := j.to.ReadAt(got, chunk.Start); err != nil {
			return err
		}
		if !bytes.Equal(got, want) {
			return problem.Errorf("%w near %s: it is faulty, or smaller than it says", errMismatch, blockdev.Size(chunk.Start)).WithRemedy("use another")
		}
		return nil
	})
	if err != nil && ctx.Err() == nil {
		_ = j.eraseTable() // The disk may be gone.
	}
	return explain(err)
}

var (
	errMismatch = errors.New("it does not give back what was written")
	errSource   = errors.New("cannot read the image")
)

func explain(err error) error {
	if err == nil || errors.Is(err, errMismatch) || errors.Is(err, errSource) || errors.Is(err, context.Canceled) {
		return err
	}
	// Not wrapped: a device that has shrunk is no full disk to make room on.
	return problem.Errorf("it was pulled out or is failing (%s)", err.Error()).WithRemedy("plug it in again and start over, or use another")
}

func (j *job) eraseTable() error {
	return withBuffer(func(zeros []byte) error {
		_, err := j.to.WriteAt(zeros[:min(tableSize, j.size)], 0)
		return errors.Join(err, j.to.Sync())
	})
}

// each calls do with what each chunk is to hold, and with a spare buffer of that size.
func (j *job) each(ctx context.Context, chunks []blockmap.Range, do func(chunk blockmap.Range, want, spare []byte) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range inFlight {
		group.Go(func() error {
			return withBuffer(func(buffer []byte) error {
				for i := next.Add(1) - 1; i < int64(len(chunks)) && ctx.Err() == nil; i = next.Add(1) - 1 {
					// A device takes only whole sectors.
					size := min((chunks[i].Size+sectorSize-1)/sectorSize*sectorSize, j.size-chunks[i].Start)
					if err := j.fill(buffer[:size], chunks[i].Start); err != nil {
						return err
					}
					if err := do(chunks[i], buffer[:size], buffer[chunkSize:][:size]); err != nil {
						return err
					}
					j.done.Add(chunks[i].Size)
				}
				return ctx.Err()
			})
		})
	}
	return group.Wait()
}

// fill reads the patched image, which goes on with zeros.
func (j *job) fill(buffer []byte, offset int64) error {
	inImage := min(max(j.image.Size-offset, 0), int64(len(buffer)))
	if _, err := j.image.file.ReadAt(buffer[:inImage], offset); err != nil {
		return fmt.Errorf("%w: %w", errSource, err)
	}
	clear(buffer[inImage:])
	for _, patch := range j.patches {
		if from, to := max(patch.Offset, offset), min(patch.Offset+int64(len(patch.Data)), offset+int64(len(buffer))); from < to {
			copy(buffer[from-offset:to-offset], patch.Data[from-patch.Offset:])
		}
	}
	return nil
}

// withBuffer lends two chunks of zeros that start on a page, as direct access to a device needs.
func withBuffer(use func([]byte) error) error {
	buffer, err := unix.Mmap(-1, 0, 2*chunkSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	return errors.Join(use(buffer), unix.Munmap(buffer))
}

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
