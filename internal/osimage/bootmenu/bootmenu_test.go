package bootmenu_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/osimage/bootmenu"
)

func TestMenuHasTheNewestDeploymentFirst(t *testing.T) {
	loader := t.TempDir()
	if err := os.Mkdir(filepath.Join(loader, "entries"), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, version := range []int{9, 10} {
		entry := fmt.Sprintf("title OS %[1]d\nversion %[1]d\noptions rw n=%[1]d\nlinux /k%[1]d\ninitrd /i%[1]d\n", version)
		if err := os.WriteFile(filepath.Join(loader, "entries", fmt.Sprintf("ostree-%d.conf", version)), []byte(entry), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if err := bootmenu.Write(filepath.Join(loader, "grub.cfg")); err != nil {
		t.Fatal(err)
	}
	menu, _ := os.ReadFile(filepath.Join(loader, "grub.cfg"))
	want := "menuentry 'OS 10' {\n\tlinux '/k10' 'rw' 'n=10' $imgbuild_args\n\tinitrd '/i10' $imgbuild_initrds\n}\nmenuentry 'OS 9' {"
	if !strings.HasPrefix(string(menu), want) {
		t.Errorf("the menu is\n%s", menu)
	}
}

func TestNoEntriesWriteNoMenu(t *testing.T) {
	menu := filepath.Join(t.TempDir(), "grub.cfg")
	if err := bootmenu.Write(menu); err == nil {
		t.Error("an empty menu was written, which would not boot")
	}
}

func TestUsersTextStaysText(t *testing.T) {
	menu := bootmenu.Render([]bootmenu.Entry{{Title: "a'; reboot", Kernel: "/k", Initramfs: "/i", Args: []string{`m="it's $root"`, "x;halt"}}})
	for _, want := range []string{`menuentry 'a'\''; reboot' {`, ` 'm=it'\''s $root' 'x;halt' `} {
		if !strings.Contains(menu, want) {
			t.Errorf("the menu lacks %s:\n%s", want, menu)
		}
	}
}

func TestSplitArgs(t *testing.T) {
	got := bootmenu.SplitArgs(" a\tb=\"c d\"  \"e=f g\"\n")
	if want := []string{"a", `b="c d"`, `"e=f g"`}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
