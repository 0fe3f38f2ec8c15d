package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/embedarea"
	"imgbuild/pkg/internal/site"
)

// personalized is the result of personalize.
type personalized struct {
	Path         string `json:"path"`
	Format       string `json:"format"`
	HoldsSecrets bool   `json:"holdsSecrets"`
}

func newPersonalizeCommand() *cobra.Command {
	var output string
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
	command.Flags().StringVarP(&output, "output", "o", "", "write the image to `FILE`")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		if output == "" || output == "-" {
			return usageErrorf("name the file to write with -o FILE")
		}
		result, err := personalizeImage(command, args[0], output, *options)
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

func personalizeImage(command *cobra.Command, image, output string, options site.Options) (personalized, error) {
	info, embedded, imageErr := readImageToPersonalize(image)
	loaded, siteErr := site.LoadFor(info, options)
	if err := errors.Join(imageErr, siteErr, checkReplaceable(output)); err != nil {
		return personalized{}, err
	}
	result, err := loaded.RenderFor(info, embedded)
	if err != nil {
		return personalized{}, err
	}
	mode := fs.FileMode(0o644)
	if result.Secret {
		mode = 0o600
	}
	if err := embedarea.Personalize(command.Context(), image, output, result.Ignition, mode); err != nil {
		return personalized{}, err
	}
	if err := build.WriteCompanions(command.Context(), output, info, result.Secret); err != nil {
		return personalized{}, err
	}
	if named := embedarea.FormatOfName(output); named != "" && named != info.Format {
		result.Notices = append(result.Notices, fmt.Sprintf("%s has the format %s, like %s: personalize does not convert, so for %s run 'imgbuild build --format=%[4]s'",
			output, info.Format, image, named))
	}
	for _, notice := range result.Notices {
		fmt.Fprintln(command.ErrOrStderr(), "notice:", notice)
	}
	return personalized{Path: output, Format: info.Format, HoldsSecrets: result.Secret}, nil
}

func readImageToPersonalize(image string) (embedarea.Info, []byte, error) {
	info, embedded, err := embedarea.Read(image)
	switch {
	case err != nil:
	case info.Format == embedarea.PXE:
		err = fmt.Errorf("%s is a PXE image, which has no embed area: give these flags to 'imgbuild serve', or run 'imgbuild build' again with them", image)
	case info.Format == embedarea.OSTree:
		err = fmt.Errorf("%s is an ostree repository, which has no embed area: run 'imgbuild build' again with these flags", image)
	}
	return info, embedded, err
}

// checkReplaceable keeps a slip in -o from destroying a key, a config or any other file.
func checkReplaceable(output string) error {
	if info, err := os.Stat(output); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil //nolint:nilerr // nothing would be lost, or writing says what is wrong
	}
	if _, _, err := embedarea.Read(output); err != nil {
		return fmt.Errorf("-o %s would overwrite a file that is not an image: name another file, or remove that one", output)
	}
	return nil
}
