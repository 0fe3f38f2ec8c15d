package debian

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/cache"
)

// unpackStage returns the folder that fill makes on the host, from the files of packages.
func (b *Builder) unpackStage(ctx context.Context, kind, step string, packages []lock.Package,
	fill func(ctx context.Context, debs []string, dir string) error,
) (string, error) {
	return b.Cache.Entry(ctx, kind, cache.KeyOf(packages), func(dir string) error {
		debs, err := b.debs(ctx, packages)
		if err != nil {
			return err
		}
		return b.Progress.Step(step, func() error { return fill(ctx, slices.Sorted(maps.Values(debs)), dir) })
	})
}

// sandboxStage is a stage whose job runs in the sandbox.
type sandboxStage[T any] struct {
	job   sandbox.Job[T]
	input T
	step  string
	tools string
	// debs and earlier, which are stages by name, are the sandbox's inputs.
	debs    []lock.Package
	earlier map[string]string
}

// run returns the stage's folder. Its key is made of all that the job gets.
func (s sandboxStage[T]) run(ctx context.Context, b *Builder) (string, error) {
	stages := map[string]string{"tools": filepath.Base(s.tools)}
	for name, dir := range s.earlier {
		stages[name] = filepath.Base(dir)
	}
	key := cache.KeyOf(struct {
		Input   T
		Debs    []lock.Package
		Stages  map[string]string
		Created int64
	}{s.input, s.debs, stages, b.Lock.Created.Unix()})
	return b.Cache.Entry(ctx, s.job.Name, key, func(dir string) error {
		inputs, err := b.debs(ctx, s.debs)
		if err != nil {
			return err
		}
		maps.Copy(inputs, s.earlier)
		return b.Progress.Step(s.step, func() error {
			return s.job.Run(ctx, sandbox.Mounts{Tools: s.tools, Inputs: inputs, Output: dir, Arch: b.Lock.Arch}, b.Lock.Created, s.input)
		})
	})
}
