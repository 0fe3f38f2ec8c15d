package debian

import (
	"context"
	"os"
	"path"
	"slices"

	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/sandbox"
)

const initramfsFile = "initramfs.img"

type initramfsInput struct {
	Packages []lock.Package
	Sealed   bool
}

var initramfsJob = sandbox.Job[initramfsInput]{Name: "initramfs", Work: runDracut}

func init() { initramfsJob.Serve() }

// initramfs returns the stage that holds dracut's archive. imgbuild-boot is
// appended to it later, so that a change to that does not run dracut again.
func (b *Builder) initramfs(ctx context.Context, tools, packages string) (string, error) {
	extra := b.Lock.Debian.Initramfs
	if b.Sealed {
		extra = slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(extra, b.Lock.Debian.Sealed)), byName))
	}
	return sandboxStage[initramfsInput]{
		job: initramfsJob, input: initramfsInput{extra, b.Sealed}, step: "Making the initramfs", tools: tools, debs: extra,
		earlier: map[string]string{"packages": packages},
	}.run(ctx, b)
}

// runDracut works on a copy of the OS, which keeps dracut itself out of the image.
func runDracut(ctx context.Context, input initramfsInput) error {
	if err := restoreTree(ctx); err != nil {
		return err
	}
	version, err := kernelVersion()
	if err != nil {
		return err
	}
	if err := unpack(ctx, inputDebs(input.Packages), tree); err != nil {
		return err
	}
	if err := copyIntoTree(sources, "files/dracut", "/usr/lib/dracut/modules.d/90imgbuild"); err != nil {
		return err
	}
	config := "/usr/lib/dracut/modules.d/90imgbuild/dracut.conf"
	if input.Sealed {
		config = "/usr/lib/dracut/modules.d/91imgbuild-sealed/dracut.conf"
		if err := copyIntoTree(sources, "files/dracut-sealed", path.Dir(config)); err != nil {
			return err
		}
	}
	if err := copyIntoTree(sources, "files/shared", "/"); err != nil {
		return err
	}
	if err := sandbox.ShareKernelFolders(tree); err != nil {
		return err
	}
	if err := os.MkdirAll(tree+"/var/tmp", 0o755); err != nil {
		return err
	}
	err = inTree(ctx, "dracut", "--conf", config, "--confdir", "/var/tmp", "--kver", version, "/"+initramfsFile)
	if err != nil {
		return err
	}
	return command.Run(ctx, "install", "--mode=0644", tree+"/"+initramfsFile, sandbox.OutputDir)
}
