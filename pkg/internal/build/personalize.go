package build

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/output"
)

// Personalized is the result of Personalize.
type Personalized struct {
	Path         string   `json:"path"`
	Format       string   `json:"format"`
	HoldsSecrets bool     `json:"holdsSecrets"`
	Notices      []string `json:"-"`
}

// Personalize copies an image to path, and adds to its embedded config.
func Personalize(ctx context.Context, imagePath, path string, options personalize.Options, force bool) (Personalized, error) {
	// Otherwise one command's image could end up beside another's checksums, and of two edits in place one would be lost.
	release, err := cache.HoldFolder(ctx, filepath.Dir(path))
	if err != nil {
		return Personalized{}, err
	}
	defer release()
	info, embedded, imageErr := readImageToPersonalize(imagePath)
	loaded, siteErr := personalize.LoadFor(info, options)
	if err := errors.Join(imageErr, siteErr); err != nil {
		return Personalized{}, err
	}
	result, renderErr := loaded.RenderFor(info, embedded)
	content := output.Image(info.Image.Role, info.Format, info.SealingKey != "", result.Node)
	// An edit in place may move the image to another cluster. Without a config, the new cluster is not known.
	content.AnyCluster = isSameFile(imagePath, path) || renderErr != nil
	outputs := WithCompanions(output.Output{Path: path, Content: content, Force: force}, info.Format)
	if err := errors.Join(renderErr, output.PrepareAll(outputs...)); err != nil {
		return Personalized{}, err
	}
	mode := fs.FileMode(0o644)
	if result.Secret {
		mode = 0o600
	}
	if err := image.Personalize(ctx, imagePath, path, result.Ignition, mode); err != nil {
		return Personalized{}, err
	}
	if err := WriteCompanions(ctx, path, info, result.Secret); err != nil {
		return Personalized{}, err
	}
	if named := image.FormatOfName(path); named != "" && named != info.Format {
		result.Notices = append(result.Notices,
			fmt.Sprintf("%s has the format %s, like %s: personalize does not convert, so for %s run 'imgbuild build --format=%[4]s'",
				path, info.Format, imagePath, named))
	}
	return Personalized{Path: path, Format: info.Format, HoldsSecrets: result.Secret, Notices: result.Notices}, nil
}

func isSameFile(first, second string) bool {
	one, firstErr := os.Stat(first)
	other, secondErr := os.Stat(second)
	return firstErr == nil && secondErr == nil && os.SameFile(one, other)
}

func readImageToPersonalize(imagePath string) (image.Info, []byte, error) {
	info, embedded, err := image.Read(imagePath)
	switch {
	case err != nil:
	case info.Booted:
		err = problem.Errorf("%s has already booted, so Ignition will not run on it again", imagePath).
			WithRemedy("start from the image that 'imgbuild build' wrote")
	case info.Format == image.PXE:
		err = problem.Errorf("%s is a PXE image, which has no embed area", imagePath).
			WithRemedy("give these flags to 'imgbuild serve', or run 'imgbuild build' again with them")
	case info.Format == image.OSTree:
		err = problem.Errorf("%s is an ostree repository, which has no embed area", imagePath).WithRemedy("run 'imgbuild build' again with these flags")
	}
	return info, embedded, err
}
