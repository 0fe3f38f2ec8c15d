package media

import (
	"context"

	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/build/sysroot"
)

// rootDir is where unpackSystem leaves the deployed system.
const rootDir = sandbox.WorkDir + "/root"

// writeRepository writes the commit as an archive repository, which any web server can serve.
func writeRepository(ctx context.Context, system sysroot.Sysroot) error {
	if err := sysroot.Unpack(ctx, systemDir, rootDir); err != nil {
		return err
	}
	const repo = "--repo=" + output
	for _, args := range [][]string{
		{"init", repo, "--mode=archive"},
		{"config", repo, "set", "core.min-free-space-percent", "0"},
		{"config", repo, "set", "archive.zlib-level", "2"},
		{"pull-local", repo, "--disable-fsync", rootDir + "/ostree/repo", system.Ref},
		{"summary", repo, "--update"},
	} {
		if err := command.Run(ctx, "ostree", args...); err != nil {
			return err
		}
	}
	return nil
}
