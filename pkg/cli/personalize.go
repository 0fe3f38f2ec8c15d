package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/output"
)

// personalized is the result of personalize.
type personalized struct {
	Path         string `json:"path"`
	Format       string `json:"format"`
	HoldsSecrets bool   `json:"holdsSecrets"`
}

func newPersonalizeCommand() *cobra.Command {
	var path string
	var asJSON bool
	command := &cobra.Command{
		Use:   "personalize IMAGE -o FILE",
		Short: "Copy an image and add to its embedded config",
		Long: "Copy an ISO, a raw or qcow2 disk, a box or an OVA, and add to its embedded config.\n" +
			"A stock Fedora CoreOS ISO works too.\n" +
			"What the image already holds stays, unless a flag or a file overrides it. FILE may be IMAGE.",
		Example: "  imgbuild personalize out/worker.iso -o rack1.iso --cluster lab --label rack=1",
		Args:    cobra.ExactArgs(1),
	}
	options := addConfigFlags(command)
	addForceFlag(command)
	command.Flags().StringVarP(&path, "output", "o", "", "write the image to `FILE`")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		if path == "" || path == "-" {
			return usageErrorf("name the file to write with -o FILE")
		}
		result, err := personalizeImage(command, args[0], path, *options)
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(command, result)
		}
		_, err = fmt.Fprintln(command.OutOrStdout(), result.Path)
		return err
	}
	return command
}

func personalizeImage(command *cobra.Command, imagePath, path string, options personalize.Options) (personalized, error) {
	// Otherwise one command's image could end up beside another's checksums, and of two edits in place one would be lost.
	release, err := cache.HoldFolder(command.Context(), filepath.Dir(path))
	if err != nil {
		return personalized{}, err
	}
	defer release()
	info, embedded, imageErr := readImageToPersonalize(imagePath)
	loaded, siteErr := personalize.LoadFor(info, options)
	if err := errors.Join(imageErr, siteErr); err != nil {
		return personalized{}, err
	}
	result, renderErr := loaded.RenderFor(info, embedded)
	content := output.Image(info.Image.Role, info.Format, result.Node)
	// An edit in place may move the image to another cluster. Without a config, the new cluster is not known.
	content.AnyCluster = isSameFile(imagePath, path) || renderErr != nil
	outputs := build.WithCompanions(output.Output{Path: path, Content: content, Force: isForced(command)}, info.Format)
	if err := errors.Join(renderErr, output.PrepareAll(outputs...)); err != nil {
		return personalized{}, err
	}
	mode := fs.FileMode(0o644)
	if result.Secret {
		mode = 0o600
	}
	if err := image.Personalize(command.Context(), imagePath, path, result.Ignition, mode); err != nil {
		return personalized{}, err
	}
	if err := build.WriteCompanions(command.Context(), path, info, result.Secret); err != nil {
		return personalized{}, err
	}
	if named := image.FormatOfName(path); named != "" && named != info.Format {
		result.Notices = append(result.Notices, fmt.Sprintf("%s has the format %s, like %s: personalize does not convert, so for %s run 'imgbuild build --format=%[4]s'",
			path, info.Format, imagePath, named))
	}
	for _, notice := range result.Notices {
		fmt.Fprintln(command.ErrOrStderr(), "notice:", notice)
	}
	return personalized{Path: path, Format: info.Format, HoldsSecrets: result.Secret}, nil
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
