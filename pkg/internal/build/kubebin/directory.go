package kubebin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
)

// programFolders are tried in order. The last is that of the project's server tarball.
var programFolders = []string{".", "bin", "server/bin"}

func fromDirectory(ctx context.Context, c *cache.Cache, request Request, dir string, wanted []lock.Program) error {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return problem.Errorf("kubernetes.source: %s is not a directory", dir).WithRemedy("use %s, %s or a directory of programs", Upstream, CondaForge)
	}
	paths := make([]string, len(wanted))
	var absent []string
	var faults []error
	for i, program := range wanted {
		paths[i] = findProgram(dir, program.Name)
		if paths[i] == "" {
			absent = append(absent, program.Name)
		} else if err := checkProgram(paths[i], program.Name, request); err != nil {
			faults = append(faults, fmt.Errorf("%s %w", paths[i], err))
		}
	}
	if len(absent) > 0 {
		faults = append(faults, problem.Errorf("%s lacks %s", request.Source, strings.Join(absent, ", ")).
			WithRemedy("put all of the release's programs there, as a lock serves both roles"))
	}
	if len(faults) > 0 {
		return errors.Join(faults...)
	}
	return eachProgram(ctx, wanted, func(_ context.Context, i int) error {
		file, err := os.Open(paths[i])
		if err != nil {
			return err
		}
		defer file.Close()
		return store(c, file, &wanted[i], request.Source)
	})
}

func findProgram(dir, name string) string {
	for _, folder := range programFolders {
		path := filepath.Join(dir, folder, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return path
		}
	}
	return ""
}

// eachProgram works on a few programs at a time, and stops at the first failure.
func eachProgram(ctx context.Context, wanted []lock.Program, work func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for i := range wanted {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return work(ctx, i)
		})
	}
	return group.Wait()
}
