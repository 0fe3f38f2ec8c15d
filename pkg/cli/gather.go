package cli

import (
	"fmt"
	"slices"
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
	if f.output == "" {
		f.output = "gather-" + time.Now().UTC().Format("20060102-150405") + ".tar.gz"
	}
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
	user, key, poolFile string
	noSSH               bool
}

func newNodesGatherCommand() *cobra.Command {
	var o nodesGatherOptions
	command := &cobra.Command{
		Use:   "gather [NAME...]",
		Short: "Collect journals, pod logs, events and CSRs, without secrets",
		Long: "Collect journals, pod logs, events and CSRs, without secrets, by whichever of the API and SSH answers.\n" +
			"SSH follows your own ssh config, and refuses a host whose key has changed.",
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
	flags.StringVar(&o.user, "ssh-user", "root", "the `NAME` to log in as; any but root needs sudo without a password")
	flags.StringVar(&o.key, "ssh-key", "", "the private key `FILE` to log in with")
	flags.BoolVar(&o.noSSH, "no-ssh", false, "log in to no node")
	flags.StringVar(&o.poolFile, "pool", "", "also take the consoles of the pool in `FILE`")
	return command
}

func (o *nodesGatherOptions) gather(command *cobra.Command, path string, names []string) (result gather.Result, err error) {
	dir, kubeconfigs, err := o.resolve()
	if err != nil {
		return result, err
	}
	api, directory, err := o.connect(dir, kubeconfigs)
	if err != nil {
		return result, err
	}
	sources := gather.Sources{API: api.Kube(), Nodes: names, Cluster: api.CAPins()}
	if err := prepareOutput(command, path, output.Content{Kind: output.Logs, Cluster: sources.Cluster}); err != nil {
		return result, err
	}
	for name, address := range gather.Addresses(command.Context(), api, directory) {
		source := gather.Machine{Name: name}
		if !o.noSSH {
			source.SSH = []string{"-o", "StrictHostKeyChecking=accept-new", "-l", o.user}
			if o.key != "" {
				source.SSH = append(source.SSH, "-i", o.key)
			}
			source.SSH = append(source.SSH, "--", address)
		}
		sources.Machines = append(sources.Machines, source)
	}
	write := func() error {
		sources.Machines = slices.DeleteFunc(sources.Machines, func(m gather.Machine) bool { return len(names) > 0 && !slices.Contains(names, m.Name) })
		for _, name := range names {
			if !slices.ContainsFunc(sources.Machines, func(m gather.Machine) bool { return m.Name == name }) {
				fmt.Fprintf(command.ErrOrStderr(), "Missing: %s: neither the API nor the inventory has an address for it\n", name)
			}
		}
		result, err = gather.Write(command.Context(), path, sources)
		return err
	}
	if o.poolFile == "" {
		err = write()
		return result, err
	}
	err = o.withPool(command, o.poolFile, "", func(p *pool.Pool) error {
		consoles, err := p.Consoles(command.Context())
		if err != nil {
			return err
		}
		sources.Machines = append(sources.Machines, consoles...)
		return write()
	})
	return result, err
}
