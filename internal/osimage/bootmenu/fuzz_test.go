package bootmenu

import (
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/testutil/fuzzseed"
)

// Splitting a kernel command line loses nothing but white space, and is not changed by writing it out again.
func FuzzSplitArgs(f *testing.F) {
	fuzzseed.Add(f, `rw quiet console=ttyS0,115200 dyndbg="file a.c +p" "imgbuild.join-url=https://example.test/a b" it's`+"\n")
	withoutSpace := strings.NewReplacer(" ", "", "\t", "", "\n", "").Replace
	f.Fuzz(func(t *testing.T, data []byte) {
		args := SplitArgs(string(data))
		if withoutSpace(strings.Join(args, "")) != withoutSpace(string(data)) || slices.Contains(args, "") {
			t.Fatalf("got %q", args)
		}
		if again := SplitArgs(strings.Join(args, " ")); !slices.Equal(again, args) {
			t.Fatalf("got %q, and then %q", args, again)
		}
	})
}
