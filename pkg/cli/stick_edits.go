package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/stick/writer"
)

// offlineTTL allows for the post, and for a site that is closed for some weeks.
const offlineTTL = 30 * 24 * time.Hour

type offlineStickResult struct {
	File string `json:"file"`
	// Time and Images are those of the edits, if the stick has any.
	Time    time.Time `json:"time,omitzero"`
	Images  []string  `json:"images,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// writeOffline writes a stick with edits, or one for reports.
func (o *stickOptions) writeOffline(command *cobra.Command, path string) (err error) {
	dir := clusterDirOr(o.api.dir)
	switch {
	case o.edits.NoImages && o.edits.Blueprint != "":
		return usageErrorf("--blueprint names container images, and --no-images carries none: leave out one of the two")
	case dir == "" && o.withEdits:
		return errNoClusterDir
	case dir != "":
		if o.edits.Directory, err = clusterdir.Open(dir); err != nil {
			return err
		}
	}
	if o.edits.TTL = o.ttl; !command.Flags().Changed("ttl") {
		o.edits.TTL = offlineTTL
	}
	target, err := o.signedStick(command, path, o.edits.Directory)
	if err != nil {
		return err
	}
	existed := fileio.Exists(path)
	write := o.writeReports
	if o.withEdits {
		write = o.writeEdits
	}
	result, sentence, err := write(command, target)
	if err != nil {
		return err
	}
	if !existed && fileio.Exists(path, "imgbuild") {
		printNotes(command, []string{path + " did not exist, and is now a folder. If you meant a stick, it is not mounted there."})
	}
	if result.File = path; o.asJSON {
		return printJSON(command, result)
	}
	_, err = fmt.Fprintln(command.OutOrStdout(), path, sentence)
	return err
}

func (o *stickOptions) writeReports(command *cobra.Command, target writer.Stick) (result offlineStickResult, sentence string, err error) {
	sentence = "collects a report from each machine that it is plugged into. A sealed machine answers only a stick that was written with --cluster."
	if target.SigningKey != nil {
		if o.edits.TTL > 0 {
			result.Expires = time.Now().Add(o.edits.TTL).UTC().Truncate(time.Second)
		}
		sentence = "collects a report from each machine that it is plugged into. A sealed machine needs its signature, which " + expiry(result.Expires) + "."
	}
	return result, sentence, target.WriteReports(command.Context(), result.Expires)
}

func (o *stickOptions) writeEdits(command *cobra.Command, target writer.Stick) (result offlineStickResult, sentence string, err error) {
	edits, notices, err := target.WriteEdits(command.Context(), o.edits)
	if err != nil {
		return result, "", err
	}
	result.Time, result.Expires = edits.Time, edits.Expires
	for _, image := range edits.Images {
		if !slices.Contains(result.Images, image.Name) {
			result.Images = append(result.Images, image.Name)
		}
	}
	for _, notice := range notices {
		printNotes(command, []string{notice.Error()})
	}
	fmt.Fprintln(command.ErrOrStderr(), "Plug it into a control plane, and leave it in until the console has the verdict. 'imgbuild stick read' shows that too.\n"+
		"The site refuses a stick that changes its endpoint, its control planes or its pod network.")
	return result, fmt.Sprintf("carries %s for %s, with %s, and %s.", edits, edits.Cluster, english.Plural(len(result.Images), "container image", ""), expiry(edits.Expires)), nil
}
