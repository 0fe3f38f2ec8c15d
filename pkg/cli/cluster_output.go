package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"imgbuild/internal/atomicfile"
	"imgbuild/pkg/internal/cluster"
)

// credentialOutput is where a secret goes: a file that only its owner reads, or stdout.
type credentialOutput struct {
	file   *atomicfile.File
	stdout io.Writer
}

// openCredentialOutput fails early on a path that cannot be written. It refuses to replace
// a file of the cluster directory, or one of the inputs.
func openCredentialOutput(command *cobra.Command, path, clusterDir string, inputs ...string) (credentialOutput, error) {
	if path == "" || path == "-" {
		return credentialOutput{stdout: command.OutOrStdout()}, nil
	}
	if clusterDir != "" {
		inputs = append(inputs, cluster.Files(clusterDir)...)
	}
	if target, err := os.Stat(path); err == nil {
		for _, input := range inputs {
			if info, err := os.Stat(input); err == nil && os.SameFile(target, info) {
				return credentialOutput{}, fmt.Errorf("-o would overwrite %s, which the cluster needs: name another file", filepath.Clean(input))
			}
		}
	}
	file, err := atomicfile.Create(atomicfile.Follow(path), 0o600)
	return credentialOutput{file: file}, err
}

func (o credentialOutput) write(data []byte) error {
	if o.file == nil {
		_, err := o.stdout.Write(data)
		return err
	}
	if _, err := o.file.Write(data); err != nil {
		return err
	}
	return o.file.Commit()
}

func (o credentialOutput) discard() {
	if o.file != nil {
		o.file.Discard()
	}
}
