package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/internal/api/sealing"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image/sealingkey"
	"imgbuild/pkg/internal/output"
)

type recoveryKeyResult struct {
	Name string `json:"name,omitempty"`
	Code string `json:"code"`
	Key  string `json:"key"`
}

func newNodesRecoveryKeyCommand() *cobra.Command {
	flags := fleetFlags{needsDirectory: true}
	var keyFile string
	command := &cobra.Command{
		Use:   "recovery-key NAME|CODE",
		Short: "Print the key that unlocks a sealed machine's disk",
		Long: "Print the key that unlocks a sealed machine's disk when its TPM does not.\n" +
			"CODE is the recovery code on the machine's screen. With it, no cluster has to answer.",
		Example: "  imgbuild nodes recovery-key --cluster shop till-3\n  imgbuild nodes recovery-key --cluster shop till-3 >/media/stick/recovery-key.txt",
		Args:    cobra.MinimumNArgs(1),
	}
	flags.add(command)
	addSealingKeyFlag(command, &keyFile)
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		key, err := findSealingKey(keyFile, clusterDirOr(flags.dir))
		if err != nil {
			return err
		}
		result, err := findRecoveryCode(command, &flags, args)
		if err != nil {
			return err
		}
		if result.Key, err = sealing.RecoveryKeyOf(result.Code, key.Recovery); err != nil {
			return err
		}
		if err := output.IgnoreRedirect(command.OutOrStdout()); err != nil {
			return err
		}
		if flags.asJSON {
			return printJSON(command, result)
		}
		_, err = fmt.Fprintln(command.OutOrStdout(), result.Key)
		return err
	}
	return command
}

// findRecoveryCode takes a code that was typed with spaces as one.
func findRecoveryCode(command *cobra.Command, flags *fleetFlags, args []string) (result recoveryKeyResult, err error) {
	code, isCode := sealing.ParseRecoveryCode(strings.Join(args, " "))
	if isCode && clusterDirOr(flags.dir) == "" {
		return recoveryKeyResult{Code: code}, nil
	}
	if !isCode && (len(args) > 1 || sealing.LooksLikeCode(args[0])) {
		return result, usageErrorf("that is not a whole recovery code, which has 7 groups of 8 letters and digits: compare it with the machine's screen")
	}
	running, err := flags.open(command)
	if err != nil {
		return result, err
	}
	if isCode {
		result.Name, err = running.Access().OwnerOfRecoveryCode(code)
		result.Code = code
	} else if result.Name, err = nodeName(args[0]); err == nil {
		result.Code, err = running.Access().RecoveryCode(command.Context(), result.Name)
	}
	return result, err
}

// findSealingKey prefers the file to the directory's key.
func findSealingKey(file, clusterDir string) (*sealingkey.Key, error) {
	if file != "" {
		return sealingkey.Read(file)
	}
	if clusterDir == "" {
		return nil, usageErrorf("no sealing key is named: give --cluster DIR or --sealing-key FILE")
	}
	directory, err := clusterdir.Open(clusterDir)
	if err != nil {
		return nil, err
	}
	return directory.Sealing().SealingKey()
}
