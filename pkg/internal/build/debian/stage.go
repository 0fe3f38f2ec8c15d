package debian

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/terminal"
	"imgbuild/pkg/internal/build/codedigest"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/input/field"
)

// stageCode is the source of every package that the stages before the system run.
var stageCode = sync.OnceValues(func() (codedigest.Code, error) {
	return codedigest.Read(
		codedigest.Package{Member: unpack, Files: sources},
		codedigest.Package{Member: command.Run, Files: command.Source},
		codedigest.Package{Member: problem.New, Files: problem.Source},
		codedigest.Package{Member: terminal.Line, Files: terminal.Source},
		codedigest.Package{Member: lock.Read, Files: lock.Source},
		codedigest.Package{Member: sandbox.Check, Files: sandbox.Source},
		codedigest.Package{Member: field.RealPath, Files: field.Source},
	)
})

// recipeOf digests the code that roots can run.
func recipeOf(roots ...any) (string, error) {
	code, err := stageCode()
	if err != nil {
		return "", err
	}
	return code.Digest(roots...)
}

// unpackStage returns the folder that fill makes on the host, from the files of packages.
// fill must be a named function.
func (b *Builder) unpackStage(ctx context.Context, kind, step string, packages []lock.Package,
	fill func(ctx context.Context, debs []string, dir string) error,
) (string, error) {
	code, err := recipeOf(fill)
	if err != nil {
		return "", err
	}
	key := cache.KeyOf(struct {
		Code     string
		Packages []lock.Package
	}{code, packages})
	return b.Cache.LastingEntry(ctx, kind, key, func(dir string) error {
		debs, err := b.debs(ctx, packages)
		if err != nil {
			return err
		}
		return b.Progress.Step(step, func() error { return fill(ctx, slices.Sorted(maps.Values(debs)), dir) })
	})
}

// sandboxStage is a slow stage. Other releases of imgbuild share its result, as long as its job's code is the same.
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
	code, err := recipeOf(s.job, s.job.Work)
	if err != nil {
		return "", err
	}
	stages := map[string]string{"tools": filepath.Base(s.tools)}
	for name, dir := range s.earlier {
		stages[name] = filepath.Base(dir)
	}
	key := cache.KeyOf(struct {
		Code    string
		Input   T
		Debs    []lock.Package
		Stages  map[string]string
		Created int64
	}{code, s.input, s.debs, stages, b.Lock.Created.Unix()})
	return b.Cache.LastingEntry(ctx, s.job.Name, key, func(dir string) error {
		inputs, err := b.debs(ctx, s.debs)
		if err != nil {
			return err
		}
		maps.Copy(inputs, s.earlier)
		return b.Progress.Step(s.step, func() error {
			return s.job.Run(ctx, sandbox.Mounts{Tools: s.tools, Inputs: inputs, Output: dir}, b.Lock.Created, s.input)
		})
	})
}
