package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/output"
)

// tokenResult holds the credential only when no file does.
type tokenResult struct {
	ID          string    `json:"id"`
	Name        string    `json:"name,omitempty"`
	Server      string    `json:"server"`
	Expires     time.Time `json:"expires,omitzero"`
	File        string    `json:"file,omitempty"`
	Kubeconfig  string    `json:"kubeconfig,omitempty"`
	JoinCommand string    `json:"joinCommand,omitempty"`
}

type tokenOptions struct {
	api                 apiFlags
	ttl                 time.Duration
	output, name        string
	joinCommand, asJSON bool
}

func newClusterTokenCommand() *cobra.Command {
	var options tokenOptions
	command := &cobra.Command{
		Use:   "token",
		Short: "Make a bootstrap kubeconfig that lets nodes join",
		Example: "  imgbuild cluster token --cluster lab -o /media/stick/kubeconfig\n" +
			"  imgbuild cluster token --cluster lab --name db-1 --ttl 30d -o /media/stick/kubeconfig\n" +
			"  imgbuild cluster token --kubeconfig admin.conf --ttl 2h --print-join-command",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return options.run(command) },
	}
	options.api.add(command)
	addForceFlag(command)
	flags := command.Flags()
	addTTLFlag(flags, &options.ttl, "token")
	flags.StringVarP(&options.output, "output", "o", "", "write to `FILE`, readable only by you")
	flags.StringVar(&options.name, "name", "", "make the token good for the node `NAME` alone; it then wins that row's restricted labels")
	flags.BoolVar(&options.joinCommand, "print-join-command", false, "write a 'kubeadm join' command in place of a kubeconfig")
	flags.BoolVar(&options.asJSON, "json", false, "print the result as JSON")
	return command
}

func (o *tokenOptions) run(command *cobra.Command) (err error) {
	if err := checkTTL(o.ttl); err != nil {
		return err
	}
	if command.Flags().Changed("name") {
		if o.name, err = nodeName(o.name); err != nil {
			return err
		}
	}
	cluster, err := o.api.connect()
	if err != nil {
		return err
	}
	destination, err := openCredentialOutput(command, o.output, cluster.dir, cluster.kubeconfigs...)
	if err != nil {
		return err
	}
	defer destination.discard()
	destination.pins = cluster.api.AllCAPins()
	if err := destination.prepare(output.Content{Kind: output.Token}); err != nil {
		return err
	}
	if o.name != "" {
		if err := cluster.admin(command).Access().CheckTokenName(command.Context(), o.name); err != nil {
			return err
		}
	}
	_, err = cluster.api.IssueToken(command.Context(), o.ttl, o.name, func(token client.Token) error {
		return o.deliver(command, destination, token)
	})
	return err
}

func (o *tokenOptions) deliver(command *cobra.Command, destination credentialOutput, token client.Token) (err error) {
	result := tokenResult{ID: token.ID, Name: o.name, Server: token.Server, Expires: token.Expires}
	credential := token.Kubeconfig
	if o.joinCommand {
		credential = []byte(token.JoinCommand + "\n")
	}
	switch {
	case destination.file != nil:
		result.File = o.output
		err = destination.write(credential)
	case o.asJSON:
		result.Kubeconfig, result.JoinCommand = string(token.Kubeconfig), token.JoinCommand
	default:
		err = destination.write(credential)
	}
	if err != nil {
		return err
	}
	if o.asJSON {
		return printJSON(command, result)
	}
	fmt.Fprintf(command.ErrOrStderr(), "Token %s admits %s to %s and %s.\n", token.ID, cmp.Or(o.name, "nodes"), token.Server, expiry(token.Expires))
	return nil
}

func checkTTL(ttl time.Duration) error {
	if ttl != 0 && ttl < time.Second {
		return usageErrorf("--ttl %s is over before a node can use it: give a time such as 30m or 24h, or 0 for ever", ttl)
	}
	return nil
}

func expiry(at time.Time) string {
	if at.IsZero() {
		return "never expires"
	}
	return "expires at " + at.Format("2006-01-02 15:04:05 MST")
}
