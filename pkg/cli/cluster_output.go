package cli

import (
	"io"
	"slices"

	"github.com/spf13/cobra"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/output"
)

// credentialOutput is where a secret goes: a file that only its owner reads, or stdout.
type credentialOutput struct {
	file   *atomicfile.File
	target output.Output
	stdout io.Writer
	// pins tell the cluster, beside those that the content has.
	pins []string
}

// openCredentialOutput fails early on a path that cannot be written. Not even --force replaces
// a file of the cluster directory, or one of the inputs.
func openCredentialOutput(command *cobra.Command, path, clusterDir string, inputs ...string) (credentialOutput, error) {
	if path == "" || path == "-" {
		return credentialOutput{stdout: command.OutOrStdout()}, output.IgnoreRedirect(command.OutOrStdout())
	}
	if clusterDir != "" {
		inputs = append(inputs, clusterdir.Files(clusterDir)...)
	}
	file, err := atomicfile.Create(atomicfile.Follow(path), 0o600)
	return credentialOutput{file: file, target: output.Output{Path: path, Force: isForced(command), Inputs: inputs}}, err
}

// prepare applies the rule for outputs to what will be written.
func (o credentialOutput) prepare(content output.Content) error {
	if o.file == nil {
		return nil
	}
	content.Cluster = slices.Concat(content.Cluster, o.pins)
	o.target.Content = content
	return o.target.Prepare()
}

// write takes a kubeconfig or a join command.
func (o credentialOutput) write(credential []byte) error {
	if o.file == nil {
		_, err := o.stdout.Write(credential)
		return err
	}
	if err := o.prepare(output.Credential(credential)); err != nil {
		return err
	}
	if _, err := o.file.Write(credential); err != nil {
		return err
	}
	return o.file.Commit()
}

func (o credentialOutput) discard() {
	if o.file != nil {
		o.file.Discard()
	}
}
