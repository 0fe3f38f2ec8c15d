package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build"
)

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	var base string
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can build images",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if !slices.Contains(distro.Names, base) {
				return usageErrorf("--distro must be one of %s", strings.Join(distro.Names, ", "))
			}
			findings := build.Doctor(command.Context())
			if distro.Of(base).RPM {
				findings = append(findings, build.DoctorRPM()...)
			}
			if asJSON {
				if err := printJSON(command, findings); err != nil {
					return err
				}
			} else {
				for _, finding := range findings {
					result := "FAIL"
					if finding.OK {
						result = "ok"
					}
					fmt.Fprintf(command.OutOrStdout(), "%-4s  %-15s  %s\n", result, finding.Check, finding.Detail)
				}
			}
			if slices.ContainsFunc(findings, func(finding build.Finding) bool { return !finding.OK }) {
				return problem.New("this machine cannot build images yet", "repair what failed")
			}
			return nil
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	command.Flags().StringVar(&base, "distro", distro.Debian, "the `NAME` of the base to check for")
	return command
}
