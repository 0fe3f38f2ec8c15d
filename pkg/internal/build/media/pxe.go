package media

import (
	"context"
	"errors"
	"os"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/ipxe"
	"imgbuild/pkg/internal/build/sysroot"
	"imgbuild/pkg/internal/image"
)

// writePXE writes a folder that any web server can serve.
func writePXE(ctx context.Context, in input) error {
	if err := errors.Join(sysroot.Unpack(ctx, systemDir, rootDir), os.Mkdir(output, 0o755)); err != nil {
		return err
	}
	live, liveErr := writeRootImage(ctx, output+"/"+bootlayout.RootFile, in)
	// Ignition may have to run before the root image is fetched.
	ignition, ignitionErr := os.ReadFile(rootDir + in.System.Deployment() + bootlayout.IgnitionInOS)
	script, err := ipxe.Standalone(in.System.KernelArgs)
	errs := []error{liveErr, ignitionErr, err, writeFile(output+"/"+image.PXEScript, script),
		writeLiveInitramfs(ctx, output+"/"+image.PXEInitramfs, in, live, member{bootlayout.IgnitionInInitramfs, ignition})}
	sources := []string{systemDir + "/" + sysroot.KernelFile}
	for _, name := range image.PXELoaders(in.Image.Arch) {
		sources = append(sources, loadersDir+name)
	}
	errs = append(errs, command.Run(ctx, "install", append([]string{"--mode=0644", "--target-directory", output}, sources...)...))
	return errors.Join(errs...)
}
