package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/gather"
	"imgbuild/pkg/internal/lab"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/pool"
)

// maxMissingShown keeps a cluster that is down from filling the screen.
const maxMissingShown = 10

type gatherFlags struct {
	output string
	asJSON bool
}

func (f *gatherFlags) add(command *cobra.Command) {
	command.Flags().StringVarP(&f.output, "output", "o", "", "the `FILE` to write (default gather-TIME.tar.gz)")
	command.Flags().BoolVar(&f.asJSON, "json", false, "print the result as JSON")
	addForceFlag(command)
}

func (f *gatherFlags) run(command *cobra.Command, write func(path string) (gather.Result, error)) error {
	f.output = cmp.Or(f.output, "gather-"+time.Now().UTC().Format("20060102-150405")+".tar.gz")
	if f.output == "-" {
		return usageErrorf("the archive goes to a file: name one that ends in .tar.gz")
	}
	result, err := write(f.output)
	if err != nil {
		return err
	}
	if f.asJSON {
		return printJSON(command, result)
	}
	for _, sentence := range result.Missing[:min(len(result.Missing), maxMissingShown)] {
		fmt.Fprintln(command.ErrOrStderr(), "Missing:", sentence)
	}
	if more := len(result.Missing) - maxMissingShown; more > 0 {
		fmt.Fprintf(command.ErrOrStderr(), "and %d more, which missing.txt in the archive lists\n", more)
	}
	_, err = fmt.Fprintln(command.OutOrStdout(), result.Path)
	return err
}

func newLabGatherCommand() *cobra.Command {
	var flags gatherFlags
	command := &cobra.Command{Use: "gather", Short: "Collect a lab's consoles, journals, pod logs, events and CSRs, without secrets"}
	flags.add(command)
	return onLab(command, func(command *cobra.Command, l *lab.Lab, _ []string) error {
		return flags.run(command, func(path string) (gather.Result, error) {
			if err := prepareOutput(command, path, output.Content{Kind: output.Logs, Cluster: gather.OfLab(l.Name())}); err != nil {
				return gather.Result{}, err
			}
			return l.Gather(command.Context(), path)
		})
	})
}

type nodesGatherOptions struct {
	apiFlags
	gatherFlags
	login    gather.Login
	poolFile string
}

func newNodesGatherCommand() *cobra.Command {
	var o nodesGatherOptions
	command := &cobra.Command{
		Use:   "gather [NAME...]",
		Short: "Collect journals, pod logs, events and CSRs, without secrets",
		Long: "Collect journals, pod logs, events and CSRs, without secrets, through the API.\n" +
			"A node that does not answer there is asked by SSH, which follows your own ssh config, and refuses a host whose key has changed.",
		Example: "  imgbuild nodes gather --cluster lab box-7 --ssh-user ops",
		RunE: func(command *cobra.Command, names []string) (err error) {
			for i := range names {
				if names[i], err = nodeName(names[i]); err != nil {
					return err
				}
			}
			return o.run(command, func(path string) (gather.Result, error) { return o.gather(command, path, names) })
		},
	}
	o.apiFlags.add(command)
	o.gatherFlags.add(command)
	flags := command.Flags()
	flags.StringVar(&o.login.User, "ssh-user", "root", "the `NAME` to log in as; any but root needs sudo without a password")
	flags.StringVar(&o.login.Key, "ssh-key", "", "the private key `FILE` to log in with")
	flags.BoolVar(&o.login.Never, "no-ssh", false, "log in to no node")
	flags.StringVar(&o.poolFile, "pool", "", "also take the consoles of the pool in `FILE`")
	return command
}

func (o *nodesGatherOptions) gather(command *cobra.Command, path string, names []string) (result gather.Result, err error) {
	cluster, err := o.connect()
	if err != nil {
		return result, err
	}
	if err := prepareOutput(command, path, output.Content{Kind: output.Logs, Cluster: cluster.api.AllCAPins()}); err != nil {
		return result, err
	}
	request := gather.Request{API: cluster.api, Directory: cluster.directory, Nodes: names, Login: o.login, Log: command.ErrOrStderr()}
	if o.poolFile == "" {
		return request.Write(command.Context(), path)
	}
	err = o.withPool(command, o.poolFile, "", func(p *pool.Pool) (err error) {
		if request.Consoles, err = p.Consoles(command.Context()); err == nil {
			result, err = request.Write(command.Context(), path)
		}
		return err
	})
	return result, err
}
