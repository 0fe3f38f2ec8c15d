package cli

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/internal/osimage/distro"
	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/build/media"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

type buildResult struct {
	Role   nodeconfig.Role `json:"role"`
	Images []build.Image   `json:"images"`
}

func newBuildCommand() *cobra.Command {
	var request build.Request
	var role string
	var asJSON bool
	command := &cobra.Command{
		Use:   "build --role=worker|controlplane",
		Short: "Build a node image",
		Example: `  imgbuild build --role=worker
  imgbuild build --role=controlplane --format=qcow2 --cluster lab --ssh-key ~/.ssh/id_ed25519.pub`,
		Args: cobra.NoArgs,
	}
	flags := command.Flags()
	addSourceFlags(command, &request.Source, &role, "")
	flags.StringSliceVar(&request.Formats, "format", []string{"iso"}, "one or more `FORMATS` of "+strings.Join(media.Formats, ", "))
	flags.StringVarP(&request.Output, "output", "o", "out", "the `DIR` to write ROLE.FORMAT or ROLE-arm64.FORMAT to")
	flags.BoolVar(&request.Frozen, "frozen", false, "fail rather than make the lock or add to it")
	flags.BoolVar(&request.Compress, "compress", false, "also write ROLE.raw.zst, a zstd copy of the raw disk")
	flags.BoolVar(&request.Small, "small", false, "compress an ISO or a PXE image harder, which takes minutes")
	flags.BoolVar(&request.Sealed, "sealed", false, "sign the boot image, and encrypt the disk with a key in the TPM; the machine needs UEFI and a TPM 2.0")
	flags.BoolVar(&request.ManifestOnly, "manifest-only", false, "for an RPM base, write ROLE.FORMAT.manifest.json and ROLE.rpms for osbuild, and build nothing")
	flags.StringVar(&request.RPMURL, "rpm-url", "", "the `URL` at which osbuild will find the folder ROLE.rpms (default: where it is written)")
	flags.BoolVar(&asJSON, "json", false, "print the result as JSON")
	options := addConfigFlags(command)
	addForceFlag(command)
	_ = command.RegisterFlagCompletionFunc("format", completeFormats)
	_ = command.MarkFlagDirname("output")

	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if request.Role, err = parseRole(role); err != nil {
			return err
		}
		if request.Formats, err = parseFormats(request.Formats); err != nil {
			return err
		}
		if request.Compress && !slices.Contains(request.Formats, image.Raw) {
			return usageErrorf("--compress is for a raw disk: add --format=raw")
		}
		if request.Small && !slices.ContainsFunc(request.Formats, image.IsLive) {
			return usageErrorf("--small is for an ISO or a PXE image: for a raw disk use --compress")
		}
		if err := checkManifestFlags(request); err != nil {
			return err
		}
		request.Site, request.Version, request.Force = *options, version, isForced(command)
		request.Cluster = options.Cluster
		images, err := build.Run(command.Context(), request, progress.New(command.ErrOrStderr()))
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(command, buildResult{request.Role, images})
		}
		for _, image := range images {
			fmt.Fprintln(command.OutOrStdout(), strings.TrimSuffix(image.Path+"\n"+image.Compressed, "\n"))
		}
		return nil
	}
	return command
}

// addSourceFlags adds the flags that say what an OS is made from.
func addSourceFlags(command *cobra.Command, source *build.Source, role *string, defaultRole nodeconfig.Role) {
	flags := command.Flags()
	flags.StringVar(role, "role", string(defaultRole), "the node's `ROLE`: worker or controlplane")
	flags.StringVar(&source.Blueprint, "blueprint", "", "a blueprint `FILE` to merge over the role's default blueprint")
	flags.StringVar(&source.Distro, "distro", "", "the base's `NAME`: "+strings.Join(distro.Names, ", ")+" (default "+distro.Debian+")")
	_ = command.RegisterFlagCompletionFunc("distro", cobra.FixedCompletions(distro.Names, cobra.ShellCompDirectiveNoFileComp))
	addArchFlag(command, &source.Arch)
	flags.StringVar(&source.Lock, "lock", "", "the lock `FILE`, which is written if it is missing (default imgbuild.lock)")
	_ = command.MarkFlagFilename("blueprint", "toml")
}

func parseRole(text string) (nodeconfig.Role, error) {
	if text == "" {
		return "", usageErrorf("--role is missing: use --role=%s or --role=%s", nodeconfig.Worker, nodeconfig.ControlPlane)
	}
	role, err := nodeconfig.ParseRole(text)
	if err != nil {
		return "", usageErrorf("--role: %w", err)
	}
	return role, nil
}

func parseFormats(texts []string) ([]string, error) {
	if len(texts) == 0 {
		texts = []string{""}
	}
	var formats []string
	for _, text := range texts {
		format := strings.ToLower(strings.TrimSpace(text))
		if !slices.Contains(media.Formats, format) {
			return nil, usageErrorf("--format: %q is not a format: use %s", text, strings.Join(media.Formats, ", "))
		}
		if !slices.Contains(formats, format) {
			formats = append(formats, format)
		}
	}
	return formats, nil
}

func checkManifestFlags(request build.Request) error {
	switch address, err := url.Parse(request.RPMURL); {
	case request.Compress && request.ManifestOnly:
		return usageErrorf("--manifest-only writes no disk for --compress to pack")
	case request.RPMURL == "":
	case !request.ManifestOnly:
		return usageErrorf("--rpm-url goes with --manifest-only")
	case err != nil || !address.IsAbs() || address.User != nil || address.Scheme == "file" && address.Host != "" || strings.Contains(request.RPMURL, " "):
		return usageErrorf("--rpm-url takes a URL without a password or a space, such as file:///srv/worker.rpms")
	}
	return nil
}
