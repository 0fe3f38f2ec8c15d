package hostconfig

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/sys/fileio"
)

const (
	sshDir = "/root/.ssh"
	// keyMark ends the comment of each of the cluster's keys.
	keyMark = " (from cluster.toml)"
)

var keyBlob = regexp.MustCompile(`\bAAAA[0-9A-Za-z+/]{20,}`)

// KeepKeys gives root those of the good settings' keys that are still listed. So a key comes when it is the node's
// turn, and goes at once.
func (k *Keeper) KeepKeys(listed []string) error {
	isListed := func(line string) bool {
		return slices.ContainsFunc(listed, func(other string) bool { return keyBlob.FindString(other) == keyBlob.FindString(line) })
	}
	var own, gone []string
	for _, key := range k.record.Good.SSHKeys {
		if isListed(key) {
			own = append(own, key+keyMark+"\n")
		}
	}
	file := k.path(sshDir + "/authorized_keys")
	text, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for line := range strings.Lines(string(text)) {
		if isMarked(line) && !isListed(line) {
			gone = append(gone, keyBlob.FindString(line))
		}
	}
	if len(own) == 0 && !bytes.Contains(text, []byte(keyMark)) {
		return nil
	}
	// The image may have brought the same key. The marked line goes last, as it is the only record of what to remove.
	fragments, _ := filepath.Glob(k.path(sshDir + "/authorized_keys.d/*"))
	for _, fragment := range fragments {
		if _, err := fileio.Keep(fragment, []byte(withoutKeys(fileio.Text(fragment), gone)), 0o600); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(k.path(sshDir), 0o700); err != nil {
		return err
	}
	// sshd takes the first line that has a key, so the cluster's options win.
	_, err = fileio.Keep(file, []byte(strings.Join(own, "")+withoutKeys(string(text), gone)), 0o600)
	return err
}

func isMarked(line string) bool { return strings.HasSuffix(strings.TrimSpace(line), keyMark) }

// withoutKeys also leaves out the cluster's lines.
func withoutKeys(text string, blobs []string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if !isMarked(line) && !slices.Contains(blobs, keyBlob.FindString(line)) {
			kept.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	return kept.String()
}
