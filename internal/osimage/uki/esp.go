package uki

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"imgbuild/internal/osimage/bootcount"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// Paths from the top of the ESP.
const (
	// LoaderPath boots without an entry in the firmware.
	LoaderPath = "EFI/BOOT/BOOTX64.EFI"
	imageDir   = "EFI/imgbuild"
	entryDir   = "loader/entries"
)

// loaderConfig is not signed. Whoever changes it gets a menu, but Secure Boot lets no entry change an image.
const loaderConfig = "timeout menu-disabled\neditor no\nauto-entries no\nauto-firmware no\nsecure-boot-enroll off\n"

// ESP is the folder at which a sealed disk's ESP is mounted.
//
// systemd-boot starts the entry with the highest number. It counts a trial's boots in the entry's name, and
// takes an entry with no tries left only if there is no other.
type ESP string

// Init fills an empty ESP with the boot loader and one image.
func (e ESP) Init(loader []byte, commit string, write func(io.Writer) error) error {
	_, loaderErr := fileio.Keep(e.path(LoaderPath), loader, 0o644)
	_, configErr := fileio.Keep(e.path("loader/loader.conf"), []byte(loaderConfig), 0o644)
	if err := errors.Join(loaderErr, configErr, e.writeImage(commit, write)); err != nil {
		return err
	}
	return e.writeEntry(1, commit, bootcount.None)
}

// Try makes commit the default for that many boots, and drops all others but the running one. write is nil
// for a commit whose image is there already.
func (e ESP) Try(running, commit string, tries bootcount.Tries, write func(io.Writer) error) error {
	if err := e.Settle(running); err != nil {
		return err
	}
	entries := e.entries()
	for _, old := range entries[1:] {
		if err := fileio.Remove(old.path); err != nil {
			return err
		}
	}
	atomicfile.RemoveStale(e.path(imageDir))
	images, _ := filepath.Glob(e.path(imageDir, "*.efi"))
	salvaged, _ := filepath.Glob(e.path("FSCK*.REC")) // fsck.fat makes files of what a power cut has left.
	for _, image := range append(images, salvaged...) {
		if image != e.path(imagePath(running)) && (image != e.path(imagePath(commit)) || write != nil) {
			if err := fileio.Remove(image); err != nil {
				return err
			}
		}
	}
	if write != nil {
		if err := e.writeImage(commit, write); err != nil {
			return err
		}
	}
	if !fileio.Exists(e.path(imagePath(commit))) {
		return problem.Errorf("the ESP has no signed boot image of commit %.12s", commit).WithRemedy("release that build again")
	}
	return e.writeEntry(entries[0].number+1, commit, tries)
}

// Settle makes the running commit the default for good.
func (e ESP) Settle(running string) error {
	entries := e.entries()
	own := slices.IndexFunc(entries, func(entry entry) bool { return entry.image == "/"+imagePath(running) })
	if own < 0 {
		return fmt.Errorf("the ESP has no boot entry of the running commit %.12s", running)
	}
	for _, newer := range entries[:own] {
		if err := fileio.Remove(newer.path); err != nil {
			return err
		}
	}
	return e.rename(entries[own], bootcount.None)
}

// GiveUp has the next boot take the entry before the newest.
func (e ESP) GiveUp() error {
	entries := e.entries()
	if len(entries) < 2 {
		return errors.New("the ESP has no earlier boot entry")
	}
	return e.rename(entries[0], 0)
}

func (e ESP) path(parts ...string) string { return filepath.Join(string(e), filepath.Join(parts...)) }

func imagePath(commit string) string { return fmt.Sprintf("%s/%.16s.efi", imageDir, commit) }

func (e ESP) writeImage(commit string, write func(io.Writer) error) error {
	if err := os.MkdirAll(e.path(imageDir), 0o755); err != nil {
		return err
	}
	return atomicfile.Fill(e.path(imagePath(commit)), 0o644, func(file *os.File) error { return write(file) })
}

type entry struct {
	path, image string
	number      int
}

var (
	entryName  = regexp.MustCompile(`^imgbuild-(\d+)(\+[\d-]+)?\.conf$`)
	entryImage = regexp.MustCompile(`(?m)^efi (\S+)$`)
)

// entries returns the newest first.
func (e ESP) entries() (entries []entry) {
	files, _ := os.ReadDir(e.path(entryDir))
	for _, file := range files {
		if name := entryName.FindStringSubmatch(file.Name()); name != nil {
			found := entry{path: e.path(entryDir, file.Name())}
			found.number, _ = strconv.Atoi(name[1]) // These are digits.
			if image := entryImage.FindStringSubmatch(fileio.Text(found.path)); image != nil {
				found.image = image[1]
			}
			entries = append(entries, found)
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(b.number, a.number) })
	return entries
}

func (e ESP) entryPath(number int, tries bootcount.Tries) string {
	if tries == bootcount.None {
		return e.path(entryDir, fmt.Sprintf("imgbuild-%d.conf", number))
	}
	return e.path(entryDir, fmt.Sprintf("imgbuild-%d+%d.conf", number, tries))
}

func (e ESP) writeEntry(number int, commit string, tries bootcount.Tries) error {
	text := fmt.Sprintf("title imgbuild %.12s\nsort-key imgbuild\nversion %d\nefi /%s\n", commit, number, imagePath(commit))
	_, err := fileio.Keep(e.entryPath(number, tries), []byte(text), 0o644)
	return err
}

func (e ESP) rename(old entry, tries bootcount.Tries) error {
	next := e.entryPath(old.number, tries)
	if next == old.path {
		return nil
	}
	return errors.Join(os.Rename(old.path, next), atomicfile.Sync(e.path(entryDir)))
}
