package initrd

import (
	"bufio"
	"context"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"imgbuild/boot/luks"
	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/textfile"
)

const (
	stickDir = runDir + "/recovery"
	// keyFilePrefix starts the name of a stick's file with recovery keys, one on each line.
	keyFilePrefix = "recovery"
	stickInterval = 3 * time.Second
)

// recoverVolume waits for the recovery key, however long that takes. It then seals the volume to the TPM as that is now.
func recoverVolume(ctx context.Context, volume *luks.Volume) error {
	if err := setTimeLimit(ctx, 0); err != nil {
		return err
	}
	typed, stopReading := readConsoles(ctx)
	awaitKey(ctx, volume, typed)
	stopReading()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := volume.Seal(ctx); err != nil {
		say("the disk is unlocked, and will need the recovery key again, as it cannot be sealed: %v", err)
	} else {
		say("the disk is unlocked, and sealed to the TPM again")
	}
	return setTimeLimit(ctx, liveBootTime)
}

func awaitKey(ctx context.Context, volume *luks.Volume, typed <-chan string) {
	ask := func() {
		say("this machine needs its recovery key: the TPM does not unlock the disk, as after a firmware update")
		say("its recovery code is %s", volume.RecoveryCode)
		say("'imgbuild nodes recovery-key' turns that code, or the node's name, into the key")
		say("type the key and press Enter, or plug in a USB stick that has it in recovery-key.txt")
	}
	ask()
	reminder, sticks, tried := time.Tick(reminderInterval), time.Tick(stickInterval), map[string]bool{}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-reminder:
			ask()
		case line := <-typed:
			switch key, ok := sealing.ParseRecoveryKey(line); {
			case strings.TrimSpace(line) == "":
				ask()
			case !ok:
				say("that is not a recovery key, which has 8 groups of 8 letters")
			case volume.UnlockWithKey(ctx, key) == nil:
				return
			default:
				say("that is not the recovery key of this disk")
			}
		case <-sticks:
			for _, key := range keysOnSticks(ctx) {
				if tried[key] {
					continue
				}
				if tried[key] = true; volume.UnlockWithKey(ctx, key) == nil {
					return
				}
				say("a key on the stick is not the recovery key of this disk")
			}
		}
	}
}

func keysOnSticks(ctx context.Context) (keys []string) {
	mountFirst(ctx, stickDir, func() bool {
		keys = append(keys, keysIn(os.DirFS(stickDir))...)
		return false
	})
	return keys
}

func keysIn(volume fs.FS) (keys []string) {
	for _, dir := range []string{".", "imgbuild"} {
		entries, _ := fs.ReadDir(volume, dir)
		for _, entry := range entries {
			if !entry.Type().IsRegular() || !strings.HasPrefix(strings.ToLower(entry.Name()), keyFilePrefix) {
				continue
			}
			data, _ := detect.ReadFile(volume, path.Join(dir, entry.Name())) // A file that cannot be read has no keys.
			text, _ := textfile.Decode(data)
			for line := range strings.Lines(string(text)) {
				if key, ok := sealing.ParseRecoveryKey(line); ok {
					keys = append(keys, key)
				}
			}
		}
	}
	return keys
}

// readConsoles passes on each line that is typed. A screen shows the typing, and is cleared afterwards. A serial
// console does not, because it may be logged.
func readConsoles(ctx context.Context) (lines <-chan string, stop func()) {
	typed := make(chan string)
	ctx, stop = context.WithCancel(ctx)
	for name := range strings.FieldsSeq(fileio.Text("/sys/class/tty/console/active")) {
		fd, err := unix.Open("/dev/"+name, unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		isScreen := strings.Trim(name, "0123456789") == "tty"
		if settings, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil && !isScreen {
			settings.Lflag &^= unix.ECHO
			_ = unix.IoctlSetTermios(fd, unix.TCSETS, settings) // It has just been read.
		}
		console := os.NewFile(uintptr(fd), name)
		context.AfterFunc(ctx, func() { _ = console.Close() })
		go func() {
			for scanner := bufio.NewScanner(console); scanner.Scan(); {
				if isScreen {
					_, _ = console.WriteString("\x1b[H\x1b[2J\x1b[3J")
				}
				select {
				case typed <- scanner.Text():
				case <-ctx.Done():
				}
			}
		}()
	}
	return typed, stop
}
