// Package loaders updates shim, GRUB and MokManager on the ESP, so that a later revocation does not stop the machine.
//
// FAT has no journal. So the new programs go into a spare folder, which then changes places with the one that boots.
// The entries of both are in one sector, which a disk writes whole or not at all.
package loaders

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/osimage/bootlayout"
)

// spareDir has the previous programs after an update.
const spareDir = "EFI/SPARE"

// Update copies the programs of an OS's folder to the ESP that is mounted at esp, unless it has the same or newer ones.
// It reports whether it has. accept is asked about a new shim first.
func Update(esp, source, arch string, accept func(shim []byte) error) (updated bool, err error) {
	live := filepath.Join(esp, bootlayout.LoaderDir)
	old, oldErr := readFolder(live)
	next, err := readFolder(source)
	if err := errors.Join(oldErr, err); err != nil {
		return false, err
	}
	// The dates are in UTC, and so sort as text. An older shim may be revoked already.
	if bytes.Compare(next[bootlayout.LoaderDateFile], old[bootlayout.LoaderDateFile]) < 0 || hasPrograms(old, next) {
		return false, nil
	}
	if shim := bootlayout.ShimFile(arch); !bytes.Equal(old[shim], next[shim]) {
		if err := accept(next[shim]); err != nil {
			return false, err
		}
	}
	maps.Copy(old, next)
	spare := filepath.Join(esp, spareDir)
	if err := fill(spare, old); err != nil {
		return false, err
	}
	if err := unix.Renameat2(unix.AT_FDCWD, spare, unix.AT_FDCWD, live, unix.RENAME_EXCHANGE); err != nil {
		return false, fmt.Errorf("cannot exchange %s and %s: %w", spareDir, bootlayout.LoaderDir, err)
	}
	return true, syncVolume(esp)
}

// readFolder returns the files by their names in upper case, as FAT knows no other difference.
func readFolder(dir string) (map[string][]byte, error) {
	entries, err := os.ReadDir(dir)
	files := map[string][]byte{}
	for _, entry := range entries {
		if err == nil && !entry.IsDir() {
			files[strings.ToUpper(entry.Name())], err = os.ReadFile(filepath.Join(dir, entry.Name()))
		}
	}
	return files, err
}

func hasPrograms(old, next map[string][]byte) bool {
	for name, content := range next {
		if name != bootlayout.LoaderDateFile && !bytes.Equal(old[name], content) {
			return false
		}
	}
	return true
}

// fill leaves the folder with just these files, all on the disk.
func fill(dir string, files map[string][]byte) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = cmp.Or(err, removeInOrder(filepath.Join(dir, entry.Name())))
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), files[name], 0o644)
		}
	}
	return cmp.Or(err, syncVolume(dir))
}

// removeInOrder holds the file open until its entry is gone from the disk. Only then is its room given away.
func removeInOrder(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return cmp.Or(os.RemoveAll(path), syncVolume(filepath.Dir(path)))
}

// syncVolume is used in place of fsync, which on FAT writes one entry at a time, and each before its clusters.
func syncVolume(dir string) error {
	top, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer top.Close()
	// The second call is for the flush, which syncfs on FAT leaves out.
	return cmp.Or(unix.Syncfs(int(top.Fd())), top.Sync())
}
