package payload

import (
	"testing"

	"imgbuild/internal/osimage/containerdconf"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/nodeconfig"
)

// The note is how 'personalize' knows whether to accept a drop-in.
func TestAnImageThatReadsNoContainerdDropInsSaysSo(t *testing.T) {
	for file, want := range map[blueprint.File]bool{
		{Path: "/etc/motd"}: false,
		{Path: containerdconf.Path, Data: "version = 2"}:                                       true,
		{Path: containerdconf.Path, Data: "imports = ['" + containerdconf.MergedImport + "']"}: false,
	} {
		var bp blueprint.Blueprint
		bp.Customizations.Files = []blueprint.File{file}
		files, err := texts(nodeconfig.Image{}, &bp)
		if _, got := files[containerdconf.UnreadNote]; got != want || err != nil {
			t.Errorf("with %+v the image has the note: %t (%v)", file, got, err)
		}
	}
}
