// Package bootmenu turns ostree's boot entries into a GRUB menu. Debian's signed GRUB
// cannot read those entries itself. The menu lies beside them in /boot/loader.N, so it
// switches when they do.
package bootmenu

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"imgbuild/internal/sys/atomicfile"
)

// Entry is one deployment's boot entry. Paths are relative to /boot.
type Entry struct {
	File      string
	Title     string
	Kernel    string
	Initramfs string
	Args      []string
	version   int
}

// Read returns the entries in a loader folder, the default one first.
func Read(loaderDir string) ([]Entry, error) {
	files, _ := filepath.Glob(filepath.Join(loaderDir, "entries", "*.conf"))
	if len(files) == 0 {
		return nil, fmt.Errorf("%s holds no boot entries", loaderDir)
	}
	var entries []Entry
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		entries = append(entries, parse(file, string(data)))
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(b.version, a.version) })
	return entries, nil
}

func parse(file, text string) Entry {
	entry := Entry{File: file}
	for line := range strings.Lines(text) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), " "); key {
		case "title":
			entry.Title = value
		case "version":
			entry.version, _ = strconv.Atoi(value)
		case "linux":
			entry.Kernel = value
		case "initrd":
			entry.Initramfs = value
		case "options":
			entry.Args = SplitArgs(value)
		}
	}
	return entry
}

// SetArgs replaces the kernel arguments in the entry's file.
func (e Entry) SetArgs(args []string) error {
	data, err := os.ReadFile(e.File)
	if err != nil {
		return err
	}
	var text strings.Builder
	for line := range strings.Lines(string(data)) {
		if strings.HasPrefix(line, "options ") {
			line = "options " + strings.Join(args, " ") + "\n"
		}
		text.WriteString(line)
	}
	return atomicfile.Write(e.File, []byte(text.String()), 0o644)
}

// Write writes the menu for the entries that lie beside it.
func Write(menuFile string) error {
	entries, err := Read(filepath.Dir(menuFile))
	if err != nil {
		return err
	}
	return atomicfile.Write(menuFile, []byte(Render(entries)), 0o644)
}

// Render returns a menu item for each entry. The GRUB config that includes them sets
// $imgbuild_args, which tell the initramfs where it was booted from.
func Render(entries []Entry) string {
	var menu strings.Builder
	for _, entry := range entries {
		fmt.Fprintf(&menu, "menuentry %s {\n\tlinux %s", quote(entry.Title), quote(entry.Kernel))
		for _, arg := range entry.Args {
			// GRUB puts quotes around a word with spaces, and would escape ours.
			menu.WriteString(" " + quote(strings.ReplaceAll(arg, `"`, "")))
		}
		fmt.Fprintf(&menu, " $imgbuild_args\n\tinitrd %s $imgbuild_initrds\n}\n", quote(entry.Initramfs))
	}
	return menu.String()
}

// quote keeps text from being read as GRUB script.
func quote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// SplitArgs splits a command line as the kernel does: at spaces outside double quotes.
func SplitArgs(line string) []string {
	quoted := false
	return strings.FieldsFunc(line, func(r rune) bool {
		if r == '"' {
			quoted = !quoted
		}
		return !quoted && (r == ' ' || r == '\t' || r == '\n')
	})
}
