package cli

import (
	"time"

	"github.com/spf13/cobra"

	"imgbuild/internal/api/release"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/upgrade"
)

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

func (o *upgradeOptions) read(command *cobra.Command) (api *client.API, now *upgrade.Cluster, repo release.Source, err error) {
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
