package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/stick"
)

type stickSignResult struct {
	Files   []string  `json:"files"`
	Expires time.Time `json:"expires,omitzero"`
}

func newStickSignCommand() *cobra.Command {
	var dir, keyFile string
	var ttl time.Duration
	command := &cobra.Command{
		Use:     "sign FOLDER",
		Short:   "Sign a stick that you have edited, for sealed machines",
		Long:    "Sign a mounted stick that you have edited, for sealed machines. 'imgbuild stick write' signs its own.",
		Example: "  imgbuild stick sign /media/stick --cluster shop --ttl 7d",
		Args:    cobra.ExactArgs(1),
	}
	addClusterDirFlag(command, &dir)
	addSealingKeyFlag(command, &keyFile)
	addTTLFlag(command.Flags(), &ttl, "signature")
	asJSON := command.Flags().Bool("json", false, "print the result as JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := checkTTL(ttl); err != nil {
			return err
		}
		key, err := findSealingKey(keyFile, clusterDirOr(dir))
		if err != nil {
			return err
		}
		var result stickSignResult
		if ttl > 0 {
			result.Expires = time.Now().Add(ttl).UTC().Truncate(time.Second)
		}
		if result.Files, err = stick.Sign(args[0], key.Settings, result.Expires); err != nil {
			return err
		}
		if *asJSON {
			return printJSON(command, result)
		}
		_, err = fmt.Fprintf(command.OutOrStdout(), "Signed %s with the sealing key %s. The signature %s.\n",
			strings.Join(printable(result.Files...), ", "), key.ID(), expiry(result.Expires))
		return err
	}
	return command
}
