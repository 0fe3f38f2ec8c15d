package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/internal/clusterstate"
	"imgbuild/internal/release"
	"imgbuild/pkg/internal/cluster"
	"imgbuild/pkg/internal/fleet"
	"imgbuild/pkg/internal/upgrade"
)

func newUpgradeCommand() *cobra.Command {
	return newGroup("upgrade", "Move a cluster's nodes to a release, or back",
		newUpgradePlanCommand(), newUpgradeApplyCommand(), newUpgradeRollbackCommand(), newUpgradeStatusCommand(), newUpgradeHaltCommand())
}

type upgradeOptions struct {
	fleetFlags
	consent         consent
	choice          upgrade.Choice
	limits          upgrade.Limits
	repo, url, role string
	noWait          bool
}

func (o *upgradeOptions) addChoice(command *cobra.Command, releaseHelp string) {
	o.add(command)
	flags := command.Flags()
	flags.Var(releaseNumber{&o.choice.Release}, "release", releaseHelp)
	flags.StringVar(&o.role, "role", "", "move only the nodes of that `ROLE`")
	flags.StringSliceVar(&o.choice.Nodes, "node", nil, "move only the node with that `NAME` (repeatable)")
	flags.StringSliceVar(&o.choice.Skip, "skip", nil, "leave the node with that `NAME` as it is (repeatable)")
	flags.StringVar(&o.choice.Wave, "wave", "10%", "how many workers move at one time: a `COUNT` or a percentage")
}

func (o *upgradeOptions) addForward(command *cobra.Command) {
	o.addChoice(command, "the `NUMBER` of the release to go to (default: the newest)")
	addRepoFlag(command, &o.repo, "DIR|URL")
	command.Flags().StringVar(&o.choice.Canary, "canary", "", "the `NAME` of the worker that goes first, alone (default: the first by name)")
	command.Flags().BoolVar(&o.choice.Retry, "retry", false, "try the release again on nodes that have rolled it back")
}

func (o *upgradeOptions) addLimits(command *cobra.Command) {
	o.consent.add(command)
	flags := command.Flags()
	flags.IntVar(&o.limits.MaxFailures, "max-failures", 1, "how many failed workers halt the rollout; a control plane or a canary always does")
	flags.DurationVar(&o.limits.Timeout, "timeout", 45*time.Minute, "how long a node may take to drain, to come back, or to get on with a download that is stuck")
	flags.DurationVar(&o.limits.ReadyTimeout, "ready-timeout", 10*time.Minute, "how long a node waits to be Ready on its new release before it goes back")
	flags.BoolVar(&o.noWait, "no-wait", false, "return once the rollout is stored")
}

func (o *upgradeOptions) check(command *cobra.Command) (err error) {
	if o.role != "" {
		if o.choice.Role, err = parseRole(o.role); err != nil {
			return err
		}
	}
	if _, err := upgrade.ParseWave(o.choice.Wave, 1); err != nil {
		return usageError{err}
	}
	if l := o.limits; command.Flags().Lookup("timeout") != nil && (l.MaxFailures < 1 || l.Timeout < time.Second || l.ReadyTimeout < time.Minute) {
		return usageErrorf("--max-failures must be at least 1, --timeout at least 1s, and --ready-timeout at least 1m")
	}
	return nil
}

// connectAPI also returns the cluster directory, if that is how the cluster was named.
func (f *apiFlags) connectAPI() (api *cluster.API, dir string, err error) {
	dir, kubeconfigs, err := f.resolve()
	if err == nil {
		api, _, err = f.connect(dir, kubeconfigs)
	}
	return api, dir, err
}

func (o *upgradeOptions) read(command *cobra.Command) (api *cluster.API, now *upgrade.Cluster, repo release.Source, err error) {
	if err := o.check(command); err != nil {
		return nil, nil, "", err
	}
	api, dir, err := o.connectAPI()
	if err == nil {
		repo, err = parseRepo(o.repo, dir)
	}
	if err == nil {
		now, err = upgrade.Read(command.Context(), api)
	}
	return api, now, repo, err
}

func newUpgradePlanCommand() *cobra.Command {
	var o upgradeOptions
	command := &cobra.Command{Use: "plan", Short: "Show what a release changes on each node, what it downloads, and the order", Args: cobra.NoArgs}
	o.addForward(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		_, now, repo, err := o.read(command)
		if err != nil {
			return err
		}
		plan, err := now.Plan(command.Context(), repo, o.choice)
		if err != nil {
			return err
		} else if o.asJSON {
			return printJSON(command, plan)
		}
		return printUpgradePlan(command.OutOrStdout(), plan)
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

// rejoin watches a rollout that is under way, if it is the one that was asked for.
func (o *upgradeOptions) rejoin(command *cobra.Command, api *cluster.API, last clusterstate.Rollout, rollback bool, url release.Source) error {
	what := describeRollout(last.Release, last.Rollback)
	if last.Halted != "" {
		return fmt.Errorf("the %s is halted, and some nodes are still rebooting: run this again when 'imgbuild upgrade status' shows that they are back", what)
	}
	if last.Rollback != rollback || cmp.Or(o.choice.Release, last.Release) != last.Release || cmp.Or(url, last.URL) != last.URL {
		return fmt.Errorf("the %s is under way: wait for it, or end it with 'imgbuild upgrade halt'", what)
	}
	fmt.Fprintf(command.ErrOrStderr(), "The %s is under way, with the nodes and the limits that it was given. To change those, run 'imgbuild upgrade halt' first.\n", what)
	return o.watch(command, api, last.ID)
}

func (o *upgradeOptions) start(command *cobra.Command, api *cluster.API, now *upgrade.Cluster, plan upgrade.Plan, url release.Source) error {
	ctx := command.Context()
	if err := cmp.Or(printUpgradePlan(command.ErrOrStderr(), plan), now.CheckController(ctx)); err != nil {
		return err
	}
	switch {
	case len(plan.Moves) == 0 && len(plan.Current) == 0:
		return errors.New("no node can be moved")
	case len(plan.Moves) == 0 && o.asJSON:
		return printJSON(command, now.Status())
	case len(plan.Moves) == 0:
		return nil
	case !plan.Rollback && url == "":
		return usageErrorf("the nodes need the repository's --url: serve it with 'imgbuild serve --releases DIR', or with any web server")
	case !plan.Rollback:
		warning, err := plan.CheckServed(ctx, url)
		if err != nil {
			return err
		} else if warning != nil {
			fmt.Fprintln(command.ErrOrStderr(), "Warning:", warning)
		}
	}
	if err := o.consent.get(command, "Each of these nodes is drained and reboots."); err != nil {
		return err
	}
	id, err := now.Start(ctx, plan, url, o.limits)
	if err != nil {
		return err
	}
	fmt.Fprintln(command.ErrOrStderr(), "The cluster carries this out, also if you end this command. 'imgbuild upgrade status' shows it, and 'imgbuild upgrade halt' ends it.")
	return o.watch(command, api, id)
}

func (o *upgradeOptions) watch(command *cobra.Command, api *cluster.API, id string) (err error) {
	var status upgrade.Status
	if o.noWait {
		now, err := upgrade.Read(command.Context(), api)
		if err != nil {
			return err
		}
		status = now.Status()
	} else if status, err = upgrade.Follow(command.Context(), api, id, func(line string) {
		fmt.Fprintln(command.ErrOrStderr(), time.Now().Format(time.TimeOnly), fleet.Plain(line))
	}); err != nil {
		return err
	}
	failed := status.State == upgrade.Halted || status.Failed > 0 && status.State != upgrade.Running
	if o.asJSON {
		err = printJSON(command, status)
	} else if !failed {
		_, err = fmt.Fprintln(command.OutOrStdout(), "The "+summary(status))
	}
	if failed {
		return fmt.Errorf("the %s\nOnce that is mended, or with --skip for that node, the same command goes on", summary(status))
	}
	return err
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
		return flags.printOutcome(command, fleet.Outcome{Changed: halted},
			"The rollout is halted. Nodes that are rebooting go on, and the command that began it takes it up again.", "No rollout is under way.")
	}
	return command
}
