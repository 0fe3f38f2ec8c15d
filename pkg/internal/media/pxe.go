package media

import (
	"context"
	"errors"

	"imgbuild/internal/bootlayout"
	"imgbuild/internal/command"
	"imgbuild/pkg/internal/embedarea"
	"imgbuild/pkg/internal/ipxe"
	"imgbuild/pkg/internal/sandbox"
	"imgbuild/pkg/internal/sysroot"
)

// writePXE writes a folder that any web server can serve.
func writePXE(ctx context.Context, in input) error {
	const loaders = sandbox.InputDir + "/loaders/"
	script, err := ipxe.Standalone(in.System.KernelArgs)
	errs := []error{err, writeFile(output+"/"+embedarea.PXEScript, script), writeLiveInitramfs(ctx, output+"/"+embedarea.PXEInitramfs, in)}
	for name, source := range map[string]string{
		embedarea.PXEKernel:     systemDir + "/" + sysroot.KernelFile,
		bootlayout.RootFile:     systemDir + "/" + sysroot.ImageFile,
		embedarea.PXEBIOSLoader: loaders + embedarea.PXEBIOSLoader,
		embedarea.PXEUEFILoader: loaders + embedarea.PXEUEFILoader,
	} {
		errs = append(errs, command.Run(ctx, "install", "--mode=0644", source, output+"/"+name))
	}
	return errors.Join(errs...)
}
