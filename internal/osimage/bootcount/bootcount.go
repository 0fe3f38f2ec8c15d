// Package bootcount keeps the number of tries that GRUB has left for a new deployment. It is in
// GRUB's environment block on the ESP, which GRUB can write on BIOS and UEFI alike.
package bootcount

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
)

// File is the block, from the top of the ESP.
const File = "EFI/imgbuild/grubenv"

// Tries is a value of the counter. At 0 GRUB boots the previous deployment.
type Tries int

// None means that no deployment is on trial.
const None Tries = -1

const (
	blockSize = 1024
	header    = "# GRUB Environment Block\n"
)

var variable = regexp.MustCompile(`(?m)^boot_attempts=(\d)$`)

// Read returns the counter of the ESP that is mounted at esp. As for GRUB, a damaged one is None.
func Read(esp string) Tries {
	block, _ := os.ReadFile(filepath.Join(esp, File))
	if match := variable.FindSubmatch(block); match != nil && bytes.HasPrefix(block, []byte(header)) {
		return Tries(match[1][0] - '0')
	}
	return None
}

// Write changes the block in place. All that matters is in its first sector, which a disk writes
// whole or not at all, whereas FAT cannot rename safely.
func Write(esp string, tries Tries) error {
	block := []byte(header)
	if tries != None {
		block = append(block, "boot_attempts="+strconv.Itoa(int(tries))+"\n"...)
	}
	file, err := os.OpenFile(filepath.Join(esp, File), os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(append(block, bytes.Repeat([]byte("#"), blockSize-len(block))...))
	return errors.Join(err, file.Sync(), file.Close())
}

// Take does what GRUB does at a boot. It returns the index of the entry to boot, and whether that
// uses up a try.
func Take(esp string) (entry int, onTrial bool, err error) {
	switch tries := Read(esp); tries {
	case None:
		return 0, false, nil
	case 0:
		return 1, false, nil
	default:
		return 0, true, Write(esp, min(tries, 3)-1)
	}
}
