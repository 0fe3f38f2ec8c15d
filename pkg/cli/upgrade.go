package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"imgbuild/internal/api/release"
	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/upgrade"
)

func newUpgradeCommand() *cobra.Command {
	return newGroup("upgrade", "Move a cluster's nodes to a release, or back",
		newUpgradePlanCommand(), newUpgradeApplyCommand(), newUpgradeRollbackCommand(), newUpgradeStatusCommand(), newUpgradeHaltCommand())
}

func newUpgradePlanCommand() *cobra.Command {
	var o upgradeOptions
	command := &cobra.Command{
		Use:   "plan",
		Short: "Show what a release changes on each node, what it downloads, and the order",
		Long: "Show what a release changes on each node, what it downloads, and the order. For a cluster on an older Kubernetes,\n" +
			"also show each release on the way to the newest, and the command that makes it.",
		Args: cobra.NoArgs,
	}
	o.addForward(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		_, now, repo, err := o.read(command)
		if err != nil {
			return err
		}
		plan, err := now.Plan(command.Context(), repo, o.choice)
		plan.Path = now.Path(command.Context(), repo)
		switch {
		case err != nil && o.asJSON:
			return err
		case o.asJSON:
			return printJSON(command, plan)
		case err == nil:
			err = printUpgradePlan(command.OutOrStdout(), plan)
		}
		// The way is of most use when a release is refused, or there is none.
		return cmp.Or(err, printUpgradePath(command.OutOrStdout(), plan.Path))
	}
	return command
}

func newUpgradeApplyCommand() *cobra.Command {
	var o upgradeOptions
	command := &cobra.Command{
		Use:   "apply --url URL",
		Short: "Upgrade the control planes one at a time, then a canary, then the workers in waves",
		Long: "Upgrade the control planes one at a time, then a canary, then the workers in waves. The cluster does the work, so this\n" +
			"command may be ended at any time. Run it again to watch, or to go on after a halt.",
		Example: "  imgbuild serve --releases shop/releases &\n  imgbuild upgrade apply --cluster shop --url http://192.168.1.5:8069/releases",
		Args:    cobra.NoArgs,
	}
	o.addForward(command)
	o.addLimits(command)
	command.Flags().StringVar(&o.url, "url", "", "the `URL` at which the nodes find the repository (default: --repo if that is one, or that of the last rollout)")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		var url release.Source
		if o.url != "" {
			if url, err = release.ParseURL(o.url); err != nil {
				return usageErrorf("--url: %w", err)
			}
		}
		api, now, repo, err := o.read(command)
		if err != nil {
			return err
		}
		if last, underWay := now.UnderWay(); underWay {
			return o.rejoin(command, api, last, false, url)
		}
		plan, err := now.Plan(command.Context(), repo, o.choice)
		if err != nil {
			return err
		}
		if url == "" && repo.IsURL() {
			url = repo
		}
		return o.start(command, api, now, plan, cmp.Or(url, now.LastURL()))
	}
	return command
}

func newUpgradeRollbackCommand() *cobra.Command {
	var o upgradeOptions
	command := &cobra.Command{
		Use:   "rollback",
		Short: "Take the nodes of the last release back to what they ran before",
		Long: "Take the nodes of the last release back to what they ran before, which is still on their disks: the workers in waves, then\n" +
			"the control planes. A control plane cannot go back to an earlier minor version of Kubernetes or etcd.",
		Args: cobra.NoArgs,
	}
	o.addChoice(command, "the `NUMBER` of the release to leave (default: the last)")
	o.addLimits(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		api, now, _, err := o.read(command)
		if err != nil {
			return err
		}
		if last, underWay := now.UnderWay(); underWay {
			return o.rejoin(command, api, last, true, "")
		}
		plan, err := now.PlanRollback(o.choice)
		if err != nil {
			return err
		}
		return o.start(command, api, now, plan, "")
	}
	return command
}

func newUpgradeStatusCommand() *cobra.Command {
	var flags fleetFlags
	command := &cobra.Command{Use: "status", Short: "Show each node's release, and how far the last rollout is", Args: cobra.NoArgs}
	flags.add(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		api, _, err := flags.connectAPI()
		if err != nil {
			return err
		}
		now, err := upgrade.Read(command.Context(), api)
		if err != nil {
			return err
		} else if flags.asJSON {
			return printJSON(command, now.Status())
		}
		return printUpgradeStatus(command.OutOrStdout(), now.Status())
	}
	return command
}

func newUpgradeHaltCommand() *cobra.Command {
	var flags fleetFlags
	command := &cobra.Command{Use: "halt", Short: "Let no further node start; those that are rebooting go on", Args: cobra.NoArgs}
	flags.add(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		api, _, err := flags.connectAPI()
		if err != nil {
			return err
		}
		halted, err := upgrade.Halt(command.Context(), api)
		if err != nil {
			return err
		}
		return flags.printOutcome(command, admin.Outcome{Changed: halted},
			"The rollout is halted. Nodes that are rebooting go on, and the command that began it takes it up again.", "No rollout is under way.")
	}
	return command
}
