package images

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/pkg/nodeconfig"
)

func TestSyncImportsOnlyWhatIsMissingChangedOrUnfinished(t *testing.T) {
	const listing = `REF TYPE DIGEST SIZE PLATFORMS LABELS
r/current:1 application/vnd.oci.image.manifest.v1+json sha256:aa 1.2 MiB linux/amd64 imgbuild/imported=sha256:aa,io.cri-containerd.image=managed,io.cri-containerd.pinned=pinned
r/changed:1 application/vnd.oci.image.manifest.v1+json sha256:00 1.2 MiB linux/amd64 imgbuild/imported=sha256:00,io.cri-containerd.pinned=pinned
r/cut:1     application/vnd.oci.image.manifest.v1+json sha256:aa 1.2 MiB linux/amd64 io.cri-containerd.pinned=pinned
`
	var wanted []nodeconfig.Container
	for _, name := range []string{"current", "broken", "changed", "cut", "missing"} {
		wanted = append(wanted, nodeconfig.Container{Name: "r/" + name + ":1", Digest: "sha256:aa", File: name + ".tar"})
	}
	var calls []string
	ctr := func(_ context.Context, _ string, args ...string) (string, error) {
		args = args[slices.Index(args, "images")+1:]
		switch {
		case args[0] == "list":
			return listing, nil
		case filepath.Base(args[1]) == "broken.tar":
			return "", errors.New("unexpected EOF")
		case args[0] == "label" && !slices.Contains(args, pinned):
			t.Errorf("not pinned: %v", args)
		}
		calls = append(calls, args[0]+" "+filepath.Base(args[1]))
		return "", nil
	}
	err := Sync(t.Context(), t.TempDir(), ctr, wanted, func(string) {})
	if err == nil || !strings.Contains(err.Error(), "r/broken:1") {
		t.Errorf("got %v", err)
	}
	want := []string{"import changed.tar", "label changed:1", "import cut.tar", "label cut:1", "import missing.tar", "label missing:1"}
	if !slices.Equal(calls, want) {
		t.Errorf("got %v", calls)
	}
}
