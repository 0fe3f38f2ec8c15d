package cli

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/removal"
	"imgbuild/pkg/internal/pool"
	"imgbuild/pkg/internal/pool/poolfile"
)

func newPoolCommand() *cobra.Command {
	return newGroup("pool", "Keep a number of workers on libvirt or vSphere", newPoolApplyCommand(), newPoolStatusCommand(), newPoolDestroyCommand())
}

// withPool reads the file and connects anew each time. With an id it needs no cluster.
func (f *apiFlags) withPool(command *cobra.Command, path, id string, work func(*pool.Pool) error) (err error) {
	var api *client.API
	if id == "" {
		if api, _, err = f.connectAPI(); err != nil {
			return err
		}
	}
	file, err := poolfile.Read(path)
	if err != nil {
		return err
	}
	p, err := pool.Open(command.Context(), file, api, id, command.ErrOrStderr())
	if err != nil {
		return err
	}
	defer p.Close()
	return work(p)
}

// addLossFlags adds the flags of every command that removes a cluster's machines.
func addLossFlags(command *cobra.Command, allow *removal.Allow) {
	flags := command.Flags()
	flags.BoolVar(&allow.Pods, "force", false, "remove a machine even if pods without a controller, or emptyDir volumes, are lost with it")
	addVolumesFlag(command, &allow.Volumes)
}

func addVolumesFlag(command *cobra.Command, allow *bool) {
	command.Flags().BoolVar(allow, "delete-local-volumes", false, "remove a machine even if it holds local or hostPath volumes")
}

type poolApplyOptions struct {
	fleetFlags
	pool.Options
	watch    bool
	interval time.Duration
}

func newPoolApplyCommand() *cobra.Command {
	var o poolApplyOptions
	command := &cobra.Command{
		Use:     "apply FILE",
		Short:   "Make, start, replace and remove machines until the pool is as its file says",
		Example: "  imgbuild pool apply batch.toml --cluster lab --dry-run\n  imgbuild pool apply batch.toml --cluster lab --watch",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if o.watch {
				return o.keepApplying(command, args[0])
			}
			return o.apply(command, args[0])
		},
	}
	o.add(command)
	flags := command.Flags()
	flags.BoolVar(&o.DryRun, "dry-run", false, "show the plan and change nothing")
	addLossFlags(command, &o.Allow)
	flags.Lookup("force").Usage += "; and replace machines that cannot start, or failed ones that are most of the pool"
	flags.BoolVar(&o.watch, "watch", false, "apply again and again, until interrupted")
	flags.DurationVar(&o.interval, "interval", 30*time.Second, "the pause between two rounds of --watch")
	command.MarkFlagsMutuallyExclusive("watch", "dry-run")
	command.MarkFlagsMutuallyExclusive("watch", "force")
	command.MarkFlagsMutuallyExclusive("watch", "delete-local-volumes")
	return command
}

type poolApplyResult struct {
	DryRun bool        `json:"dryRun"`
	Steps  []pool.Step `json:"steps"`
}

func (o *poolApplyOptions) apply(command *cobra.Command, path string) error {
	return o.withPool(command, path, "", func(p *pool.Pool) error {
		o.Force = o.Allow.Pods
		steps, err := p.Apply(command.Context(), o.Options)
		out := command.OutOrStdout()
		switch {
		case len(steps) == 0 && (err != nil || o.watch):
		case o.asJSON:
			return errors.Join(err, printJSON(command, poolApplyResult{o.DryRun, append([]pool.Step{}, steps...)}))
		case len(steps) == 0:
			fmt.Fprintln(out, "Nothing to change.")
		default:
			var rows [][]string
			for _, step := range steps {
				if step.Drain {
					step.Action = "drain, " + step.Action
				}
				rows = append(rows, []string{step.Action, step.Machine, step.Reason})
			}
			return errors.Join(err, printTable(out, rows))
		}
		return err
	})
}

// keepApplying fails only on a mistake in what it was first given.
func (o *poolApplyOptions) keepApplying(command *cobra.Command, path string) error {
	if o.interval < time.Second {
		return usageErrorf("--interval %s would flood the provider: use 1s or more", o.interval)
	}
	if err := o.withPool(command, path, "", func(*pool.Pool) error { return nil }); err != nil {
		return err
	}
	pool.Watch(command.Context(), o.interval, func() error { return o.apply(command, path) }, command.ErrOrStderr())
	return nil
}

func newPoolStatusCommand() *cobra.Command {
	var flags fleetFlags
	command := &cobra.Command{Use: "status FILE", Short: "Show each machine of a pool", Args: cobra.ExactArgs(1)}
	flags.add(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		return flags.withPool(command, args[0], "", func(p *pool.Pool) error {
			status, err := p.Status(command.Context())
			if err != nil {
				return err
			}
			if flags.asJSON {
				return printJSON(command, status)
			}
			fmt.Fprintf(command.OutOrStdout(), "Pool %s (%s) has %d of %d machines.\n\n", status.Name, status.ID, len(status.Machines), status.Replicas)
			rows := [][]string{{"NAME", "HEALTH", "OUTDATED", "CREATED", "REASON"}}
			for _, m := range status.Machines {
				rows = append(rows, []string{m.Name, string(m.Health), yesOrNo(m.Outdated), m.Created.Format(time.RFC3339), m.Reason})
			}
			printNotes(command, status.Problems)
			return printTable(command.OutOrStdout(), rows)
		})
	}
	return command
}

var poolID = regexp.MustCompile(`^[0-9a-f]{8}$`)

type poolDestroyResult struct {
	Removed int `json:"removed"`
}

func newPoolDestroyCommand() *cobra.Command {
	var flags fleetFlags
	command := &cobra.Command{Use: "destroy FILE", Short: "Remove a pool's machines, disks and Nodes, without draining", Args: cobra.ExactArgs(1)}
	flags.add(command)
	var allow removal.Allow
	addLossFlags(command, &allow)
	var consent consent
	consent.add(command)
	id := command.Flags().String("id", "", "for a cluster that is gone: the pool's `ID`, which is in its machines' names")
	command.RunE = func(command *cobra.Command, args []string) error {
		if command.Flags().Changed("id") && !poolID.MatchString(*id) {
			return usageErrorf("--id %.20q is not a pool's: give the eight hex digits after its name in a machine's name", *id)
		}
		return flags.withPool(command, args[0], *id, func(p *pool.Pool) error {
			count, err := p.Destroy(command.Context(), allow, func(risk string) error { return consent.get(command, risk) })
			if err != nil {
				return err
			}
			if flags.asJSON {
				return printJSON(command, poolDestroyResult{count})
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "Machines removed: %d.\n", count)
			return err
		})
	}
	return command
}
