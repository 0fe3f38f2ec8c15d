package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/nodeconfig"
)

// inspection is what inspect tells of an image. It holds no secret.
type inspection struct {
	Format string `json:"format"`
	Commit string `json:"commit,omitempty"`
	// Image is absent for a CoreOS ISO.
	*nodeconfig.Image
	// SealingKey is the ID of the key that has signed a sealed image.
	SealingKey             string          `json:"sealingKey,omitempty"`
	Packages               []image.Package `json:"packages,omitempty"`
	Programs               []image.Program `json:"programs,omitempty"`
	DriversWithoutFirmware []string        `json:"driversWithoutFirmware,omitempty"`
	// Config is "embedded", "none" or "erased".
	Config       string             `json:"config"`
	HoldsSecrets bool               `json:"holdsSecrets"`
	Node         *nodeconfig.Config `json:"node,omitempty"`
	personalize.ClusterData
}

func newInspectCommand() *cobra.Command {
	var showIgnition, showPackages, asJSON bool
	var other string
	command := &cobra.Command{
		Use:   "inspect IMAGE",
		Short: "Show what an image holds, without its secrets",
		Long: "Show what an image holds, without its secrets.\n" +
			"IMAGE is an ISO, a raw or qcow2 disk, a device that holds one, a box, an OVA or an ostree or PXE output folder.",
		Args: func(command *cobra.Command, args []string) error {
			if len(args) == 2 {
				return problem.Errorf("it takes one image").WithRemedy("to compare two, run 'imgbuild inspect %s --diff %s'", args[0], args[1])
			}
			return cobra.ExactArgs(1)(command, args)
		},
		RunE: func(command *cobra.Command, args []string) error {
			if command.Flags().Changed("diff") {
				if other == "" || showIgnition {
					return usageErrorf("--diff takes a second image, and compares the configs without --ignition")
				}
				return printDifference(command, args[0], other, asJSON)
			}
			info, embedded, err := image.Read(args[0])
			if err != nil {
				return err
			}
			if showIgnition {
				return printMaskedIgnition(command, args[0], embedded)
			}
			report, err := inspectImage(info, embedded)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			if asJSON {
				return printJSON(command, report)
			}
			return report.print(command.OutOrStdout(), showPackages)
		},
	}
	command.Flags().BoolVar(&showIgnition, "ignition", false, "print the embedded Ignition config instead, with secrets masked")
	command.Flags().BoolVar(&showPackages, "packages", false, "list every package")
	command.Flags().StringVar(&other, "diff", "", "print what differs in this other `IMAGE` instead")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}

func printMaskedIgnition(command *cobra.Command, image string, embedded []byte) error {
	if len(embedded) == 0 {
		return problem.Errorf("%s holds no Ignition config", image).WithRemedy("'imgbuild personalize' embeds one")
	}
	masked, err := ignition.Masked(embedded)
	if err != nil {
		return fmt.Errorf("%s: %w", image, err)
	}
	return printJSON(command, masked)
}

func inspectImage(info image.Info, embedded []byte) (inspection, error) {
	report := inspection{Format: info.Format, Commit: info.Commit, SealingKey: info.SealingKey, Packages: info.Packages, Programs: info.Programs,
		DriversWithoutFirmware: info.DriversWithoutFirmware,
		Config:                 info.ConfigState(embedded), HoldsSecrets: info.Erased}
	if !info.Foreign() {
		report.Image = new(personalize.MaskImage(info.Image))
	}
	if len(embedded) == 0 {
		return report, nil
	}
	node, found, err := personalize.NodeConfig(embedded)
	if err != nil {
		return inspection{}, err
	}
	if found {
		node = personalize.MaskNodeConfig(node)
		report.Node = &node
	}
	if report.ClusterData, err = personalize.ClusterDataOf(embedded); err != nil {
		return inspection{}, err
	}
	report.HoldsSecrets, err = holdsSecrets(info, embedded)
	return report, err
}

// holdsSecrets makes the same judgement that gave the image its file mode.
func holdsSecrets(info image.Info, embedded []byte) (bool, error) {
	if info.Foreign() {
		return ignition.MayHoldSecret(embedded)
	}
	return personalize.MayHoldSecret(embedded)
}
