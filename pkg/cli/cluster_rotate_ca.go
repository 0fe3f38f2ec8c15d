package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

const rotateCARisk = "Each control plane restarts its programs five times, and each worker its kubelet three times. Pods keep running.\n" +
	"Afterwards, no earlier kubeconfig, token or control-plane image works."

type rotateCAOptions struct {
	fleetFlags
	admin.CARotationOptions
	consent consent
	catchUp string
}

func newClusterRotateCACommand() *cobra.Command {
	options := rotateCAOptions{fleetFlags: fleetFlags{needsSecrets: true}}
	command := &cobra.Command{
		Use:   "rotate-ca",
		Short: "Replace every key that a control plane has",
		Long: "Replace the cluster's CAs, its service-account key and its encryption key, while it runs.\n" + rotateCARisk +
			"\nIf it is interrupted, run it again.",
		Example: "  imgbuild cluster rotate-ca --cluster lab\n  imgbuild cluster rotate-ca --cluster lab --without cp-3\n" +
			"  imgbuild cluster rotate-ca --cluster lab --catch-up cp-3",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := checkTimeout(options.Timeout); err != nil {
				return err
			}
			if command.Flags().Changed("catch-up") {
				return options.runCatchUp(command)
			}
			return options.run(command)
		},
	}
	options.add(command)
	options.consent.add(command)
	flags := command.Flags()
	flags.StringSliceVar(&options.Without, "without", nil, "go on without the machine `NAME`; a worker that is off needs no such word")
	flags.StringVar(&options.catchUp, "catch-up", "", "rotate nothing, and give today's keys to the control plane `NAME`, which was off")
	flags.DurationVar(&options.Grace, "grace", 90*time.Second, "how long programs get to read their new service-account tokens")
	flags.DurationVar(&options.Timeout, "timeout", 15*time.Minute, "how long to wait for each step")
	command.MarkFlagsMutuallyExclusive("without", "catch-up")
	return command
}

func (o *rotateCAOptions) run(command *cobra.Command) (err error) {
	for i, name := range o.Without {
		if o.Without[i], err = nodeName(name); err != nil {
			return err
		}
	}
	dir := clusterDirOr(o.dir)
	switch {
	case dir == "":
		return errNoClusterDir
	case o.Grace < 0:
		return usageErrorf("--grace %s is negative: give a time such as 90s or 10m", o.Grace)
	}
	// The admin's kubeconfig is not opened here, since an interrupted rotation may have yet to replace it.
	directory, err := clusterdir.Open(dir)
	if err != nil {
		return err
	}
	o.Confirm = func(names []string) error {
		return o.consent.get(command, fmt.Sprintf("This gives new keys to %s.\n%s", strings.Join(names, ", "), rotateCARisk))
	}
	result, err := admin.RotateCAs(command.Context(), directory, command.ErrOrStderr(), o.CARotationOptions)
	if err != nil {
		return err
	}
	if o.asJSON {
		return printJSON(command, result)
	}
	_, err = fmt.Fprintf(command.OutOrStdout(), "Rotated the CAs. The old ones are refused by %s.\n  CA pin    %s\n", strings.Join(result.ControlPlanes, ", "), result.CAPin)
	printNotes(command, append(result.Notes,
		"Back up secrets/ again, commit ca.crt and ca-history.crt, and replace your copies with 'imgbuild cluster kubeconfig'.",
		"Build or personalize control-plane images again, and write new join sticks.",
		"Whoever has a control plane's disk can still read the Secrets that are on it: change their values."))
	return err
}

func (o *rotateCAOptions) runCatchUp(command *cobra.Command) error {
	running, name, err := o.openFor(command, o.catchUp)
	if err != nil {
		return err
	}
	outcome, err := running.Membership().CatchUp(command.Context(), name, o.Timeout, func(address string) error {
		return o.consent.get(command, fmt.Sprintf("This sends the cluster's keys to the machine at %s. Whoever has the old CA key could pose as %s there.", address, name))
	})
	if err != nil {
		return err
	}
	return o.printOutcome(command, outcome, name+" has today's keys, and serves again.", name+" has today's keys already.")
}
