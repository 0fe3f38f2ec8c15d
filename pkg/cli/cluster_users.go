package cli

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/output"
)

type kubeconfigOptions struct {
	apiFlags
	output, user, role string
	ttl                time.Duration
}

func newClusterKubeconfigCommand() *cobra.Command {
	o := kubeconfigOptions{ttl: 8 * time.Hour}
	command := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Make a kubeconfig for one person, or print the directory's",
		Long: "Make a kubeconfig for one person, or print the directory's admin kubeconfig.\n" +
			"With --user, the cluster must be running.",
		Example: "  imgbuild cluster kubeconfig --cluster lab -o lab.kubeconfig\n" +
			"  imgbuild cluster kubeconfig --cluster lab --user ana --role view --ttl 30d -o ana.kubeconfig",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if command.Flags().Changed("user") {
				return o.issue(command)
			}
			return o.printAdmin(command)
		},
	}
	o.add(command)
	addForceFlag(command)
	flags := command.Flags()
	flags.StringVarP(&o.output, "output", "o", "", "write to `FILE`, readable only by you")
	flags.StringVar(&o.user, "user", "", "the `NAME` of the person, as the audit log and revoke-user know it")
	flags.StringVar(&o.role, "role", string(admin.View), "the user's `ROLE`: view, edit or admin")
	flags.Var((*daysValue)(&o.ttl), "ttl", "how long the user's credential lasts, from 10m to 365d")
	return command
}

func (o *kubeconfigOptions) printAdmin(command *cobra.Command) error {
	for _, flag := range []string{"role", "ttl", "kubeconfig", "context"} {
		if command.Flags().Changed(flag) {
			return usageErrorf("--%s is for one person's kubeconfig: give --user NAME too", flag)
		}
	}
	dir := cmp.Or(o.dir, os.Getenv("IMGBUILD_CLUSTER"))
	if dir == "" {
		return errNoClusterDir
	}
	opened, err := clusterdir.Open(dir)
	if err != nil {
		return err
	}
	text, err := opened.AdminKubeconfig()
	if err != nil {
		return err
	}
	destination, err := openCredentialOutput(command, o.output, dir)
	if err != nil {
		return err
	}
	defer destination.discard()
	return destination.write(text)
}

func (o *kubeconfigOptions) issue(command *cobra.Command) error {
	name, nameErr := admin.ParseUser(o.user)
	role, roleErr := admin.ParseRole(o.role)
	if err := cmp.Or(nameErr, roleErr); err != nil {
		return usageError{err}
	}
	if o.ttl < client.MinCertificateLife || o.ttl > client.MaxCertificateLife {
		return usageErrorf("--ttl is outside what the cluster signs: give a time from 10m to 365d")
	}
	cluster, err := o.connect()
	if err != nil {
		return err
	}
	destination, err := openCredentialOutput(command, o.output, cluster.dir, cluster.kubeconfigs...)
	if err != nil {
		return err
	}
	defer destination.discard()
	destination.pins = cluster.api.AllCAPins()
	if err := destination.prepare(output.Content{Kind: output.KubeconfigOf(name)}); err != nil {
		return err
	}
	issued, err := cluster.admin(command).Users().Issue(command.Context(), name, role, o.ttl)
	if err == nil {
		err = destination.write(issued.Kubeconfig)
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(command.ErrOrStderr(), "The kubeconfig gives %s the role %s, and %s.\n", name, role, expiry(issued.Expires))
	printNotes(command, issued.Notes)
	return nil
}

func newClusterRevokeUserCommand() *cobra.Command {
	var flags fleetFlags
	var force bool
	command := &cobra.Command{
		Use:   "revoke-user NAME",
		Short: "End every kubeconfig of one person",
		Long: "End every kubeconfig that 'imgbuild cluster kubeconfig --user NAME' has made. A later one works.\n" +
			"Open watches and exec sessions of all users are closed once.",
		Example: "  imgbuild cluster revoke-user --cluster lab ana",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			name, err := admin.ParseUser(args[0])
			if err != nil {
				return usageError{err}
			}
			running, err := flags.open(command)
			if err != nil {
				return err
			}
			outcome, err := running.Users().Revoke(command.Context(), name, force)
			if err != nil {
				return err
			}
			return flags.printOutcome(command, outcome, "Revoked "+name+".", name+" is revoked already.")
		},
	}
	flags.add(command)
	command.Flags().BoolVar(&force, "force", false, "revoke a name that has no credential on record")
	return command
}
