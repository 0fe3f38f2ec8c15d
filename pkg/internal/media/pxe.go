package media

import (
	"context"
	"errors"
	"os"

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
	if err := errors.Join(unpackSystem(ctx), os.Mkdir(output, 0o755)); err != nil {
		return err
	}
	live, liveErr := writeRootImage(ctx, output+"/"+bootlayout.RootFile, in)
	// Ignition may have to run before the root image is fetched.
	ignition, ignitionErr := os.ReadFile(rootDir + in.System.Deployment() + bootlayout.IgnitionInOS)
	script, err := ipxe.Standalone(in.System.KernelArgs)
	errs := []error{liveErr, ignitionErr, err, writeFile(output+"/"+embedarea.PXEScript, script),
		writeLiveInitramfs(ctx, output+"/"+embedarea.PXEInitramfs, in, live, member{bootlayout.IgnitionInInitramfs, ignition})}
	for name, source := range map[string]string{
		embedarea.PXEKernel:     systemDir + "/" + sysroot.KernelFile,
		embedarea.PXEBIOSLoader: loaders + embedarea.PXEBIOSLoader,
		embedarea.PXEUEFILoader: loaders + embedarea.PXEUEFILoader,
	} {
		errs = append(errs, command.Run(ctx, "install", "--mode=0644", source, output+"/"+name))
	}
	return errors.Join(errs...)
}
