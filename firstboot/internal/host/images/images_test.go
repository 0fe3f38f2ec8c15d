package images

import (
	"context"
	"errors"
	"fmt"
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
	wanted = append(wanted, nodeconfig.Container{Name: "r/sharing:1", Digest: "sha256:bb", File: "missing.tar"})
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
	err := Sync(t.Context(), t.TempDir(), ctr, wanted, func(string, bool) {})
	if err == nil || !strings.Contains(err.Error(), "r/broken:1") {
		t.Errorf("got %v", err)
	}
	want := []string{"import changed.tar", "label changed:1", "import cut.tar", "label cut:1", "import missing.tar", "label missing:1", "label sharing:1"}
	if !slices.Equal(calls, want) {
		t.Errorf("got %v", calls)
	}
}

func TestImageWithoutOneOfItsNamesIsNotPresent(t *testing.T) {
	const listing = `REF TYPE DIGEST SIZE PLATFORMS LABELS
r/app:1         oci sha256:aa 1 MiB linux/amd64 imgbuild/imported=sha256:aa,io.cri-containerd.pinned=pinned
r/app@sha256:aa oci sha256:aa 1 MiB linux/amd64 io.cri-containerd.image=managed
`
	for alias, want := range map[string]bool{"r/app@sha256:aa": true, "r/app@sha256:11": false} {
		if present(listing, nodeconfig.Container{Name: "r/app:1", Digest: "sha256:aa", Aliases: []string{alias}}, complete) != want {
			t.Errorf("with the name %s it is present: %v", alias, !want)
		}
	}
}

func TestOnlyAnAddOnWithNoEarlierImageCanWait(t *testing.T) {
	const own = nodeconfig.ImageRepository + "/"
	ctr := func(context.Context, string, ...string) (string, error) {
		return "REF TYPE DIGEST SIZE PLATFORMS LABELS\n" + own + "old:node oci sha256:00 1 MiB linux/amd64 -\n", nil
	}
	var wanted []nodeconfig.Container
	for _, name := range []string{own + "new:node", own + "old:node", own + "pause:1", "shop/till:node"} {
		wanted = append(wanted, nodeconfig.Container{Name: name, Digest: "sha256:aa"})
	}
	var got []string
	err := Sync(t.Context(), t.TempDir(), ctr, wanted, func(name string, urgent bool) { got = append(got, fmt.Sprint(filepath.Base(name), " ", urgent)) })
	if want := []string{"old:node true", "pause:1 true", "till:node true", "new:node false"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("it imported %q: %v", got, err)
	}
}

func TestPruneRemovesOnlyOurImagesOfAnotherOS(t *testing.T) {
	const listing = `REF TYPE DIGEST SIZE PLATFORMS LABELS
r/api:old    oci sha256:00 1 MiB linux/amd64 imgbuild/imported=sha256:00,io.cri-containerd.pinned=pinned
sha256:c0    oci sha256:00 1 MiB linux/amd64 io.cri-containerd.image=managed
r/api:new    oci sha256:aa 1 MiB linux/amd64 imgbuild/imported=sha256:aa,io.cri-containerd.pinned=pinned
sha256:ca    oci sha256:aa 1 MiB linux/amd64 io.cri-containerd.image=managed
r/proxy:node oci sha256:11 1 MiB linux/amd64 imgbuild/imported=sha256:11,io.cri-containerd.pinned=pinned
shop/till:1  oci sha256:22 1 MiB linux/amd64 io.cri-containerd.pinned=pinned
`
	var removed []string
	ctr := func(_ context.Context, _ string, args ...string) (string, error) {
		if i := slices.Index(args, "remove"); i >= 0 {
			removed = args[i+1:]
		}
		return listing, nil
	}
	wanted := []nodeconfig.Container{{Name: "r/api:new", Digest: "sha256:aa"}, {Name: "r/proxy:node", Digest: "sha256:bb"}}
	if err := Prune(t.Context(), ctr, wanted); err != nil || !slices.Equal(removed, []string{"r/api:old", "sha256:c0"}) {
		t.Errorf("it removed %q: %v", removed, err)
	}
	if err := Check(t.Context(), ctr, wanted); err == nil || !strings.Contains(err.Error(), "r/proxy:node") || Check(t.Context(), ctr, wanted[:1]) != nil {
		t.Errorf("got %v", err)
	}
}

func TestAnAgentThatStopsAnnouncesNoFurtherImage(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	ctr := func(context.Context, string, ...string) (string, error) { return "", ctx.Err() }
	var announced []string
	err := Sync(ctx, t.TempDir(), ctr, []nodeconfig.Container{{Name: "r/a:1"}, {Name: "r/b:1"}}, func(name string, _ bool) {
		announced = append(announced, name)
		stop()
	})
	if !errors.Is(err, context.Canceled) || len(announced) != 1 {
		t.Errorf("got %v after %v", err, announced)
	}
}
