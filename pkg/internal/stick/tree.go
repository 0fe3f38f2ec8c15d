package stick

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/sandbox"
)

const treeImage = "stick.img"

var treeJob = sandbox.Job[int64]{Name: "stick", Work: formatTree}

func init() { treeJob.Serve() }

// ImageOfTree makes, in the folder out, the image of a stick with tree's folder imgbuild/, whose
// files take size bytes. It needs the build tools, as WriteImage's library cannot make folders.
func ImageOfTree(ctx context.Context, tools, tree string, size int64, out string) (string, error) {
	const mebibyte = 1 << 20
	size = (Size + size + size/32) / mebibyte * mebibyte
	return filepath.Join(out, treeImage), treeJob.Run(ctx, sandbox.Mounts{Tools: tools, Inputs: map[string]string{"tree": tree}, Output: out}, time.Now(), size)
}

func formatTree(ctx context.Context, size int64) error {
	const path = sandbox.OutputDir + "/" + treeImage
	image, err := os.Create(path)
	if err != nil {
		return err
	}
	defer image.Close()
	if err := partition(image, size); err != nil {
		return err
	}
	err = command.Run(ctx, "mkfs.fat", "-F", "32", "-n", detect.StickLabel, fmt.Sprint("--offset=", volumeStart/sectorSize),
		path, fmt.Sprint((size-volumeStart)/1024))
	if err != nil {
		return err
	}
	return command.Run(ctx, "mcopy", "-s", "-Q", "-i", fmt.Sprint(path, "@@", volumeStart), sandbox.InputDir+"/tree/"+folder, "::")
}
